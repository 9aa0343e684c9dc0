"""The row kernel and its layout, against dense NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.tree_util import Partial

from probrec.ops import backend, chunks, executors, linalg, regression

N, M, D = 30, 700, 3


def terms(value):
    return 1 + value**2, value


@pytest.fixture(scope="module")
def entries():
    """Row 0 is empty, and row 1 is longer than any block, and row 2 than a usual one."""
    random = np.random.default_rng(0)
    listed = random.random((N, M)) < np.append([0, 1, 0.7], random.random(N - 3) / 20)[:, None]
    row, column = random.permutation(np.argwhere(listed)).T
    return row, column, random.normal(size=len(row)), random.uniform(1, 2, len(row))


def conditional(background):
    random = np.random.default_rng(1)
    optional = {
        "prior_mean": random.normal(size=(N, D)),
        "offset": random.normal(size=M),
        "row_precision": random.uniform(0.5, 2, N),
        "column_precision": random.uniform(0.5, 2, M),
    }
    return regression.RowConditional(
        jnp.asarray(random.normal(size=(N, D))),
        jnp.asarray(random.normal(0.3, 0.5, size=(M, D))),
        Partial(terms),
        jnp.eye(D) + 0.4,
        jnp.asarray(random.uniform(1, 3, N)),
        **({} if background else jax.tree.map(jnp.asarray, optional)),
        background=background,
    )


def dense(given, entries):
    """Each row's mean and precision, and a function for its sum of squares."""
    row, column, value, weight = entries
    precision, target = np.full((N, M), float(given.background)), np.zeros((N, M))
    precision[row, column], target[row, column] = weight * (1 + value**2), value
    mean, x = np.zeros((N, D)), np.asarray(given.columns, float)
    if not given.background:
        precision *= np.outer(given.row_precision, given.column_precision)
        target, mean = target - np.asarray(given.offset), given.prior_mean
    prior = np.multiply.outer(given.prior_weight, given.prior_precision)
    system = np.einsum("nm,md,me->nde", precision, x, x) + prior
    shift = (precision * target) @ x + np.einsum("nde,ne->nd", prior, mean)
    mode = np.linalg.solve(system, shift[..., None])[..., 0]
    return mode, system, lambda z: (precision * (target - z @ x.T) ** 2).sum(1)


def solve(problem, entries):
    executor = executors.Threads(2)
    plan = chunks.plan(
        np.bincount(entries[0], minlength=N), chunks.Blocks(256, 600), executor.shards
    )
    assert len(plan.tiers) == 3
    layout = chunks.lay_out(plan, *entries, M, executor)
    pieces = executor.map(regression.solve_shard, problem, layout.shards)
    return jax.jit(chunks.in_row_order)(pieces, layout.slot)


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("steps", [None, D])
def test_modes_equal_dense_ridge_regressions(entries, background, steps):
    given = conditional(background)
    problem = regression.Regression.exact(given, None, 0.0)
    if steps:
        counts = np.bincount(entries[1])
        basis = regression.Basis.of(regression.moments(given, counts))
        problem = regression.Regression.by_steps(given, True, basis, steps, counts)
    rows, residuals = solve(problem, entries)
    mode, _, squares = dense(given, entries)
    np.testing.assert_allclose(rows, mode, atol=2e-4)
    np.testing.assert_allclose(residuals.squares, squares(mode), rtol=1e-3, atol=1e-4)


def test_steps_short_of_the_mode_report_the_residuals_of_where_they_stop(entries):
    given, counts = conditional(False), np.bincount(entries[1])
    basis = regression.Basis.of(regression.moments(given, counts))
    rows, residuals = solve(regression.Regression.by_steps(given, True, basis, 2, counts), entries)
    row, column, value, weight = entries
    precision = weight * (1 + value**2) * given.row_precision[row] * given.column_precision[column]
    error = value - given.offset[column] - (rows[row] * given.columns[column]).sum(1)
    for power, found in enumerate([residuals.mass, residuals.errors, residuals.squares]):
        expected = np.bincount(row, precision * error**power, N)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("overrelaxation", [0.0, 0.6])
