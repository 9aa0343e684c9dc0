"""Compositions through every public call, on a log whose true effects are known."""

import dataclasses
import itertools
import signal

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pandas as pd
import pytest

import probrec as pr
from probrec import likelihoods, priors, terms
from probrec.serving.cell_request import CellRequest
from probrec.solvers.blocks.sweeps import Sweeper
from tests import grid, log
from tests.log import FRAME, USUAL

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::probrec.ConvergenceWarning")

MODES = ["ordinal ALS", "student ALS", "bernoulli ALS"]
POSTERIORS = [name for name in log.RUNS if name not in MODES]
SOME = FRAME[::7]


def cases(names):
    quick = "student ALS"
    return pytest.mark.parametrize(
        "name", [name if name == quick else pytest.param(name, marks=slow) for name in names]
    )


def means(fit, cells=SOME):
    return fit.predict(cells)["mean"].to_numpy()


@cases(name for name in log.RUNS if "bernoulli" not in name)  # 0s and 1s tell too little.
def test_the_effects_are_recovered(name):
    draws = log.fitted(name).draws
    devices, slope = draws["effect_of_device"].mean(0), draws["coefficient_of_slot/page"].mean()
    unit = (devices[2] - devices[0]) / 1.2  # Levels fix the predictor only up to its noise.
    assert slope / unit == pytest.approx(log.SLOPE, abs=0.06)
    if log.RUNS[name][0] in ("amount", "spent"):
        assert unit == pytest.approx(1, abs=0.12)
    if name in POSTERIORS:
        assert draws["scale_of_drift_1"].mean() / unit == pytest.approx(log.MOOD, abs=0.1)
        assert 0.3 < draws["scale_of_device"].mean() / unit < 1
        assert draws["scale_of_client_by_item"].mean() / unit < 0.15


@cases(log.RUNS)
def test_lists_explanations_and_files_agree_with_predictions(name, tmp_path):
    fit = log.fitted(name)
    context = USUAL | {"when": FRAME["when"][30]}
    lists = fit.recommend([1, 2], k=25, seen=True, context=context)
    cells = lists.assign(**context)
    clipped = lists["score"].clip(fit.context.low, fit.context.high)
    np.testing.assert_allclose(means(fit, cells), clipped, rtol=1e-4)

    user, item, score = lists.iloc[3][["user", "item", "score"]]
    parts = fit.explain(int(user), int(item), context).groupby("part")["contribution"].sum()
    assert parts["device"] == pytest.approx(fit.draws["effect_of_device"][:, 2].mean(), abs=1e-5)
    if log.RUNS[name][0] == "amount":
        assert parts.sum() == pytest.approx(score, abs=1e-4)

    fit.save(tmp_path / "fit.npz")
    loaded = pr.load(tmp_path / "fit.npz")
    assert loaded.model == fit.model
    np.testing.assert_array_equal(means(loaded), means(fit))


@cases(POSTERIORS)
def test_intervals_cover_and_the_export_has_readable_names(name):
    az = pytest.importorskip("arviz")
    fit = log.fitted(name)
    assert 0.88 < pr.evaluate(fit, fit.data, k=3)["interval_coverage"] <= 1
    export = fit.to_arviz(SOME[:3], log_likelihood=True)
    rows = az.summary(export, ["effect_of_device", "coefficient_of_slot per page"], kind="stats")
    assert {"effect_of_device[tv]", "coefficient_of_slot per page"} <= set(rows.index)
    assert "scale_of_drift_1" in export.posterior
    pointwise = export.log_likelihood["value"].to_numpy().reshape(fit.n_draws, -1)
    chances = np.exp(pointwise).mean(0)
    np.testing.assert_allclose(chances, np.exp(fit.log_density(fit.data)), 1e-4)


@slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_loo_is_below_the_training_density():
    az = pytest.importorskip("arviz")
    fit = log.fitted("student Gibbs")
    loo = az.loo(fit.to_arviz(log_likelihood=True))
    gap = fit.log_density(fit.data).sum() - (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo)
    assert 100 < gap < 400  # about the number of effects that were learned


