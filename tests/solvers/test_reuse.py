"""Nearby shapes share compiled code, and the padding that lets them changes nothing."""

import dataclasses

import numpy as np
import pytest

import probrec as pr
from probrec.core import Context, numpyro_model, padding
from probrec.ops import buckets, chunks
from probrec.serving.asked_cells import read_context
from probrec.serving.scorers import posterior_summary
from probrec.solvers.blocks import sweeps
from probrec.solvers.solver import Problem
from tests import grid, log


def folds():
    """They differ in their entries, rows' lengths, sessions and typical pauses."""
    frame = log.FRAME.drop_duplicates(["user", "item"])
    for seed, test in enumerate((0.3, 0.33, 0.35)):
        data = log.data(frame=frame.assign(when=frame["when"] * (1 + seed)), context=None)
        yield pr.split(data, test=test, seed=seed)


@pytest.mark.parametrize(
    "name",
    [
        "MF",
        "GaussianMF",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("HierarchicalMF", "ImplicitMF")),
    ],
)
def test_no_later_fold_compiles(name):
    counts, pair = [], next(p for p in grid.PAIRS if p.model_name == name and p.is_default)
    for seed, (train, _) in enumerate(folds()):
        with grid.compilations() as names:
            pair.fit(train, seed=seed)
        counts.append(names)
    assert counts[0]
    assert counts[1:] == [[], []]


def test_als_compiles_a_whole_sweep_in_advance_and_only_once(monkeypatch):
    precompile, in_advance = sweeps.Sweeper.precompile, []

    def listed(*arguments):
        precompile(*arguments)
        in_advance.extend(names)

    monkeypatch.setattr(sweeps.Sweeper, "precompile", listed)
    with grid.compilations() as names:
        for alpha in (1, 2):
            grid.quick_fit(pr.ImplicitMF(3, alpha, 1), pr.simulate_counts(37, 23, 200), pr.ALS(3))
    assert in_advance.count("jit(solve_shard)") == 2
    assert names == in_advance


def test_lists_from_a_summary_compile_once_for_any_number_of_users(monkeypatch):
    fit = dataclasses.replace(log.fitted("ordinal Gibbs"))  # with no other test's summary
    context = log.USUAL | {"time": log.FRAME["when"][0]}
    monkeypatch.setattr(posterior_summary, "_FEWEST_SCORES", 0)
    monkeypatch.setattr(posterior_summary, "_COST", 0)
    assert posterior_summary.if_worthwhile(fit.scorer.draws, 1, 1, read_context(fit, context))
    with grid.compilations() as names:
        for count in (1, 8, fit.data.n_users):
            fit.recommend(fit.data.users[:count], 3, context=context)
    assert not names


def test_a_plan_has_the_same_shapes_however_the_entries_are_spread():
    random, shapes = np.random.default_rng(0), set()
    for spread in (0.8, 0.9, 1.0):
        shares = random.lognormal(0, spread, 900)
        lengths = random.multinomial(80_000 + random.integers(500), shares / shares.sum())
        plan = chunks.plan(lengths, chunks.Blocks(12_000), shards=2)
        shapes.add((plan.width, *((tier.owner.shape, tier.row.shape) for tier in plan.tiers)))
    assert len(shapes) == 1


def test_buckets_are_few_and_waste_little():
    sizes = np.unique(np.geomspace(1, 1e9, 5000).astype(int))
    rounded = np.array([buckets.bucket(size) for size in sizes])
    assert (sizes <= rounded).all()
    assert (rounded <= np.maximum(np.minimum(2 * sizes, sizes + 2048), sizes * 17 / 16)).all()
    assert len(set(rounded)) < 300


def test_spare_groups_and_entries_change_no_step_toward_the_mode(monkeypatch):
    model, data = log.fitted("ordinal ALS").model, log.data()
    problem = Problem(model, data, Context.of(data, model.extras(data)))

    def swept(problem):
        sweeper = sweeps.Sweeper.of(problem)
        return sweeper.advance(sweeper.advance(sweeper.begin(problem.initial())).state)

    padded = swept(problem.padded())
    monkeypatch.setattr(sweeps, "bucket", int)
    plain, trimmed = swept(problem), padding.trimmed(model, padded.params, problem.context)
    assert padded.params["effect_of_drift_1"].size > plain.params["effect_of_drift_1"].size
    assert padded.objective == pytest.approx(plain.objective, rel=1e-5)
    for name, value in plain.params.items():
        np.testing.assert_allclose(trimmed[name], value, atol=1e-3, err_msg=name)


def test_a_posterior_has_no_spare_rows_and_its_log_joint_counts_none():
    fit = log.fitted("ordinal Gibbs")
    shapes = numpyro_model.shapes(fit.model, fit.context)
    assert {n: a.shape[2:] for n, a in fit.params.items()} == {
        n: a.shape for n, a in shapes.items()
    }
    np.testing.assert_allclose(fit.stats["lp"], fit.log_joint(), rtol=1e-4)
