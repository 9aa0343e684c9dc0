"""What cannot fit in memory is refused before anything is allocated."""

import sys
from pathlib import Path

import jax
import pytest

import probrec as pr
from probrec.ops import backend, memory
from tests import grid
from tests.grid import pairs

ESTIMATE = r"needs about [\d,.]+ GB of memory, and this machine has [\d,.]+ GB"
V1 = "memory.limit_in_bytes"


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
def test_the_limit_of_any_enclosing_group_counts(membership, limited, file, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_host_limit", memory._host_limit.__wrapped__)  # uncached
    machine = memory.capacity()
    assert 1e9 < machine < 1e14
    (tmp_path / "cgroup").write_text(membership + "\n")
    for folder, text in ((limited, "max\n"), (f"{limited}/another_job", "1000\n")):
        Path(f"{tmp_path}/{folder}").mkdir(parents=True, exist_ok=True)
        Path(f"{tmp_path}/{folder}/{file}").write_text(text)
    assert memory.capacity() == machine
    (tmp_path / limited / file).write_text("1000000000\n")
    memory.require(0.7e9, "This", "Do less.")
    with pytest.raises(ValueError, match=r"This needs about 0\.9 GB.* has 1\.0 GB.*Do less"):
        memory.require(0.9e9, "This", "Do less.")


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