@pytest.mark.parametrize("name", MODES)
@slow
def test_als_and_map_reach_one_optimum(name):
    als = log.fitted(name)
    descent = grid.quick_fit(als.model, als.data, pr.MAP(optax.lbfgs(), 400, tolerance=0))
    assert als.log_joint() == pytest.approx(descent.log_joint(), abs=0.1)
    assert als.history["objective"].iloc[-1] == pytest.approx(-als.log_joint(), abs=0.01)
    np.testing.assert_allclose(means(als), means(descent), atol=0.03)


@slow
@pytest.mark.parametrize(
    ("change", "site"),
    [
        (lambda cells: cells.drop(columns="when"), "drift_1"),
        (lambda cells: cells.assign(when=0), "drift_1"),
        (lambda cells: cells.assign(device="watch"), "device"),
    ],
)
def test_an_unknown_group_is_integrated_out(change, site):
    fit = log.fitted("student Gibbs")
    cells = change(SOME)
    found, usual = (fit.predict(each, 0.9, of="mean") for each in (cells, SOME))
    place = CellRequest.of(fit.scorer, SOME).cells.columns[f"effect_of_{site}"]
    effects, scale = fit.draws[f"effect_of_{site}"], fit.draws[f"scale_of_{site}"]
    error = 4 * np.sqrt(np.var(scale) / fit.n_draws)  # Pairs of draws cancel but for their scales.
    np.testing.assert_allclose(found["mean"], usual["mean"] - effects.mean(0)[place], atol=error)
    assert found["sd"].mean() > max(usual["sd"].mean(), 0.85 * scale.mean())


@slow
@pytest.mark.parametrize(
    ("when", "together"),
    [(np.nan, 1), (1.8e9 + np.array([0, 20]), 2), (1.8e9 + np.array([0, 86_400]), 1)],
    ids=["no time", "one session", "two sessions"],
)
def test_simulated_cells_share_an_unseen_session_only_if_they_are_in_it(when, together):
    fit = log.fitted("student Gibbs")
    scale = np.full_like(fit.params["scale_of_drift_1"], 100)  # It swamps all else.
    fit = dataclasses.replace(fit, params=fit.params | {"scale_of_drift_1": scale})
    cells = grid.cells(np.arange(40).repeat(2), 0).assign(**USUAL, when=np.resize(when, 80))
    values = fit.simulate(cells)
    assert values.std() == pytest.approx(100, rel=0.05)
    assert values.mean(1).std() == pytest.approx(100 * np.sqrt(together / 80), rel=0.15)


def newcomers(value):
    """Copies of a user and of an item, and that user's copy again on a device that is new."""
    user = FRAME[FRAME["user"] == 3].assign(user=100)
    item = FRAME[FRAME["item"] == 4].assign(item=100)
    later = user.assign(device="cinema", when=user["when"] + 5, **{value: FRAME[value].max()})
    return user, item, later


@cases(["student ALS", "ordinal ALS", "ordinal Gibbs", "lognormal SVI"])
def test_fold_in_of_a_user_an_item_and_a_category(name, tmp_path):
    fit, value = log.fitted(name), log.RUNS[name][0]
    user, item, later = newcomers(value)
    shape = np.log if value == "spent" else np.asarray
    folded = fit.fold_in(log.data(value, user))
    original = means(fit, user.assign(user=3))
    assert np.abs(shape(means(folded, user)) - shape(original)).mean() < 0.15
    folded.save(tmp_path / "fit.npz")
    both = pr.load(tmp_path / "fit.npz").fold_in(log.data(value, item))
    original = means(fit, item.assign(item=4))
    assert np.abs(shape(means(both, item)) - shape(original)).mean() < 0.15
    if name == "student ALS":
        both = both.fold_in(log.data(value, later))
        assert both.draws["effect_of_device"][0, 0] > 0.5  # "cinema" sorts first
    np.testing.assert_allclose(means(both), means(fit), rtol=1e-5)


