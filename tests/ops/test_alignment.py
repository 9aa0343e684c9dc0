import numpy as np
from scipy.stats import ortho_group

from probrec.ops.alignment import orientation


def align(users, items):
    for_users, for_items = orientation(users, items)
    return users @ for_users, items @ for_items


STRENGTHS = np.array([0.5, 3.0, 1.5])


def test_rotated_draws_come_back_to_principal_axes():
    random = np.random.default_rng(0)
    axes = np.linalg.qr(random.normal(size=(50, 3)))[0] * STRENGTHS
    draws = (axes + random.normal(0, 0.01, (40, 50, 3))) @ ortho_group.rvs(3, 40, random)
    users, items = align(draws[:, :30], draws[:, 30:])
    np.testing.assert_allclose(users @ items.mT, draws[:, :30] @ draws[:, 30:].mT, atol=1e-10)
    aligned = np.concatenate([users, items], axis=1)
    assert aligned.std(0).max() < 0.02
    np.testing.assert_allclose(np.abs(aligned.mean(0)), np.abs(axes[:, [1, 2, 0]]), atol=0.01)


def test_non_negative_draws_are_permuted_and_rescaled():
    random = np.random.default_rng(0)
    users, items = (random.gamma(0.5, size=(n, 4)) * [*STRENGTHS, 0] for n in (30, 20))
    orders = [random.permutation(4) for _ in range(10)]
    scales = random.lognormal(size=(10, 1, 4))
    user_draws, item_draws = align(
        np.array([users[:, order] for order in orders]) * scales,
        np.array([items[:, order] for order in orders]) / scales,
    )
    assert min(user_draws.min(), item_draws.min()) >= 0
    assert max(user_draws.std(0).max(), item_draws.std(0).max()) < 1e-10
    np.testing.assert_allclose(user_draws[3] @ item_draws[3].T, users @ items.T)
    assert np.corrcoef(user_draws[0, :, 0], users[:, 1])[0, 1] > 0.999  # the strongest first