def test_a_draw_is_the_mode_plus_whitened_noise(entries, overrelaxation):
    given = conditional(False)
    problem = regression.Regression.exact(given, jax.random.key(0), overrelaxation)
    mode, system, _ = dense(given, entries)
    deviation = solve(problem, entries)[0] - (mode - overrelaxation * (given.rows - mode))
    noise = np.sqrt(1 - overrelaxation**2) * jax.random.normal(jax.random.key(0), (N, D))
    whitened = np.einsum("nde,nd->ne", np.linalg.cholesky(system), deviation)
    np.testing.assert_allclose(whitened, noise, atol=2e-3)


@pytest.mark.parametrize("count", [1, 64])
def test_a_singular_system_gives_finite_rows(count):
    assert np.isfinite(linalg.cholesky_solve(jnp.ones((count, 3, 3)), jnp.ones((count, 3)))).all()


@pytest.mark.parametrize("size", [1, 2, 13])
def test_a_large_batch_of_small_systems_is_solved_as_by_lapack(size):
    random = np.random.default_rng(0)
    design, (shift, noise) = (
        random.normal(size=(64, size, 30)),
        random.normal(size=(2, 64, size, 1)),
    )
    precision = design @ design.mT
    expected = np.linalg.solve(precision, shift)
    expected += np.linalg.solve(np.linalg.cholesky(precision).mT, noise)
    found = backend.compiled(linalg.cholesky_solve)(precision, shift[..., 0], noise[..., 0])
    np.testing.assert_allclose(found, expected[..., 0], atol=1e-5)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.integers(0, 30) | st.integers(0, 900), min_size=1, max_size=40),
    st.integers(1, 3),
    st.sampled_from([0, 600, 2048]),
)
def test_a_layout_holds_every_entry_once_under_its_own_row(lengths, shards, largest):
    row = np.random.default_rng(0).permutation(np.repeat(np.arange(len(lengths)), lengths))
    column = np.arange(len(row))
    plan = chunks.plan(np.array(lengths), chunks.Blocks(256, largest), shards)
    layout = chunks.lay_out(plan, row, column, 1.0 + row, None, len(row), executors.Threads(shards))
    found, slots = [], []
    for groups in (jax.device_get(groups) for shard in layout.shards for groups in shard):
        slots.extend(groups.row.ravel())
        used = np.s_[:, : groups.used] if groups.owner.shape[1] > 1 else np.s_[: groups.used]
        groups = jax.tree.map(lambda a, used=used: a[used] if a.ndim > 2 else a, groups)
        owner = np.take_along_axis(groups.row[: len(groups.owner), None], groups.owner, axis=2)
        real = groups.column < len(row)
        assert (groups.value == real * (1 + owner[..., None])).all()
        found.extend(groups.column[real])
    assert sorted(found) == list(column)
    assert list(np.array(slots)[np.asarray(layout.slot)]) == list(range(len(lengths)))


@pytest.mark.parametrize(("longest", "tiers"), [(4000, 1), (6000, 2)])
def test_blocks_grow_a_little_to_save_compiling_a_second_tier(longest, tiers):
    lengths = np.append(longest, np.full(5000, 200))
    plan = chunks.plan(lengths, chunks.Blocks.of(64, passes=True), shards=2)
    assert len(plan.tiers) == tiers
    assert plan.tiers[0].owner.shape[-1] * plan.width * 64 * 4 <= 1152 * 1024


def test_one_huge_row_does_not_set_the_block_size():
    lengths = np.append(1_000_000, np.full(50_000, 20))
    plan = chunks.plan(lengths, chunks.Blocks(4096, 40_000), shards=2)
    assert all(tier.owner.shape[-1] * plan.width < 2 * 4096 for tier in plan.tiers)
    assert sum(tier.owner.size for tier in plan.tiers) * plan.width < 2 * lengths.sum()
