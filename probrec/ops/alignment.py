"""Bring draws of a factorisation into one orientation, leaving their products unchanged."""

import numpy as np
import scipy

ROUNDS = 20
TOLERANCE = 1e-5


def align(user_draws: np.ndarray, item_draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the draws in a common orientation, so that they can be averaged and compared.

    `user_draws` is (draws, users, rank) and `item_draws` is (draws, items, rank). Each draw
    is rotated onto the mean of the rotated draws (generalised Procrustes analysis), and the
    axes are that mean's principal axes, strongest first. A rotation would spoil factors that
    are all non-negative: their columns are permuted instead, and rescaled to the same length
    for users as for items. `users[d] @ items[d].T` is the same before and after.
    """
    users, items = np.asarray(user_draws), np.asarray(item_draws)
    nonnegative = (users >= 0).all() and (items >= 0).all()
    if nonnegative:
        users, items = _balance(users, items)
    match = _permutations if nonnegative else _rotations
    draws = np.concatenate([users, items], axis=1)

    reference = draws[0]
    for _ in range(ROUNDS):
        maps = match(draws.mT @ reference)
        previous, reference = reference, (draws @ maps).mean(axis=0)
        if np.linalg.norm(reference - previous) <= TOLERANCE * np.linalg.norm(reference):
            break
    maps = maps @ (_by_strength(reference) if nonnegative else _principal_axes(reference))
    return users @ maps, items @ maps


def _balance(users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each column the same length on both sides; an empty column stays as it is."""
    user_length = np.linalg.norm(users, axis=1, keepdims=True)
    item_length = np.linalg.norm(items, axis=1, keepdims=True)
    used = (user_length > 0) & (item_length > 0)
    scale = np.sqrt(np.where(used, item_length, 1) / np.where(used, user_length, 1))
    return users * scale, items / scale


def _rotations(overlaps: np.ndarray) -> np.ndarray:
    """The orthogonal matrix nearest to each of the (draws, rank, rank) overlaps."""
    left, _, right = np.linalg.svd(overlaps)
    return left @ right


def _permutations(overlaps: np.ndarray) -> np.ndarray:
    """The permutation matrix nearest to each of the (draws, rank, rank) overlaps."""
    maps = np.zeros_like(overlaps)
    for chosen, overlap in zip(maps, overlaps, strict=True):
        chosen[scipy.optimize.linear_sum_assignment(overlap, maximize=True)] = 1
    return maps


def _principal_axes(reference: np.ndarray) -> np.ndarray:
    """The (rank, rank) rotation to principal axes, each pointing to its most extreme row."""
    axes = np.linalg.eigh(reference.T @ reference)[1][:, ::-1]
    turned = reference @ axes
    extremes = np.take_along_axis(turned, np.abs(turned).argmax(axis=0)[None], axis=0)
    return np.where(extremes < 0, -axes, axes)


def _by_strength(reference: np.ndarray) -> np.ndarray:
    """The (rank, rank) permutation that puts the longest column first."""
    order = np.argsort(-np.linalg.norm(reference, axis=0), kind="stable")
    return np.eye(len(order), dtype=reference.dtype)[:, order]
