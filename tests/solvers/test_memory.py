"""What cannot fit in memory is refused before anything is allocated."""

import dataclasses
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.tree_util import Partial

import probrec as pr
from probrec.ops import backend, chunks, executors, gram, memory, quotas, regression
from probrec.serving.scorers import draw_scorer, tiles
from probrec.solvers.solver import Problem
from tests import grid
from tests.grid import pairs

ESTIMATE = r"needs about [\d,.]+ GB of memory, and this machine has [\d,.]+ GB"
ON_DEVICE = ESTIMATE.replace("this machine", "the accelerator")
V1 = "memory.limit_in_bytes"
QUOTA, PERIOD = "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"


def limit(monkeypatch, size):
    monkeypatch.setattr(memory, "capacity", lambda on_device=True: size)


@pairs(lambda pair: "rank" in repr(pair.model) and pair.model_name != "ImputedSVD")
def test_a_huge_rank_is_refused(pair, monkeypatch):
    limit(monkeypatch, 1e9)
    with pytest.raises(ValueError, match=ESTIMATE + ".*lower rank"):
        grid.quick_fit(grid.changed(pair.model, rank=10**7), grid.data(), pair.solver)


def test_the_svd_of_a_large_catalogue_is_refused(monkeypatch):
    limit(monkeypatch, 1e9)
    data = pr.Interactions.from_frame(grid.FRAME, users=range(10**5), items=range(10**5))
    with pytest.raises(ValueError, match=ESTIMATE + ".*lower rank"):
        grid.quick_fit(pr.ImputedSVD(rank=10**4), data)


@pairs(lambda pair: pair.solver.posterior, quick=lambda pair: pair.model_name == "GaussianMF")
def test_too_many_draws_are_refused_on_any_machine(pair):
    with pytest.raises(ValueError, match=ESTIMATE + ".*fewer draws"):
        grid.quick_fit(pair.model, grid.data(), pair.solver.replace(draws=10**13))


@pytest.mark.parametrize(
    ("ask", "remedy"),
    [
        (lambda fit: fit.to_arviz(grid.FRAME), "fewer cells"),
        (lambda fit: fit.to_arviz(grid.FRAME[:1], log_likelihood=True), "Leave out log_likelihood"),
        (lambda fit: fit.to_arviz(grid.FRAME[:1], factors=True), "Leave out factors"),
        (lambda fit: fit.simulate(), "fewer cells"),
        (lambda fit: fit.fold_in(grid.newcomer()), "fewer at a time"),
    ],
)
def test_a_large_result_is_refused_with_its_remedy(ask, remedy, monkeypatch):
    fit = grid.fitted("GaussianMF", "Gibbs")
    limit(monkeypatch, 50_000)
    with pytest.raises(ValueError, match=f"{ESTIMATE}.*{remedy}"):
        ask(fit)


def test_lists_of_every_item_for_every_user_are_refused(monkeypatch):
    data = pr.Interactions.from_frame(grid.FRAME, users=range(2000), items=range(2000))
    fit = grid.quick_fit(pr.Popularity(), data)
    limit(monkeypatch, 2e7)
    with pytest.raises(ValueError, match=ESTIMATE + ".*fewer users"):
        fit.recommend(k=2000)
    assert len(fit.recommend([50], k=10**9)) == 2000


def test_a_file_or_a_simulation_larger_than_memory_is_refused(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=ESTIMATE + ".*fewer entries"):
        pr.simulate_ratings(10**8, 10**8)
    with pytest.raises(ValueError, match=ESTIMATE + ".*fewer entries"):
        pr.simulate_counts(10**8, 10**8, 10**15)
    grid.fitted("GaussianMF", "ALS").save(tmp_path / "fit.npz")
    limit(monkeypatch, 1000)
    with pytest.raises(ValueError, match=ESTIMATE + ".*larger machine"):
        pr.load(tmp_path / "fit.npz")