def test_a_folded_in_row_is_the_mode_of_the_story():
    fit = log.fitted("student ALS")
    folded = fit.fold_in(log.data("amount", newcomers("amount")[0]))
    best = folded.log_joint()
    for site, row in (("user_bias", -1), ("effect_of_drift_1", -2)):
        for step in (-0.03, 0.03):
            moved = folded.params[site].copy()
            moved[row] += step
            assert (
                dataclasses.replace(folded, params=folded.params | {site: moved}).log_joint() < best
            )


@slow
def test_entries_with_no_time_leave_the_row_of_unseen_groups_alone():
    fit = log.fitted("student ALS")
    high = FRAME[FRAME["amount"] > 4.5].drop(columns="when")
    data = fit.data.extend(log.data("amount", high, time=False))
    mixed = grid.quick_fit(fit.model, data, fit.solver)
    effects = mixed.params["effect_of_drift_1"]
    assert len(effects) == 200 + len(high) + 1
    assert effects[-1] == 0 < effects[200:-1].mean()
    folded = mixed.fold_in(log.data("amount", newcomers("amount")[0], time=False))
    np.testing.assert_array_equal(
        folded.params["effect_of_drift_1"][: len(effects) - 1], effects[:-1]
    )
    assert folded.params["effect_of_drift_1"][-1] == 0


def test_a_missing_or_wrong_column_is_named():
    fit = log.fitted("student ALS")
    for call in (
        lambda: fit.predict(SOME.drop(columns="device")),
        lambda: fit.recommend(context={"slot/page": 0, "client": True}),
        lambda: fit.explain(0, 0, {"slot/page": 0, "client": True}),
        lambda: fit.fold_in(log.data("amount", SOME, context=["slot/page", "client"])),
        lambda: fit.predict(SOME.assign(device=3)),
        lambda: pr.fit(fit.model, log.data("amount", context=["slot/page", "client"])),
    ):
        with pytest.raises(ValueError, match="device"):
            call()


def test_other_columns_are_not_taken_for_the_time():
    fit = log.fitted("student ALS")
    expected = means(fit, fit.data.take(SOME.index))
    dated = SOME.assign(when=pd.to_datetime(SOME["when"], unit="s", utc=True))
    for cells in (
        SOME.assign(time=7, timestamp=8, customer=9),
        SOME.rename(columns={"when": "time", "user": "user_id"}),
        dated.astype({"device": "category"}),
    ):
        np.testing.assert_array_equal(means(fit, cells), expected)


def test_a_frame_may_lack_some_times_or_have_the_ids_under_their_training_names():
    fit = log.fitted("student ALS")
    odd = SOME.index % 2 == 1
    expected = np.where(odd, means(fit), means(fit, SOME.drop(columns="when")))
    dates = pd.to_datetime(SOME["when"], unit="s")
    for when in (SOME["when"], dates, dates.astype(str)):
        np.testing.assert_array_equal(means(fit, SOME.assign(when=when.where(odd))), expected)
    assert fit.predict(SOME[:0]).empty
    source = {"user": "movie", "item": "reader", "time": "when"}
    swapped = dataclasses.replace(fit, data=dataclasses.replace(fit.data, source=source))
    np.testing.assert_array_equal(means(swapped, SOME.rename(columns=source)), means(fit))


@slow
def test_gibbs_resumes_with_its_latent_values(tmp_path, monkeypatch):
    fit, sweep, calls = log.fitted("ordinal Gibbs"), Sweeper.sweep, itertools.count()

    def interrupted(*arguments):
        if next(calls) == 21:
            signal.raise_signal(signal.SIGINT)
        return sweep(*arguments)

    def run(**options):
        return grid.quick_fit(fit.model, fit.data, pr.Gibbs(1, 0, 30), start=fit, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Sweeper, "sweep", interrupted)
        run(checkpoint=tmp_path / "run")
    assert (tmp_path / "run").exists()
    np.testing.assert_equal(run(checkpoint=tmp_path / "run").params, run().params)


