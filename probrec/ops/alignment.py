"""Bring draws of a factorisation into one orientation, leaving their products unchanged."""

import numpy as np
import scipy

ROUNDS, TOLERANCE = 20, 1e-5
"""The mean usually settles to single precision within a few rounds."""


def orientation(users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each side, the (draws, rank, rank) matrices that bring its draws onto common axes.

    `users` is (draws, users, rank) and `items` is (draws, items, rank). Each draw is rotated onto
    the mean of the rotated draws (generalised Procrustes analysis), and the axes are that mean's
    principal axes, strongest first. A rotation would spoil factors that are all non-negative:
    their columns are permuted instead, and rescaled to the same length for users as for items.
    `users[d] @ items[d].T` is the same once each side is multiplied by its matrices.
    """
    nonnegative = (users >= 0).all() and (items >= 0).all()
    scale = _balancing(users, items) if nonnegative else np.ones((1, 1, 1), users.dtype)
    match = _permutations if nonnegative else _rotations
    draws = np.concatenate([users, items], axis=1)
    draws[:, : users.shape[1]] *= scale
    draws[:, users.shape[1] :] /= scale

    reference = draws[0]
    for _ in range(ROUNDS):
        maps = match(draws.mT @ reference)
        previous, reference = reference, (draws @ maps).mean(axis=0)
        if np.linalg.norm(reference - previous) <= TOLERANCE * np.linalg.norm(reference):
            break
    maps = maps @ (_by_strength(reference) if nonnegative else _principal_axes(reference))
    return maps * scale.mT, maps / scale.mT


def _balancing(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """(draws, 1, rank) the users' multiples that give a column one length on both sides."""
    user_length = np.linalg.norm(users, axis=1, keepdims=True)
    item_length = np.linalg.norm(items, axis=1, keepdims=True)
    used = (user_length > 0) & (item_length > 0)
    return np.sqrt(np.where(used, item_length, 1) / np.where(used, user_length, 1))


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