@pytest.fixture
def groups(tmp_path, monkeypatch):
    """A folder in place of the system's control groups, which is read anew on each call."""
    monkeypatch.setattr(quotas, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(quotas, "_GROUPS", tmp_path)
    for name in ("host_bytes", "_cpu_quota"):
        monkeypatch.setattr(quotas, name, getattr(quotas, name).__wrapped__)
    return tmp_path


@pytest.mark.parametrize(
    ("membership", "limited", "file"),
    [
        ("0::/", "", "memory.max"),
        ("0::/slurm/job_7/step_0", "slurm/job_7", "memory.max"),
        ("0::/slurm/job_7/step_0", "slurm/job_7/step_0", "memory.max"),
        ("5:cpu,cpuacct:/\n4:memory:/slurm/job:7/step_0\n0::/", "memory/slurm/job:7", V1),
        ("4:memory:/docker/seen/only/by/the/host", "memory", V1),
    ],
)
def test_the_limit_of_any_enclosing_group_counts(membership, limited, file, groups):
    machine = memory.capacity()
    assert 1e9 < machine < 1e14
    (groups / "cgroup").write_text(membership + "\n")
    for folder, text in ((limited, "max\n"), (f"{limited}/another_job", "1000\n")):
        Path(f"{groups}/{folder}").mkdir(parents=True, exist_ok=True)
        Path(f"{groups}/{folder}/{file}").write_text(text)
    assert memory.capacity() == machine
    (groups / limited / file).write_text("1000000000\n")
    memory.require(0.7e9, "This", "Do less.")
    with pytest.raises(ValueError, match=r"This needs about 0\.9 GB.* has 1\.0 GB.*Do less"):
        memory.require(0.9e9, "This", "Do less.")


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "5000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/pod/box", {"pod/cpu.max": "125000 50000", "pod/box/cpu.max": "800000 100000"}, 3),
        ("3:cpu,cpuacct:/docker/a", {QUOTA: "400000", PERIOD: "100000"}, 4),
        ("3:cpu,cpuacct:/docker/a", {QUOTA: "-1", PERIOD: "100000"}, 64),
    ],
)
def test_a_cpu_quota_sets_the_number_of_threads(membership, files, cores, groups, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    (groups / "cgroup").write_text(membership + "\n")
    for name, text in files.items():
        (groups / name).parent.mkdir(parents=True, exist_ok=True)
        (groups / name).write_text(text + "\n")
    assert executors.choose(None, tasks=1000).shards == cores


def with_accelerator(monkeypatch, device, host):
    monkeypatch.setattr(memory, "_device_limit", lambda: device)
    monkeypatch.setattr(quotas, "host_bytes", lambda: host)


class Started(Exception):
    """A fit has passed its solver's own check of memory."""


@pytest.mark.parametrize("solver", [pr.Gibbs, pr.SVI, pr.NUTS])
def test_kept_draws_count_against_the_host_alone(solver, monkeypatch):
    """A draw has 50 rows of 3 floats, so a million take 0.6 GB."""

    def start(*_):
        raise Started

    monkeypatch.setattr(Problem, "initial", start)
    arguments = pr.GaussianMF(2, 0.6, 0.5, 0.7), grid.data(), solver(draws=10**6)
    with_accelerator(monkeypatch, device=1e8, host=1e10)
    with pytest.raises(Started):
        grid.quick_fit(*arguments)
    with_accelerator(monkeypatch, device=1e10, host=5e8)
    with pytest.raises(ValueError, match=ESTIMATE + ".*fewer draws"):
        grid.quick_fit(*arguments)
    with_accelerator(monkeypatch, device=1e3, host=1e10)
    with pytest.raises(ValueError, match=ON_DEVICE):
        grid.quick_fit(*arguments)


def test_draws_are_not_copied_to_a_device_that_cannot_hold_them(monkeypatch):
    fit = grid.fitted("GaussianMF", "Gibbs")
    few, fresh = fit.predict(grid.UNLISTED[:50]), dataclasses.replace(fit)
    with_accelerator(monkeypatch, device=fit.params["item_factors"].nbytes, host=1e10)
    for ask in (lambda: fresh.predict(grid.FRAME), fresh.recommend):
        with pytest.raises(ValueError, match=ON_DEVICE + ".*default_device"):
            ask()
    assert fresh.predict(grid.UNLISTED[:50]).equals(few)


def test_draws_that_one_device_holds_are_checked_again_for_another(monkeypatch):
    fit = dataclasses.replace(grid.fitted("GaussianMF", "Gibbs"))
    fit.recommend()
    with_accelerator(monkeypatch, device=fit.params["item_factors"].nbytes, host=1e10)
    monkeypatch.setattr(backend, "device", lambda: "another")
    with pytest.raises(ValueError, match=ON_DEVICE):
        fit.recommend()


def test_threads_share_one_copy_of_the_draws(monkeypatch):
    draws = dataclasses.replace(grid.fitted("GaussianMF", "Gibbs")).scorer.draws
    monkeypatch.setattr(memory, "require", lambda *_, **__: time.sleep(0.02))  # Lets others in.
    with ThreadPoolExecutor(4) as pool:
        copies = list(pool.map(lambda _: draws.on_device()["item_factors"], range(4)))
    assert len(set(map(id, copies))) == 1


def test_an_accelerator_never_holds_three_tiles_of_lists(monkeypatch):
    fit, three = grid.fitted("GaussianMF", "ALS"), threading.Barrier(3)

    def best(query, rows, items, closed, adjustment, k):
        with pytest.raises(threading.BrokenBarrierError):
            three.wait(0.5)
        return np.zeros((len(rows), k)), np.zeros((len(rows), k), int)

    monkeypatch.setattr(tiles, "best", best)
    monkeypatch.setattr(draw_scorer, "on_cpu", lambda: False)
    monkeypatch.setattr(draw_scorer, "_FEW_USERS", 0)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda user: fit.recommend([user], k=1), range(3)))
    assert three.broken


