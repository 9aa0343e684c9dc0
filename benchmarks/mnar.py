"""Ratings missing not at random: accuracy, coverage, time and memory, with default settings.

Each part runs in a fresh process, so its time includes compiling and its peak memory is its own.
"""

import itertools
import time

import common
import numpy as np
import pandas as pd
from scipy import special
from tqdm import tqdm

import probrec as pr


def mse(result, test):
    return np.mean((result.predict(test)["mean"].to_numpy() - test.value) ** 2)


def classic():
    """800 x 400, 15% observed, of which a fifth is held out; RMSE on never-observed cells."""
    rows = []
    for mechanism in ("probit", "preference", "uniform"):
        truth = pr.simulate_selection(mechanism=mechanism)
        train, anchor = pr.split(truth.observed)[0], truth.sample(300)
        fits = {
            "MF, uncorrected": common.fit(pr.MF(), train, pr.Gibbs(draws=200)),
            "MNAR, slope learned": common.fit(pr.MNAR(pr.GaussianMF(rank=5), "learn"), train),
            "fit_anchored, 300": pr.fit_anchored(train, anchor, progress=False),
        }
        unseen = truth._replace(observed=truth.observed.extend(anchor)).unobserved()
        unseen = unseen.take(np.random.default_rng(0).choice(len(unseen), 50_000, replace=False))
        rows.append({"selection": mechanism} | {n: mse(f, unseen) ** 0.5 for n, f in fits.items()})
    return rows


def debiasing_scores(result, test):
    """Each user's randomly shown items are the candidates, and 4 or more is relevant."""
    lists = {"metrics": ["user_auc", "ndcg@5"], "candidates": test, "seen": True}
    scores = pr.evaluate(result, test, threshold=4, **lists)
    return {"MSE": mse(result, test), "AUC": scores["user_auc"], "nDCG@5": scores["ndcg@5"]}


def shifted_mse(result, anchor, test):
    """The MSE once the anchor's mean residual is added to each prediction, within the scale."""
    shift = np.mean(anchor.value - result.predict(anchor)["mean"].to_numpy())
    shifted = np.clip(result.predict(test)["mean"].to_numpy() + shift, *result.data.rating_range)
    return np.mean((shifted - test.value) ** 2)


def coat(splits=20):
    """Scores on 95% of the random ratings, with the other 5% as the anchor; over 20 such splits."""
    data, rows = pr.datasets.coat(), []
    uncorrected, textbook = (common.fit(model, data.train) for model in (pr.MF(), pr.GaussianMF()))
    for seed in tqdm(range(splits), "Splits"):
        anchor, test = pr.split(data.test, test=0.95, seed=seed)
        chances = pr.estimate_propensities(data.train, anchor=anchor)
        weighted, plain = pr.reweight(data.train, chances), debiasing_scores(uncorrected, test)
        shifted = plain | {"MSE": shifted_mse(uncorrected, anchor, test)}  # It keeps the ranking.
        rows += [
            {"method": "MF, uncorrected", **plain},
            {"method": "MF + mean residual", **shifted},
        ]
        fits = {
            # Not from `uncorrected`: the default call fits with its own seed and adds the anchor.
            "fit_anchored": pr.fit_anchored(data.train, anchor, seed=seed, progress=False),
            "HierarchicalMF, reweight": common.fit(pr.HierarchicalMF(), weighted),
            "GaussianMF, uncorrected": textbook,
            "GaussianMF, reweight": common.fit(pr.GaussianMF(), weighted),
            "fit_doubly_robust": pr.fit_doubly_robust(data.train, chances, progress=False),
        }
        rows += [{"method": name, **debiasing_scores(fit, test)} for name, fit in fits.items()]
    groups = pd.DataFrame(rows).groupby("method", sort=False)
    return groups.mean().join(groups["MSE"].std().rename("its sd")).reset_index()


def weights():
    """Coat with no anchor: MSE on all the random ratings, by the source of the propensities."""
    data, rows = pr.datasets.coat(), []
    sources = {"shipped": data.propensities}
    sources["choice"] = pr.estimate_propensities(data.train, "choice")
    for model in (pr.GaussianMF(), pr.HierarchicalMF()):
        sets = {"none": data.train} | {n: pr.reweight(data.train, p) for n, p in sources.items()}
        errors = {name: mse(common.fit(model, train), data.test) for name, train in sets.items()}
        rows.append({"method": type(model).__name__, **errors})
    robust = {n: pr.fit_doubly_robust(data.train, p, progress=False) for n, p in sources.items()}
    return [
        *rows,
        {"method": "fit_doubly_robust"} | {n: mse(f, data.test) for n, f in robust.items()},
    ]


