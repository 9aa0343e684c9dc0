"""What goes wrong when people rate what they like, and how far does a small anchor mend it?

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

TEXTBOOK = pr.GaussianMF(rank=5)
NOISE, ANCHOR = 0.6, 300
QUICK_IMPUTATION = pr.GaussianMF(5, NOISE, 0.4, 0.2)  # Given scales spare each fold a search.
MECHANISMS = {
    "No selection": "uniform",
    "By the rating": "probit",
    "By expectation": "preference",
    "Both extremes": "extremes",
}
TITLES = {
    "No selection": "People rate at random",
    "By the rating": "People rate what they liked",
    "By expectation": "People rate what they expected to like",
    "Both extremes": "People rate what they loved or hated",
}


def scores(fit, test):
    errors = fit.predict(test)["mean"] - test.value
    return {"rmse": np.sqrt(np.mean(errors**2)), "bias": errors.mean()}


def never_observed(truth):
    cells = truth.unobserved()
    return cells.take(np.random.default_rng(0).permutation(len(cells))[:20_000])


def hidden_error(shape, factors, seed):
    """Held-out ratings are self-selected too, so they hide the error. More of them do not help."""
    rows = {}
    for name in ("No selection", "By the rating"):
        for factor in factors:
            truth = pr.simulate_selection(*factor * np.array(shape), MECHANISMS[name], seed=seed)
            train, test = pr.split(truth.observed, seed=seed)
            fit = common.fit(TEXTBOOK, train)
            rows[name, len(train)] = {
                "true_mean": truth.ratings.mean(),
                "observed_mean": truth.observed.value.mean(),
                "held_out_rmse": scores(fit, test)["rmse"],
                **scores(fit, never_observed(truth)),
            }
    return pd.DataFrame(rows).T.rename_axis(["selection", "ratings"])


def uncorrected_fit(data, options):
    """The default model or, for --quick, one of a fixed rank in a short run."""
    model = pr.MF(rank=4 if options.quick else None)
    return common.fit(model, data, common.sampler(options), seed=options.seed)


def corrections(shape, options):
    """The best uncorrected model, the same with an anchor, and two routes that need none.

    Returns their scores, and the anchored fit under each kind of selection.
    """
    seed, solver = options.seed, pr.SVI(steps=100, draws=20) if options.quick else None
    imputation = QUICK_IMPUTATION if options.quick else TEXTBOOK
    rows, anchored = {}, {}
    for name, mechanism in MECHANISMS.items():
        truth = pr.simulate_selection(*shape, mechanism, noise=NOISE, seed=seed)
        train, anchor = truth.observed, truth.sample(ANCHOR, seed)
        uncorrected = uncorrected_fit(train, options)
        anchored[name] = pr.fit_anchored(uncorrected, anchor)
        fits = {
            "Uncorrected": uncorrected,
            "Anchored": anchored[name],
            "Doubly robust, true propensities": pr.fit_doubly_robust(
                train, truth.propensities, imputation=imputation, progress=False
            ),
            "MNAR, learned slope": common.fit(pr.MNAR(TEXTBOOK, "learn"), train, solver),
        }
        test = never_observed(truth._replace(observed=train.extend(anchor)))
        rows |= {(name, method): scores(fit, test) for method, fit in fits.items()}
    return pd.DataFrame(rows).T.rename_axis(["selection", "method"]), anchored


def coat(data, uncorrected, seed):
    """5% of the random ratings are the anchor. Each user's others are the candidates for a list."""
    anchor, test = pr.split(data.test, test=0.95, seed=seed)
    chances = pr.estimate_propensities(data.train, anchor=anchor)
    fits = {
        "Uncorrected": uncorrected,
        "Anchored": pr.fit_anchored(uncorrected, anchor),
        "IPS": common.fit(pr.HierarchicalMF(), pr.reweight(data.train, chances)),
        "Doubly robust": pr.fit_doubly_robust(data.train, chances, progress=False),
    }
    metrics = ["rmse", "user_auc", "ndcg@5"]
    table = pr.compare(fits, test, metrics=metrics, candidates=test, seen=True, threshold=4)
    table = pd.DataFrame(table[[*metrics, "rmse_diff_se"]]).assign(mse=table["rmse"] ** 2)
    return table, fits["Anchored"].params["population_mean"]


