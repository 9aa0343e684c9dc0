import itertools

import numpy as np
import pytest

from probrec.ops.plackett_luce import rank_probabilities


def by_enumeration(weights, k):
    table, open_items = np.zeros((k, len(weights))), np.flatnonzero(weights)
    for order in itertools.permutations(open_items):
        drawn = weights[list(order)]
        chance = np.prod(drawn / drawn[::-1].cumsum()[::-1])
        for rank, item in enumerate(order[:k]):
            table[rank, item] += chance
    return table


@pytest.mark.parametrize("k", [1, 2, 3, 6])
def test_ranks_have_the_probabilities_of_all_orders(k):
    logs = np.random.default_rng(0).normal(size=(7, 6)) * np.c_[[0, 1, 3, 10, 40, 1, 1]]
    logs[-2, 2:] = logs[-1] = -np.inf
    expected = np.array([by_enumeration(weights, k) for weights in np.exp(logs)])
    np.testing.assert_allclose(rank_probabilities(logs, k), expected, atol=1e-7)


def test_a_rare_item_keeps_its_relative_precision():
    weights = np.array([0.5, 0.3, 0.15, 0.05, 1e-20])
    found = rank_probabilities(np.log(weights)[None], 3)[0]
    np.testing.assert_allclose(found, by_enumeration(weights, 3), rtol=1e-6)


def test_long_lists_of_equal_items_are_uniform():
    np.testing.assert_allclose(rank_probabilities(np.zeros((1, 150)), 100), 1 / 150, rtol=1e-6)