def propensities():
    """MSE on unrated cells of 200 x 150 with 12% rated, by the source of the propensities."""
    kinds = {
        "noisy stars": {"slope": 0.5, "noise": 0.8, "biases": 0.5, "stars": True},
        "clear tastes": {"slope": 1.0, "noise": 0.4, "biases": 0.2, "rank": 2},
    }
    cases = list(itertools.product(kinds, ("probit", "preference", "extremes")))
    rows = []
    for seed, (kind, mechanism) in enumerate(tqdm(cases, "Simulations"), 10):
        options = {"density": 0.12, "exposure": 0.3, "seed": seed, **kinds[kind]}
        truth = pr.simulate_selection(200, 150, mechanism, **options)
        train, anchor = truth.observed, truth.sample(300, seed)
        fits = {"MF": common.fit(pr.MF(), train, pr.Gibbs(draws=200))}
        fits["MF, anchored"] = pr.fit_anchored(fits["MF"], anchor)
        fits["GaussianMF"] = common.fit(pr.GaussianMF(), train)
        sources = {
            "true": truth.propensities,
            "anchor": pr.estimate_propensities(train, anchor=anchor),
            "logistic": pr.estimate_propensities(train),
        }
        for name, chances in sources.items():
            fits[f"reweight, {name}"] = common.fit(pr.GaussianMF(), pr.reweight(train, chances))
            fits[f"DR, {name}"] = pr.fit_doubly_robust(train, chances, progress=False)
        unseen = truth._replace(observed=train.extend(anchor)).unobserved()
        errors = {name: mse(fit, unseen) for name, fit in fits.items()}
        rows.append({"ratings": kind, "selection": mechanism, **errors})
    return rows


def coverage(populations=4, anchors=12):
    """How often the 90% interval covers the population mean; 150 x 80 with a quarter observed."""
    rows = []
    for stars, size in ((False, 100), (True, 400)):
        for number, mechanism in enumerate(("probit", "preference", "extremes") * populations):
            options = {"noise": 0.6, "biases": 0.4, "exposure": 0.3, "stars": stars, "seed": number}
            truth = pr.simulate_selection(150, 80, mechanism, 0.6, density=0.25, **options)
            base = common.fit(pr.MF(), truth.observed, pr.Gibbs(draws=50, thin=2))
            for seed in range(number * anchors, (number + 1) * anchors):
                result = pr.fit_anchored(base, truth.sample(size, seed), seed=seed)
                low, high = np.quantile(result.params["population_mean"], [0.05, 0.95])
                covered = low <= truth.ratings.mean() <= high
                rows.append({"stars": stars, "anchor": size, "covered": covered})
    return (
        pd.DataFrame(rows)
        .groupby(["stars", "anchor"])["covered"]
        .agg(["mean", "size"])
        .reset_index()
    )


def robust(repeats=100):
    """Estimates of a fit's MSE on all cells, less the truth, from many self-selected tests."""
    random = np.random.default_rng(0)
    means = 3 + random.normal(0, 0.6, (120, 1)) + random.normal(0, 0.6, 80)
    chances = special.expit(0.9 * means - 4.2)

    def observed():
        ratings = random.normal(means, 0.5)
        return pr.Interactions.from_matrix(
            np.where(random.random(means.shape) < chances, ratings, np.nan)
        )

    def imputation(means):
        return common.fit(
            pr.Biases(noise_scale=0.5, bias_scale=10), pr.Interactions.from_matrix(means)
        )

    result, tests = common.fit(pr.GlobalMean(), observed()), [observed() for _ in range(repeats)]
    truth, rows = np.mean((result.params["global_mean"] - means) ** 2) + 0.25, []
    for propensities, given in (("right", chances), ("wrong", np.full_like(chances, 0.2))):
        for imputed, fit in (("right", imputation(means)), ("wrong", imputation(6 - means))):
            options = {"metrics": ["ips_rmse", "dr_rmse"], "propensities": given, "imputation": fit}
            scores = pd.DataFrame([pr.evaluate(result, test, **options) for test in tests])
            misses = scores[options["metrics"]].set_axis(["IPS", "DR"], axis=1) ** 2 - truth
            found = {**misses.mean(), **misses.sem().add_suffix(" se")}
            rows.append({"propensities": propensities, "imputation": imputed, **found})
    return rows


def timing():
    """`fit_anchored` on 300,000 stars of 15,000 x 1,000 with an anchor of 2,700."""
    truth = pr.simulate_selection(
        15_000, 1000, slope=0.4, density=0.02, noise=0.8, biases=0.5, exposure=0.3, stars=True
    )
    anchor, test = pr.split(truth.sample(54_000), test=0.95)
    cpu = time.process_time()
    seconds, result = common.timed(lambda: pr.fit_anchored(truth.observed, anchor, progress=False))
    return [
        {"seconds": seconds, "CPU seconds": time.process_time() - cpu, "MSE": mse(result, test)}
    ]


def memory():
    """`MNAR(OrdinalMF())` on a million ratings of 50,000 x 20,000, then predictions."""
    data = pr.simulate_ratings(50_000, 20_000, density=0.001)
    seconds, result = common.timed(lambda: common.fit(pr.MNAR(pr.OrdinalMF(), slope=0.2), data))
    result.predict(data.take(np.arange(10_000)))
    return [{"seconds": seconds, "peak MB of the whole process": common.peak_megabytes()}]


PARTS = {part.__name__: part for part in (classic, coat, weights, propensities, coverage, robust)}
PARTS |= {"time": timing, "memory": memory}

if __name__ == "__main__":
    for name in common.parser_of(__doc__, PARTS).parse_args().parts:
        print(f"\n{PARTS[name].__doc__}", end="")
        common.show(common.in_new_process(PARTS[name]))
