import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import integrate, special, stats

import probrec as pr
from probrec.models.likelihoods.levels import OrderedLevels
from probrec.models.selection.probit import Selection
from probrec.serving.densities import Observed, bins
from tests import grid

EDGES = np.r_[-np.inf, np.arange(0.75, 5, 0.5), np.inf]
HALF_STARS = np.arange(1, 11) / 2

FAMILIES = {
    "normal": (dist.Normal, stats.norm),
    "student": (lambda m, s: dist.StudentT(3.0, m, s), lambda m, s: stats.t(3, m, s)),
    "nearly normal": (lambda m, s: dist.StudentT(60.0, m, s), lambda m, s: stats.t(60, m, s)),
    "cauchy": (dist.Cauchy, stats.cauchy),
    "laplace": (dist.Laplace, stats.laplace),
    "logistic": (dist.Logistic, stats.logistic),
    "gamma": (
        lambda m, s: dist.Gamma(3.0, 3 / (jnp.abs(m) * s)),
        lambda m, s: stats.gamma(3, scale=np.abs(m) * s / 3),
    ),
}


def log_masses(oracle, edges=EDGES):
    """Each from the tail in which it is accurate."""
    low, high = edges[:-1], edges[1:]
    with np.errstate(all="ignore"):
        below = oracle.logcdf(high) + np.log(-np.expm1(oracle.logcdf(low) - oracle.logcdf(high)))
        above = oracle.logsf(low) + np.log(-np.expm1(oracle.logsf(high) - oracle.logsf(low)))
    return np.where(low > oracle.median(), above, below)


def values(*numbers, **options):
    frame = pd.DataFrame({"user": range(len(numbers)), "item": 0, "value": numbers})
    return pr.Interactions.from_frame(frame, **{"kind": "ratings"} | options)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_levels_mass_equals_scipys_far_into_the_tails(family):
    ours, theirs = FAMILIES[family]
    mean, scale = (a.reshape(-1, 1) for a in np.meshgrid([-9, 0.9, 3.25, 7], [0.03, 0.7, 300]))
    found = jax.jit(
        lambda: Observed(ours(mean, scale)).log_prob(HALF_STARS, EDGES[:-1], EDGES[1:])
    )()
    expected = log_masses(theirs(mean, scale))
    sound = np.isfinite(expected)  # SciPy's own tails end near exp(-700).
    assert sound.mean() > 0.75
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found[sound], expected[sound], rtol=1e-4, atol=1e-3)


def test_a_distribution_with_no_mean_and_a_bounded_one():
    ends = EDGES[:-1], EDGES[1:]
    shifted = dist.TransformedDistribution(dist.Gumbel(), dist.transforms.AffineTransform(3, 0.4))
    for ours, theirs in (
        (shifted, stats.gumbel_r(3, 0.4)),
        (dist.Uniform(1, 3), stats.uniform(1, 2)),
    ):
        found = jax.jit(lambda cell=ours: Observed(cell).log_prob(HALF_STARS, *ends))()
        np.testing.assert_allclose(np.exp(found), np.diff(theirs.cdf(EDGES)), atol=1e-4)


def test_bins_are_those_of_all_the_levels_in_sight():
    train, other, inf = values(2, 3, 4), values(2, 4, 5), np.inf
    assert bins(values(2, 4), [train]).T.tolist() == [[-inf, 2.5], [3.5, inf]]
    assert bins(values(2, 1), [train]).T.tolist() == [[1.5, 2.5], [-inf, 1.5]]
    assert bins(values(4), [train, other]).T.tolist() == [[3.5, 4.5]]
    assert bins(values(2), [train], [np.arange(1, 6)]).T.tolist() == [[1.5, 2.5]]


def test_counts_have_unit_bins_and_continuous_values_none():
    plays = values(1, 2, 40, kind="counts")
    assert bins(plays, [plays]).T.tolist() == [[-np.inf, 1.5], [1.5, 2.5], [39.5, 40.5]]
    smooth = values(*np.random.default_rng(0).normal(size=30))
    assert bins(smooth, [smooth]) is None
    assert bins(smooth.take([0]), [smooth]) is None
    assert bins(smooth, [values(1, 2, 3)]) is None
    assert bins(values(*[1, 2] * 15), [smooth])[:, 0].tolist() == [-np.inf, 1.5]


@pytest.mark.parametrize("family", ["normal", "student"])
@pytest.mark.parametrize("shown", [False, True])
def test_a_selected_rating_is_scored_and_drawn_given_its_selection(family, shown):
    ours, theirs = (make(3.0, 0.8) for make in FAMILIES[family])
    selection = Selection(ours, -0.5, 1.2, 3.4, kept=0.8)
    observed = Observed(ours, lambda value: selection.log_tilt(value, shown))

    def joint(r):
        listed = 0.8 * special.ndtr(-0.5 + 1.2 * (r - 3.4))
        return theirs.pdf(r) * (1 - listed if shown else listed)

    masses = np.array([integrate.quad(joint, *EDGES[k : k + 2])[0] for k in range(10)])
    found, density, drawn = jax.jit(
        lambda: (
            observed.log_prob(HALF_STARS, EDGES[:-1], EDGES[1:]),
            observed.log_prob(2.2),
            observed.sample(jax.random.key(0), (20_000,)),
        )
    )()
    np.testing.assert_allclose(found, np.log(masses / masses.sum()), atol=2e-3)
    assert density == pytest.approx(np.log(joint(2.2) / masses.sum()), abs=2e-3)
    shares = np.histogram(drawn, EDGES)[0] / len(drawn)
    np.testing.assert_allclose(shares, masses / masses.sum(), atol=0.01)


