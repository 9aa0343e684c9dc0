"""What goes wrong when people rate what they like, and what corrects it?

Simulations know every rating, so they can score the cells that nobody rated. Coat, which has
ratings of randomly shown items, joins in with `--data coat` or if PROBREC_DATA holds it. Other
data has no such truth, and gets a sensitivity curve.
"""

import os
from pathlib import Path

import common
import numpy as np
import pandas as pd

import probrec as pr

RATINGS = pr.GaussianMF(rank=5)
PLAIN_ALS = pr.GaussianMF(rank=5, noise_scale=1, prior_scale=1, biases=False)
JOINT = pr.MNAR(RATINGS, slope="learn")  # Safe here only because the simulation is its own story.


def scores(fit, test):
    errors = fit.predict(test)["mean"] - test.value
    return {"rmse": np.sqrt(np.mean(errors**2)), "bias": errors.mean()}


def never_observed(truth):
    cells = truth.unobserved()
    return cells.take(np.random.default_rng(0).permutation(len(cells))[:20_000])


def classic(shape, seed):
    """Held-out ratings are self-selected too, so they hide the error where it matters."""
    rows = {}
    for name, mechanism in (("uniform", "uniform"), ("by rating", "probit")):
        truth = pr.simulate_selection(*shape, mechanism, seed=seed)
        train, test = pr.split(truth.observed, seed=seed)
        for method, model in (("Plain ALS", PLAIN_ALS), ("Joint", JOINT)):
            fit = common.fit(model, train)
            rows[name, method] = {
                "true_mean": truth.ratings.mean(),
                "observed_mean": truth.observed.value.mean(),
                "held_out_rmse": scores(fit, test)["rmse"],
                "never_observed_rmse": scores(fit, never_observed(truth))["rmse"],
            }
    return pd.DataFrame(rows).T.rename_axis(["selection", "method"])


def corrections(truth, test):
    """No correction, weights from the true propensities, and the joint model."""
    train = truth.observed
    fits = {
        "Naive": common.fit(RATINGS, train),
        "IPS": common.fit(RATINGS, pr.reweight(train, truth.propensities)),
        "Joint": common.fit(JOINT, train),
    }
    return [{"method": name, **scores(fit, test)} for name, fit in fits.items()]


def over_seeds(rows, *keys):
    groups = pd.DataFrame(rows).groupby([*keys, "method"], sort=False)
    return groups.mean().join(groups.sem().add_suffix("_se"))


def strength(shape, slopes, seeds):
    rows = []
    for slope in slopes:
        for seed in seeds:
            truth = pr.simulate_selection(*shape, slope=slope, seed=seed)
            rows += [{"slope": slope, **row} for row in corrections(truth, never_observed(truth))]
    return over_seeds(rows, "slope")


def more_data(shape, factors, seeds):
    """The naive fit to ever more users and items, at the same density."""
    rows = []
    for factor in factors:
        for seed in seeds:
            for name, mechanism in (("Uniform", "uniform"), ("By rating", "probit")):
                truth = pr.simulate_selection(*factor * np.array(shape), mechanism, seed=seed)
                found = scores(common.fit(RATINGS, truth.observed), never_observed(truth))
                rows.append({"ratings": len(truth.observed), "method": name, **found})
    return over_seeds(rows, "ratings").rename_axis(["ratings", "selection"])


def overcorrection(shape, seeds):
    """People choose by their preference, so the noise is not selected as the joint model thinks."""
    rows = []
    for seed in seeds:
        truth = pr.simulate_selection(*shape, "preference", noise=0.6, seed=seed)
        anchor = truth.sample(500)
        anchored = pr.fit_anchored(truth.observed, anchor, ratings=RATINGS, progress=False)
        test = never_observed(truth._replace(observed=anchored.data))  # nor in the anchor
        rows += corrections(truth, test)
        rows.append({"method": "Joint, anchored", **scores(anchored, test)})
    return over_seeds(rows)


def coat(seed):
    """5% of the random ratings are the anchor, and every method is scored on the rest."""
    data = pr.datasets.coat()
    anchor, test = pr.split(data.test, test=0.95, seed=seed)
    weighted = pr.reweight(data.train, data.propensities)
    fits = {
        "Naive": common.fit(pr.OrdinalMF(), data.train),
        "IPS": common.fit(pr.OrdinalMF(), weighted),
        "IPS, hierarchical": common.fit(pr.HierarchicalMF(), weighted),
        "Joint, learned slope": common.fit(pr.MNAR(pr.OrdinalMF(), "learn"), data.train),
        "Joint, anchored": pr.fit_anchored(data.train, anchor, progress=False),
    }
    table = pd.DataFrame({name: scores(fit, test) for name, fit in fits.items()}).T
    return table.assign(mse=table["rmse"] ** 2), fits["Joint, anchored"].details