def test_a_fit_shows_every_choice():
    assert repr(log.fitted("student ALS").model).endswith(
        "(column='client', by='item', scale=0.1), Drift(gaps=[60], calendar=False, scale=0.5)])"
    )
    assert "levels=[0, 1, ..., 9]" in repr(likelihoods.Ordinal(levels=tuple(range(10))))


def test_starts_checkpoints_and_validation(tmp_path):
    fit = log.fitted("student ALS")
    again = grid.quick_fit(fit.model, fit.data, pr.ALS(1), start=fit)
    assert again.log_joint() == pytest.approx(fit.log_joint(), abs=0.01)
    for _ in range(2):
        kept = grid.quick_fit(fit.model, fit.data, fit.solver, checkpoint=tmp_path / "run")
        np.testing.assert_equal(kept.params, fit.params)
    held = log.data("amount", SOME.assign(amount=SOME["amount"] + 0.1))
    stopped = grid.quick_fit(fit.model, fit.data, pr.ALS(5), validation=held)
    error = fit.model.misfit(means(stopped), held)
    assert stopped.history["validation"].min() == pytest.approx(error, rel=1e-4)


@slow
def test_tuning_finds_the_terms_and_the_checks_run_on_them():
    fit = log.fitted("student ALS")
    options = [[], [terms.Group("device", scale=0.5)]]
    tuned = pr.tune(fit.model, fit.data, terms=options, solver=pr.ALS(), progress=False)
    assert list(tuned.model.terms) == options[1]
    fit = log.fitted("ordinal Gibbs")
    assert pr.checks.residuals(fit, fit.data)["residual"].abs().max() < 0.25
    assert pr.checks.error_by_activity(fit, fit.data)["entries"].sum() == 2 * len(FRAME)
    assert pr.plots.calibration(pr.checks.calibration(fit, fit.data, [0.5])).lines
    assert len(pr.latent.top_items(fit, 3)) == 3
    assert set(pr.simulate_prior(fit.model, fit.data, 3).ravel()) <= {1, 2, 3, 4, 5}
    np.testing.assert_allclose(fit.probabilities(SOME) @ np.arange(1, 6), means(fit), rtol=1e-4)


class Skewed(likelihoods.Gaussian):
    def cell(self, params, predictor, user, item):
        return dist.Normal(predictor + 1, params["noise_scale"])


class Squared(terms.Linear):
    def value(self, params, encoded):
        return super().value(params, encoded**2)

    def update(self, params, data, encoded, *arguments):
        return super().update(params, data, encoded**2, *arguments)


def shifted(base, method):
    def changed(self, *arguments):
        return getattr(base, method)(self, *arguments)

    return type("Changed", (base,), {method: changed})()


@pytest.mark.parametrize(
    "model",
    [
        shifted(pr.GaussianMF, "cell"),
        shifted(pr.GaussianMF, "affinity"),
        shifted(pr.HierarchicalMF, "log_prob"),
        shifted(pr.ImplicitMF, "log_prob"),
        pr.MF(likelihood=Skewed(), factor_prior=priors.Normal()),
    ],
)
def test_a_changed_story_does_not_get_its_parents_closed_forms(model):
    assert "SVI" in pr.solvers_for(model)
    assert not {"ALS", "Gibbs", "SGD"} & set(pr.solvers_for(model))


@pytest.mark.parametrize("likelihood", [None, likelihoods.Gaussian(0.5)])
def test_sgd_refuses_parts_that_are_chosen_from_the_data(likelihood):
    with pytest.raises(ValueError, match=r"SGD cannot fit MF.*Use Gibbs"):
        pr.fit(pr.MF(1, likelihood, priors.Normal(1, 1)), log.data(), pr.SGD())


@slow
def test_a_fit_with_parts_of_ones_own_is_saved(tmp_path):
    model = pr.MF(1, Skewed(0.5), priors.Normal(0.6, 0.6), [Squared("slot/page")])
    fit = grid.quick_fit(model, log.data("amount"), pr.MAP(steps=20))
    fit.save(tmp_path / "fit.npz")
    with pytest.raises(ValueError, match="classes="):
        pr.load(tmp_path / "fit.npz", Skewed)
    np.testing.assert_array_equal(
        means(pr.load(tmp_path / "fit.npz", [Skewed, Squared])), means(fit)
    )