def tipping_points(fit):
    """How much selection would swap the item with the highest bias and each of the next?"""
    best, *others = fit.data.items[np.argsort(-fit.factors()["bias"].to_numpy())[:4]]
    return pd.DataFrame({item: pr.tipping_point(fit, items=[best, item]) for item in others}).T


def draw_selection(truth):
    ax = common.panels("People report the ratings they like", size=(5, 3.5))
    edges = np.linspace(0.5, 5.5, 51)
    for name, values in (("All cells", truth.ratings), ("Observed", truth.observed.value)):
        label = f"{name}, mean {values.mean():.2f}"
        ax.hist(values.ravel(), edges, density=True, alpha=0.5, label=label)
    ax.set(xlabel="Rating", ylabel="Density")
    ax.legend(frameon=False, fontsize="small", loc="upper left")
    common.save(ax.figure, "mnar_bias_ratings")


def draw_corrections(table):
    axes = common.panels(*TITLES.values(), size=(4.4, 2), rows=2, sharex=True, sharey=True)
    for name, ax in zip(TITLES, axes.flat, strict=True):
        pr.plots.comparison(table.loc[name], "rmse", ax=ax)
        guide = ax.axvline(NOISE, label="Standard deviation of the noise", **common.GUIDE)
        ax.set_xlabel("")
    for ax in axes[-1]:
        ax.set_xlabel("RMSE on unrated cells (lower is better)")
    ax.figure.legend(handles=[guide], loc="lower left", frameon=False, fontsize="small")
    common.save(ax.figure, "mnar_bias")


def draw_plan(plan):
    axes = common.panels("What a larger anchor buys", "")
    labels = {"rmse": "RMSE on random cells", "interval_width": "Width of the mean's 90% interval"}
    for (metric, label), ax in zip(labels.items(), axes, strict=True):
        ax.semilogx(plan["size"], plan[metric], marker="o")
        ax.set(xlabel="Ratings in the anchor", ylabel=label)
    common.save(axes[0].figure, "mnar_bias_plan")


def draw_sensitivity(curve, anchored_means):
    means, lists = common.panels("What each assumed slope implies", "")
    pr.plots.sensitivity(curve, ax=means)
    pr.plots.sensitivity(curve, "list_overlap", ax=lists)
    lists.set(ylabel="Share of the top 10 that stays", ylim=(0, 1.03))
    if anchored_means is not None:
        band = np.quantile(anchored_means, [0.05, 0.95])
        means.axhspan(*band, color="0.9", zorder=0, label="The anchor's 90% interval")
        means.legend(frameon=False, fontsize="small")
    for ax in (means, lists):
        ax.set_xlabel("Assumed slope (probits per unit of rating)")
    common.save(means.figure, "mnar_bias_sensitivity")


def main(argv=None):
    options = common.options(__doc__, argv)
    seed, quick = options.seed, options.quick
    shape, sizes = ((160, 120), [30, 300]) if quick else ((400, 300), [30, 100, 300, 1000, 3000])
    truth = pr.simulate_selection(*shape, noise=NOISE, seed=seed)
    corrected, anchored = corrections(shape, options)
    # From the truth itself, a plan fits the default model, which is too slow for --quick.
    source, repeats = (anchored["By the rating"], 2) if quick else (truth, 8)
    tables = {
        "hidden error": hidden_error(shape, [1] if quick else [1, 2, 4], seed),
        "corrections": corrected,
        "plan": pr.plan_anchor(source, sizes, repeats=repeats, seed=seed, progress=False),
    }
    draw_selection(truth)
    draw_corrections(tables["corrections"])
    draw_plan(tables["plan"])

    present = not quick and Path(os.environ.get("PROBREC_DATA", ""), "coat").is_dir()
    if name := options.data or (present and "coat"):
        data, anchored_means = pr.datasets.coat() if name == "coat" else None, None
        fit = uncorrected_fit(data.train if data else common.load(name), options)
        if data:
            tables["coat"], anchored_means = coat(data, fit, seed)
        slopes = np.array([0, 0.1, 0.2, 0.3, 0.4, 0.5]) / fit.data.value.std()
        tables["sensitivity"] = pr.sensitivity(fit, slopes)
        tables["tipping points"] = tipping_points(fit)
        draw_sensitivity(tables["sensitivity"], anchored_means)
    return common.show(tables)


if __name__ == "__main__":
    main()