def test_a_selected_level_is_scored_and_drawn_given_its_selection():
    cell = OrderedLevels(jnp.array(0.3), jnp.array([-1.0, 1]), jnp.array([1.0, 2, 4]))
    observed = Observed(cell, Selection(cell, -1.0, jnp.array([0.9, -0.2]), 1.0).log_tilt)
    joint = np.diff([0, *special.expit([-1.3, 0.7]), 1]) * special.ndtr([-1, -0.1, -0.5])
    found, drawn = jax.jit(
        lambda: (observed.log_prob(cell.levels), observed.sample(jax.random.key(0), (20_000,)))
    )()
    np.testing.assert_allclose(np.exp(found), joint / joint.sum(), rtol=1e-4)
    shares = np.unique(drawn, return_counts=True)[1] / len(drawn)
    np.testing.assert_allclose(shares, joint / joint.sum(), atol=0.01)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (dist.Poisson(1e-5), stats.poisson(1e-5)),
        (dist.Poisson(1.5), stats.poisson(1.5)),
        (dist.Normal(0.1, 0.9), stats.norm(0.1, 0.9)),
    ],
    ids=["rare", "poisson", "normal"],
)
def test_a_listed_count_is_scored_and_drawn_given_that_it_is_not_zero(ours, theirs):
    observed, edges = Observed(ours, floor=0.5), np.arange(4) + 0.5
    expected = -np.diff(theirs.sf(edges)) / theirs.sf(0.5)
    found, drawn = jax.jit(
        lambda: (
            observed.log_prob(jnp.arange(1, 4), edges[:-1], edges[1:]),
            observed.sample(jax.random.key(0), (20_000,)),
        )
    )()
    np.testing.assert_allclose(np.exp(found), expected, rtol=1e-3)
    np.testing.assert_allclose(np.histogram(drawn, edges)[0] / len(drawn), expected, atol=0.01)


def test_half_stars_score_as_whole_ones_do():
    """A density would gain log 2 from the change of unit alone."""
    fit, test = grid.fitted("GaussianMF", "Gibbs"), grid.UNLISTED
    halved = grid.quick_fit(fit.model, grid.data(value=grid.FRAME["value"] / 2), fit.solver)
    whole, half = (
        pr.evaluate(f, pr.Interactions.from_frame(test.assign(value=unit * test["value"])), None)
        for f, unit in ((fit, 1), (halved, 0.5))
    )
    assert half["log_density"] == pytest.approx(whole["log_density"], abs=0.02)


@pytest.mark.parametrize(
    "names", [("GaussianMF", "Gibbs"), ("OrdinalMF", "SVI"), ("MNAR", "SVI")], ids="-".join
)
def test_the_levels_probabilities_sum_to_one(names):
    cells = grid.UNLISTED[:20]
    for rated in (False, True):
        scores = [
            grid.fitted(*names).log_density(
                pr.Interactions.from_frame(cells.assign(value=level)), rated=rated
            )
            for level in range(1, 6)
        ]
        np.testing.assert_allclose(np.exp(scores).sum(0), 1, atol=1e-3)


def test_compared_fits_are_scored_on_the_same_levels():
    fit = grid.fitted("GaussianMF", "Gibbs")
    narrow = dataclasses.replace(fit, data=fit.data.take(fit.data.value < 5))
    test = pr.Interactions.from_frame(grid.UNLISTED.query("value < 5"))
    assert narrow.log_density(test).mean() > fit.log_density(test).mean() + 0.01
    table = pr.compare({"narrow": narrow, "all": fit}, test, None, threshold=4)
    np.testing.assert_allclose(table["log_density"], fit.log_density(test).mean())


def test_a_model_of_counts_scores_and_simulates_entries_as_not_zero():
    fit = grid.fitted("PoissonNMF", "SVI")
    draws, data = fit.draws, fit.data
    means = (draws["user_factors"] @ draws["item_factors"].mT)[:, data.user_index, data.item_index]
    plain = stats.poisson.pmf(data.value, means)
    expected = np.log((plain / -np.expm1(-means)).mean(0))
    np.testing.assert_allclose(fit.log_density(data), expected, atol=1e-3)
    np.testing.assert_allclose(fit.log_density(data, rated=False), np.log(plain.mean(0)), atol=1e-3)
    assert fit.simulate().min() == 1
    assert fit.simulate(grid.UNLISTED).min() == 0
    with pytest.raises(ValueError, match="whole numbers only"):
        fit.log_density(grid.data(value=1.5))