def test_an_inverse_that_the_accelerator_cannot_hold_is_taken_on_the_host(monkeypatch):
    monkeypatch.setattr(gram, "on_cpu", lambda: False)
    monkeypatch.delattr(gram, "inverse_on_device")
    with_accelerator(monkeypatch, device=2000, host=1e10)
    matrix = grid.data().to_sparse().astype(float)
    expected = np.linalg.inv(np.eye(20) + (matrix.T @ matrix).toarray() / 5)
    np.testing.assert_allclose(gram.precision(matrix, 5), expected, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("rank", [64, 128])
def test_an_accelerators_blocks_of_short_rows_have_bounded_gram_matrices(rank, monkeypatch):
    """A million rows of three entries. The kernel is compiled for their plan, and never run."""
    monkeypatch.setattr(chunks, "on_cpu", lambda: False)
    rows, size = 10**6, rank + 1
    plan = chunks.plan(np.random.default_rng(0).poisson(3, rows), chunks.Blocks.of(size), 1)

    def array(*shape, dtype=np.float32):
        return jax.ShapeDtypeStruct(shape, dtype)

    (tier,) = jax.tree.map(lambda a: a[0], plan.tiers)
    entries = (*tier.owner.shape, plan.width)
    shard = [tier._replace(column=array(*entries, dtype=np.int32), value=array(*entries))]
    terms = Partial(lambda value: (1.0, value))
    given = regression.RowConditional(array(rows, size), array(1000, size), terms, np.eye(size))
    problem = regression.Regression(given, np.eye(size), noise=array(rows, size))
    report = backend.compiled(regression.solve_shard, level=0).lower(problem, shard).compile()
    assert report.memory_analysis().temp_size_in_bytes < 2e9


def test_the_guard_counts_what_xla_reports_and_compiles_nothing_twice():
    def kernel(factor, values):
        return jax.numpy.sort(factor * values[:, None] * values, axis=None)[:2]

    sizes, values = [], np.ones((3, 1000), np.float32)
    executor = executors.Threads(3, guard=sizes.append)
    placed = executor.place(values)
    with grid.compilations() as names:
        for factor in (2.0, 3.0):
            assert np.concatenate(executor.map(kernel, factor, placed)).tolist() == 6 * [factor]
    assert names == ["jit(kernel)"]
    (size,) = sizes
    assert 3 * 4e6 <= size < 3 * 9e6  # For each thread a million floats, perhaps with a copy.


@pytest.mark.slow
def test_a_fit_is_refused_if_its_kernel_will_not_fit(monkeypatch):
    """The parameters are under 1 MB, but the Gram matrices of the 2,000 users alone are 34 MB."""
    monkeypatch.setattr(chunks, "on_cpu", lambda: False)
    with_accelerator(monkeypatch, device=3e7, host=1e10)
    data = pr.simulate_ratings(2000, 100, density=0.03)
    with pytest.raises(ValueError, match=ON_DEVICE + ".*lower rank"):
        grid.quick_fit(pr.GaussianMF(64, 1, 1, 1), data, pr.ALS(1, method="exact"))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the limit on memory mappings is Linux's")
def test_only_our_own_compiled_code_is_dropped_when_there_is_very_much(monkeypatch):
    def mappings():
        return Path("/proc/self/maps").read_bytes().count(b"\n")

    traces = []
    theirs = jax.jit(lambda x: traces.append(x) or x + 1)
    theirs(1.0)
    grid.quick_fit(pr.GaussianMF(7, 1, 1, 1), grid.data())
    before = mappings()
    monkeypatch.setattr(backend, "_MOST_TRACES", 0)
    pr.fit(pr.GlobalMean(), grid.data())
    assert mappings() < before - 50
    assert (theirs(1.0), len(traces)) == (2, 1)
