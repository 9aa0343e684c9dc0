"""What `MF()` chooses, and what it then gets right."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import probrec as pr
from probrec import likelihoods, priors, terms
from probrec.core import Cells, Context, numpyro_model
from tests import grid

N = len(grid.FRAME)
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (grid.FRAME["value"], likelihoods.Ordinal((1, 2, 3, 4, 5), per_user=True, uneven=True)),
        (
            np.resize([0.5, 1, 2], N),
            likelihoods.Ordinal((0.5, 1, 1.5, 2), per_user=True, uneven=True),
        ),
        (np.arange(N) % 2, likelihoods.Bernoulli()),
        (np.arange(N) % 101, likelihoods.Gaussian(uneven=True)),
        (RANDOM.normal(size=N), likelihoods.Gaussian(uneven=True)),
        (RANDOM.lognormal(0, 1.5, N), likelihoods.LogNormal()),
        (np.resize([1, 2, 50], N), likelihoods.Ordinal((1, 2, 50), per_user=True, uneven=True)),
    ],
    ids=["stars", "a missing level", "clicks", "percentages", "normal", "amounts", "uneven steps"],
)
def test_the_likelihood_suits_the_values(value, expected):
    model = pr.MF(rank=2).adapt(grid.data(value=value))
    assert (model.likelihood, model.terms) == (expected, ())
    assert isinstance(model.factor_prior, priors.Hierarchical)


@pytest.mark.parametrize(
    ("value", "options", "levels"),
    [
        (np.resize([1, 1, 2, 3], N), {"kind": "counts"}, ()),
        (np.resize([1, 1, 2, 3], N), {"kind": "counts", "scale": (1, 4)}, (1, 2, 3, 4)),
        (np.arange(N) % 2, {"scale": (0, 3)}, (0, 1, 2, 3)),
        ([4, 11, 12, 37, 58, 58, 99], {}, ()),
    ],
    ids=["counts", "bounded counts", "the low end of a scale", "a few percentages"],
)
def test_no_value_that_can_occur_is_ruled_out(value, options, levels):
    data = pr.Interactions.from_frame(grid.FRAME[: len(value)].assign(value=value), **options)
    assert getattr(pr.MF(rank=2).adapt(data).likelihood, "levels", ()) == levels


def test_a_level_that_training_lacks_is_scored_and_folded_in():
    fit, stray = grid.fitted("MF", "Gibbs"), grid.data(value=np.r_[6, np.full(N - 1, 3)])
    densities = fit.log_density(stray)
    assert -np.inf < densities[0] < np.log(1e-3)
    assert fit.fold_in(stray).data.value.max() == 6


def test_picks_alone_are_refused():
    with pytest.raises(ValueError, match=r"Every value is 1.*ImplicitMF"):
        pr.fit(pr.MF(), grid.data(value=1))


def test_weighted_amounts_are_lognormal():
    data = grid.data(value=np.exp(np.linspace(-5, 5, N)), weight=np.linspace(0.5, 2, N))
    assert pr.MF(rank=2).adapt(data).likelihood == likelihoods.LogNormal()


def test_a_constant_has_unit_spread_however_it_rounds():
    data = pr.Interactions.from_frame(grid.FRAME.assign(value=0.1, price=0.1), context=["price"])
    assert terms.Linear("price").adapt(data).spread == 1
    assert likelihoods.LogNormal().extras(data)["log_spread"] == 1


def test_weights_keep_the_default_gaussian_and_a_latent_likelihood_names_a_solver():
    data = grid.data(weight=RANDOM.uniform(0.5, 2, N))
    assert pr.MF(rank=2).adapt(data).likelihood == likelihoods.Gaussian(uneven=True)
    with pytest.raises(ValueError, match=r"cannot carry a weight\. Use SVI"):
        grid.quick_fit(pr.MF(2, likelihoods.Ordinal()), data)


def test_drift_comes_with_times_and_has_the_same_groups_in_any_unit():
    time = RANDOM.choice([0, 1, 10, 1000], N).cumsum()

    def groups(time):
        data = grid.data(time=time)
        return Cells.of(data, pr.MF(rank=2).adapt(data).lookups(data)).columns

    expected = groups(time)
    assert {"effect_of_drift_1", "effect_of_drift_2", "effect_of_calendar"} <= expected.keys()
    for other in (time * 1000 + 1.7e12, time / 3600, pd.to_datetime(time + 10**9, unit="s")):
        np.testing.assert_equal(groups(other), expected)
    assert pr.MF(rank=2).adapt(grid.data(time=7)).terms == ()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"likelihood": "ordinal"}, r"likelihood must be like likelihoods\.Ordinal\(\)"),
        ({"factor_prior": priors.Normal}, "factor_prior must be like"),
        ({"terms": ["position"]}, "terms must be like"),
        ({"terms": [terms.Group("a"), terms.Group("a")]}, "Two terms have the site"),
        ({"rank": 0, "factor_prior": priors.Normal(biases=False)}, "rank 0 and no biases"),
    ],
)
def test_what_is_not_a_part_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        pr.MF(**settings)


def ordinal_oracle(p, eta, scale, data):
    edges = np.pad(p["user_cutpoints"], ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
    low, high = (edges[data.user_index, data.value.astype(int) + end] for end in (-1, 0))
    return np.log(stats.norm.cdf(high, eta, scale) - stats.norm.cdf(low, eta, scale))


@pytest.mark.parametrize(
    ("likelihood", "oracle"),
    [
        (
            likelihoods.Gaussian(uneven=True),
            lambda p, eta, s, d: stats.norm.logpdf(d.value, eta, s),
        ),
        (likelihoods.StudentT(), lambda p, eta, s, d: stats.t.logpdf(d.value, 4, eta, s)),
        (
            likelihoods.LogNormal(),
            lambda p, eta, s, d: stats.lognorm.logpdf(d.value, s, 0, np.exp(eta)),
        ),
        (likelihoods.Ordinal(per_user=True, uneven=True), ordinal_oracle),
        (likelihoods.Bernoulli(), lambda p, eta, s, d: special.log_ndtr((2 * d.value - 1) * eta)),
        (
            likelihoods.Bernoulli("logit"),
            lambda p, eta, s, d: special.log_expit((2 * d.value - 1) * eta),
        ),
    ],
    ids=["gaussian", "student", "lognormal", "ordinal", "probit", "logit"],
)
def test_each_story_has_scipys_density_at_the_sum_of_its_terms(likelihood, oracle):
    frame = grid.FRAME.assign(x=np.arange(N) % 7, shelf=np.resize(list("abc"), N))
    frame["value"] %= 2 if isinstance(likelihood, likelihoods.Bernoulli) else 6
    data = pr.Interactions.from_frame(frame, context=["x", "shelf"])
    parts = [terms.Linear("x"), terms.Group("shelf")]
    model = pr.MF(2, likelihood, priors.Normal(), parts).adapt(data)
    context = Context.of(data, model.extras(data))
    start = numpyro_model.initial(model, context, {})
    given = {n: start[n] for n in numpyro_model.sampled(model, context)}
    given = {n: a + RANDOM.uniform(0, 0.3, a.shape) for n, a in given.items()}
    params = numpyro_model.complete(model, context, given, None)

    p, user, item = (
        {n: np.asarray(a, float) for n, a in params.items()},
        frame["user"],
        frame["item"],
    )
    eta = (p["user_factors"][user] * p["item_factors"][item]).sum(1) + p.get("global_mean", 0)
    eta += p["user_bias"][user] + p["item_bias"][item] + p["effect_of_shelf"][np.arange(N) % 3]
    eta += p["coefficient_of_x"] * (frame["x"] - frame["x"].mean()).to_numpy()
    scale = p.get("noise_scale", 1)
    if "user_noise_weight" in p:
        scale = scale / np.sqrt(p["user_noise_weight"][user] * p["item_noise_weight"][item])
    found = model.log_prob(params, Cells.of(data, model.lookups(data)))
    np.testing.assert_allclose(found, oracle(p, eta, scale, data), rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_position_bias_is_recovered_and_click_rates_are_calibrated():
    random, size = np.random.default_rng(0), 30_000
    user, item, position = (random.integers(n, size=size) for n in (200, 100, 8))
    taste = (random.normal(0, 0.6, (200, 2))[user] * random.normal(0, 0.6, (100, 2))[item]).sum(1)
    eta = -0.3 + random.normal(0, 0.4, 100)[item] + taste - 0.15 * position
    log = pd.DataFrame({"user": user, "item": item, "position": position})
    log["clicked"] = random.random(size) < special.ndtr(eta)
    train, test = pr.split(pr.Interactions.from_frame(log, value="clicked", context=["position"]))
    fit = pr.fit(pr.MF(terms=[terms.Linear("position")]), train, progress=False)
    slope = fit.draws["coefficient_of_position"]
    assert abs(slope.mean() + 0.15) < 3 * slope.std() < 0.02
    errors = (fit.predict(test)["mean"] - test.value).groupby(test.context["position"].to_numpy())
    assert (errors.mean().abs() < 3 * errors.sem()).all()


@pytest.mark.slow
def test_users_who_give_only_fives_do_not_narrow_the_others_intervals():
    data = pr.simulate_ratings()
    fans = np.random.default_rng(0).random(data.n_users) < 0.3
    data = dataclasses.replace(data, value=np.where(fans[data.user_index], 5, data.value))
    train, test = pr.split(data)
    fit = pr.fit(pr.HierarchicalMF(), train, progress=False)
    others = test.take(~fans[test.user_index])
    assert 0.87 <= pr.evaluate(fit, others, None)["interval_coverage"] <= 0.93