class Echo(pr.Model):
    """Its mean spells out the columns that it was given."""

    def prior(self, data):
        numpyro.sample("noise_scale", dist.HalfNormal())

    def cell(self, params, user, item, *, time, device, slot):
        mean = time + 10 * jnp.arange(3.0)[device] + 100 * jnp.arange(5.0)[slot]
        return dist.Normal(mean + 0 * (user + item), params["noise_scale"])


def test_an_own_cell_gets_the_columns_that_it_names():
    frame = FRAME.assign(when=FRAME["when"] % 7 / 8, slot=FRAME["slot/page"])
    fit = grid.quick_fit(Echo(), log.data("amount", frame, ["device", "slot"]), pr.MAP(steps=1))
    expected = frame["when"] + frame["device"].map({"phone": 0, "tablet": 10, "tv": 20})
    expected += 100 * frame["slot"]
    for cells in (frame, frame.astype({"slot": float})):
        np.testing.assert_allclose(means(fit, cells), expected)
    lists = fit.recommend([0], 1, context={"time": 0.5, "device": "tv", "slot": 2})
    assert lists["score"].item() == 220.5
    with pytest.raises(ValueError, match="'time'"):
        fit.predict(frame.drop(columns="when"))


ONCE = FRAME.drop_duplicates(["user", "item"])


def test_mnar_refuses_repeats_that_it_cannot_merge():
    with pytest.raises(ValueError, match="rated once"):
        pr.fit(pr.MNAR(log.RUNS["ordinal Gibbs"][1], 0.1), log.data())


@slow
@pytest.mark.parametrize(
    "name", [pytest.param("ordinal Gibbs", marks=pytest.mark.long), "student ALS"]
)
def test_mnar_with_no_slope_has_the_likelihood_of_its_composition_and_a_probit(name):
    value, ratings, _ = log.RUNS[name]
    data = log.data(value, ONCE)
    fit = grid.quick_fit(pr.MNAR(ratings, 0.0), data, pr.SVI(steps=20, draws=4))
    own = ("exposure", "withheld", "slope", "pivot")
    params = {site: a for site, a in fit.params.items() if not site.endswith(own)}
    inner = dataclasses.replace(fit, model=fit.model.ratings, params=params)
    draw = {site: a[0].astype(float) for site, a in fit.draws.items()}
    probit = draw["exposure"] + draw["user_exposure"][:, None] + draw["item_exposure"]
    rated = data.to_sparse().toarray() != 0
    norm = jax.scipy.stats.norm
    expected = norm.logcdf(np.where(rated, probit, -probit)).sum()
    expected += norm.logpdf(draw["exposure"], 0, 3)
    expected += norm.logpdf(np.r_[draw["user_exposure"], draw["item_exposure"]], 0, 0.5).sum()
    assert (fit.log_joint() - inner.log_joint())[0, 0] == pytest.approx(float(expected), abs=0.05)
    np.testing.assert_allclose(means(fit), means(inner), rtol=1e-5)


@slow
def test_anchoring_and_sensitivity_take_a_composition_that_reads_context():
    ratings = log.with_mode(likelihoods.Gaussian(0.5))
    train, anchor = log.data("amount", ONCE.drop(ONCE.index[::5])), log.data("amount", ONCE[::5])
    options = {"ratings": ratings, "solver": pr.MAP(steps=150), "progress": False}
    fit = pr.fit_anchored(train, anchor, **options)
    assert abs(fit.details["slope"]) < 3 * fit.details["slope_se"]  # Both are random samples.
    assert fit.data.context["device"].tolist()[len(train) :] == ONCE["device"][::5].tolist()
    table = pr.sensitivity(train, [0, 0.3], **options)
    assert table["population_mean"].diff().iloc[1] < 0
