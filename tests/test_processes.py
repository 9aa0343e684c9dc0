"""Threads, forks, and machines that differ from this one."""

import dataclasses
import os
import re
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import threadpoolctl

import probrec as pr
from probrec.ops import backend, executors
from tests import grid

ROOT = Path(__file__).parents[1]


def at_once(function, threads=4):
    barrier = threading.Barrier(threads)

    def call(number):
        barrier.wait(60)
        return function(number)

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(call, range(threads)))


def run(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    subprocess.run(command, check=True, cwd=ROOT, timeout=900)


class Dawdling(pr.GaussianMF):
    """Lets other threads in while its prior is being traced."""

    def prior(self, data):
        time.sleep(0.01)
        super().prior(data)


@pytest.mark.parametrize(
    "solver",
    [
        pr.ALS(3),
        *(
            pytest.param(grid.Pair("GaussianMF", name).solver, marks=pytest.mark.slow)
            for name in ("Gibbs", "SVI")
        ),
    ],
    ids=lambda solver: type(solver).__name__,
)
def test_four_threads_give_the_serial_results(solver):
    data = grid.data()

    def work(seed):
        fit = grid_fit(seed).fold_in(grid.newcomer(like=seed))
        found = [fit.params, fit.predict(grid.UNLISTED)["mean"], fit.recommend(k=3)["item"]]
        if fit.is_posterior:
            found.append(fit.to_arviz(grid.UNLISTED[:5]).posterior["prediction"])
        return jax.tree.map(np.asarray, found)

    def grid_fit(seed):
        return pr.fit(Dawdling(2, 0.6, 0.5, 0.7), data, solver, seed=seed, progress=False)

    with warnings.catch_warnings(action="ignore", category=pr.ConvergenceWarning):
        np.testing.assert_equal(at_once(work), [work(seed) for seed in range(4)])


@pytest.mark.slow
def test_a_fit_survives_another_thread_emptying_the_caches():
    def work(number):
        if number:
            return grid.fitted("GaussianMF", "ALS").fold_in(grid.newcomer()).params
        for _ in range(20):
            jax.clear_caches()
            time.sleep(0.05)
        return None

    expected = work(1)
    np.testing.assert_equal(at_once(work)[1:], [expected] * 3)


def test_threads_that_are_the_first_to_ask_a_large_catalogue_find_their_ids():
    users = np.random.default_rng(0).permutation(200_000) * 1000
    frame = pd.DataFrame({"user": users, "item": 0, "value": 1.0})
    fit = grid.quick_fit(pr.Popularity(), pr.Interactions.from_frame(frame))
    for _ in range(10):
        unasked = dataclasses.replace(fit.data, users=pd.Index(users))
        fresh = dataclasses.replace(fit, data=unasked)
        found = at_once(lambda _, fresh=fresh: fresh.positions(users[-3:], "user").tolist())
        assert found == [[199_997, 199_998, 199_999]] * 4


@pytest.mark.skipif(
    not threadpoolctl.ThreadpoolController().select(user_api="blas"), reason="BLAS is not found"
)
def test_overlapping_runs_leave_blas_as_they_found_it():
    def threads():
        return {
            p["num_threads"] for p in threadpoolctl.threadpool_info() if p["user_api"] == "blas"
        }

    with threadpoolctl.threadpool_limits(2, "blas"):
        first, second = backend.one_blas_thread(), backend.one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == {2}


FORKING = """
import multiprocessing, sys, warnings
import probrec as pr
warnings.simplefilter("ignore")
data = pr.simulate_ratings(30, 20)

def fitted():
    return pr.fit(pr.GaussianMF(2, 1, 1, 1), data, pr.ALS(1), progress=False)

def ask(code):
    try:
        return len(eval(code))
    except ValueError as error:
        return str(error)

def forked(*codes):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.map_async(ask, codes).get(100)

before = forked("fitted().recommend([1, 2], k=3)")
assert before == [6], before
fit = fitted()
fit.recommend(), fit.save(sys.argv[1])
for answer in forked(
    "fit.recommend()", "fit.recommend([1])", "fit.predict(data)", "fit.fold_in(data)", "fitted()",
    "fit.explain(1, 1)", "fit.log_joint()", "pr.evaluate(fit, data)", "pr.load(sys.argv[1])",
    "pr.simulate_prior(fit.model, data)", "pr.check_model(fit.model)", "fit.similar_items(1)",
):
    assert "spawn" in str(answer), answer
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_forked_pool_works_before_a_fit_and_is_refused_after(tmp_path):
    run(FORKING, tmp_path / "fit.npz")


def test_no_call_outlives_one_that_failed():
    begun, ended = [], []

    def work(number):
        time.sleep(0.05)
        if number == 0:
            raise ValueError("The first failed.")
        begun.append(number), time.sleep(0.1), ended.append(number)

    with pytest.raises(ValueError, match="The first failed"):
        executors.in_threads(work, range(200))
    assert sorted(ended) == sorted(begun)
    assert len(begun) < 199


def test_a_compiler_option_that_xla_lacks_is_left_out(monkeypatch):
    monkeypatch.setitem(backend._CPU_OPTIONS, "xla_cpu_no_such_option", True)
    assert backend.compiled(lambda x: 2 * x)(3.0) == 6
    known = {"xla_cpu_prefer_vector_width": 256}
    assert backend._accepted(known | {"xla_cpu_no_such_option": True}) == known
    assert backend._accepted(known) == known


AS_ON_AN_ACCELERATOR = """
import sys, jax
jax.config.update("jax_dump_ir_to", sys.argv[1])
from probrec.ops import backend
backend.on_cpu = lambda: False
from tests import compiling, grid
compiling.set_up(optimize=False)
for pair in grid.PAIRS:
    if pair.is_first:
        fit = pair.fitted
        if pair.model_name in ("HierarchicalMF", "PoissonNMF", "ImputedSVD") and pair.is_default:
            fit.fold_in(grid.newcomer())
            fit.predict(grid.UNLISTED), fit.recommend(), fit.explain(1, 1)
"""


@pytest.mark.slow
def test_every_product_of_every_model_and_solver_has_full_precision_on_an_accelerator(tmp_path):
    run(AS_ON_AN_ACCELERATOR, tmp_path)
    products = [
        (path.name, line)
        for path in tmp_path.iterdir()
        for line in re.findall(r"stablehlo\.dot_general.*", path.read_text())
    ]
    assert len(products) > 100
    assert not {name for name, line in products if "[HIGHEST, HIGHEST]" not in line}
