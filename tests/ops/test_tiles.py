import jax
import jax.numpy as jnp
import numpy as np
import pytest

from probrec.ops import sums

SHAPE = (23, 17)
RANDOM = np.random.default_rng(0)
FACTORS = tuple(jnp.asarray(RANDOM.normal(size=(size, 3)), float) for size in SHAPE)


def term(factors, row, column):
    return jax.nn.softplus((factors[0][row] * factors[1][column]).sum(-1))


def dense(factors):
    return jax.nn.softplus(factors[0] @ factors[1].T).sum()


def assert_same(found, expected):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("block_cells", [1, 100, 10_000])
def test_the_blocked_sum_and_its_gradient_are_exact(block_cells, monkeypatch):
    monkeypatch.setattr(sums, "_BLOCK_CELLS", block_cells)

    def total(factors):
        return sums.blocked_sum(lambda *cell: term(factors, *cell), SHAPE)

    assert_same(jax.jit(jax.value_and_grad(total))(FACTORS), jax.value_and_grad(dense)(FACTORS))


@pytest.mark.parametrize("groups", [2, 5, 17])
def test_tiles_are_unbiased_for_the_dense_sum_and_its_gradient(groups):
    def estimate(factors, shift):
        return sums.tiled_sum(lambda *cell: term(factors, *cell), SHAPE, groups, shift)

    each = jax.jit(jax.vmap(jax.value_and_grad(estimate), (None, 0)))(FACTORS, jnp.arange(groups))
    assert each[0].std() > 0.1
    assert_same(jax.tree.map(lambda a: a.mean(0), each), jax.value_and_grad(dense)(FACTORS))


def test_a_key_picks_every_shift_equally_often():
    def total(key):
        return sums.total(lambda *cell: term(FACTORS, *cell), SHAPE, key, 4)

    estimates = jax.vmap(total)(jax.random.split(jax.random.key(0), 2000))
    values, counts = np.unique(estimates, return_counts=True)
    assert len(values) == 4
    assert counts.min() > 440
    assert_same(values.mean(), total(None))


def test_the_gradient_of_a_huge_sum_needs_little_memory():
    shape = (50_000, 20_000)
    factors = tuple(jax.ShapeDtypeStruct((size, 3), "float32") for size in shape)

    def total(factors, key):
        return sums.total(lambda *cell: term(factors, *cell), shape, key, 1000)

    for key in (None, jax.random.key(0)):
        compiled = jax.jit(jax.grad(total)).lower(factors, key).compile()
        assert compiled.memory_analysis().temp_size_in_bytes < 1e8


@pytest.mark.parametrize("entries", [100, 20_001])
def test_the_sum_over_entries_and_its_gradient_are_exact(entries):
    cells = tuple(RANDOM.integers(size, size=entries) for size in SHAPE)

    def scaled(scale, factors, cells):
        return scale * term(factors, *cells)

    def blocked(factors):
        return sums.entry_sum(scaled, 0.01, factors, cells)

    expected = jax.value_and_grad(lambda factors: scaled(0.01, factors, cells).sum())(FACTORS)
    assert_same(jax.jit(jax.value_and_grad(blocked))(FACTORS), expected)
    assert_same(blocked(FACTORS), expected[0])