def draw_selection(truth):
    ax = common.panels("People report the ratings they like", size=(5, 3.5))
    edges = np.linspace(0.5, 5.5, 51)
    for name, values in (("All cells", truth.ratings), ("Observed", truth.observed.value)):
        label = f"{name}, mean {values.mean():.2f}"
        ax.hist(values.ravel(), edges, density=True, alpha=0.5, label=label)
    ax.set(xlabel="Rating", ylabel="Density")
    ax.legend(frameon=False, fontsize="small", loc="upper left")
    common.save(ax.figure, "mnar_bias_ratings")


def draw_errors(table, title, xlabel, name):
    error, bias = common.panels(title, "")
    for ax, metric in ((error, "rmse"), (bias, "bias")):
        pr.plots.validation_curve(
            table, table.index.names[0], metric, by=table.index.names[1], ax=ax
        )
        ax.xaxis.set_major_formatter("{x:,g}")
    error.axhline(0.3, **common.GUIDE)
    error.annotate(
        "Noise",
        (0.98, 0.3),
        (0, -11),
        error.get_yaxis_transform(),
        "offset points",
        ha="right",
        size="small",
    )
    error.set(xlabel=xlabel, ylabel="RMSE on never-observed cells", ylim=(0.27, None))
    bias.axhline(0, **common.GUIDE)
    bias.set(xlabel=xlabel, ylabel="Mean of prediction less rating")
    bias.get_legend().remove()
    common.save(error.figure, name)


def draw_overcorrection(table):
    axes = common.panels("When selection follows the preference", "", size=(4.2, 2.3), sharey=True)
    error, bias = (
        pr.plots.comparison(table, m, ax=ax) for m, ax in zip(("rmse", "bias"), axes, strict=True)
    )
    error.set_xlabel("RMSE on never-observed cells")
    bias.set_xlabel("Mean of prediction less rating")
    bias.axvline(0, **common.GUIDE)
    common.save(error.figure, "mnar_bias_overcorrection")


def draw_sensitivity(curve, anchored):
    means, lists = common.panels("What each assumed slope implies", "")
    pr.plots.sensitivity(curve, ax=means)
    pr.plots.sensitivity(curve, "list_overlap", ax=lists)
    lists.set(ylabel="Share of the top 10 that stays", ylim=(0, 1.03))
    if anchored:
        slope, error = anchored["slope"], 1.96 * anchored["slope_se"]
        means.axvspan(slope - error, slope + error, color="0.9", zorder=0, label="Anchor, 95%")
        means.legend(frameon=False, fontsize="small")
    for ax in (means, lists):
        ax.set_xlabel("Assumed slope (probits per unit of rating)")
    common.save(means.figure, "mnar_bias_sensitivity")


def main(argv=None):
    options = common.options(__doc__, argv)
    shape = (240, 200) if options.quick else (400, 300)
    seeds = range(options.seed, options.seed + (1 if options.quick else 3))
    tables = {
        "classic": classic(shape if options.quick else (800, 400), options.seed),
        "strength": strength(shape, [0, 1] if options.quick else [0, 0.5, 1, 1.5], seeds),
        "more data": more_data(shape, [1, 2] if options.quick else [1, 2, 4], seeds),
        "overcorrection": overcorrection(shape, seeds),
    }
    draw_selection(pr.simulate_selection(seed=options.seed))
    slope = "Slope of selection (probits per unit of rating)"
    draw_errors(tables["strength"], "As selection strengthens", slope, "mnar_bias")
    title = "More data does not cure the naive fit"
    draw_errors(tables["more data"], title, "Observed ratings", "mnar_bias_more_data")
    draw_overcorrection(tables["overcorrection"])

    present = not options.quick and Path(os.environ.get("PROBREC_DATA", ""), "coat").is_dir()
    if name := options.data or (present and "coat"):
        train, anchored = pr.datasets.coat().train if name == "coat" else common.load(name), None
        if name == "coat":
            tables["coat"], anchored = coat(options.seed)
        slopes = np.array([0, 0.1, 0.2, 0.3, 0.4, 0.5]) / train.value.std()
        tables["sensitivity"] = pr.sensitivity(train, slopes, seed=options.seed, progress=False)
        draw_sensitivity(tables["sensitivity"], anchored)
    return common.show(tables)


if __name__ == "__main__":
    main()
