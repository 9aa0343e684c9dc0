"""NUTS and ArviZ: what to diagnose in a factor model, and how to choose between two.

Factors can rotate without changing any prediction, so their R-hat is large in a perfectly good
run. Judge predictions, or factors that were turned to agree. Then compare Gaussian with ordinal
noise by leave-one-out cross-validation (LOO) and by the ratings that each model simulates.

Of real data it takes the 100 most active users' ratings of the 80 most rated items.
"""

import warnings

import arviz as az
import common
import numpy as np
import pandas as pd
import xarray as xr

import probrec as pr


def densest(data, n_users, n_items):
    users, items = np.argsort(-data.user_counts), np.argsort(-data.item_counts)
    kept = np.isin(data.user_index, users[:n_users]) & np.isin(data.item_index, items[:n_items])
    return data.take(kept).filter()


def convergence(quantities):
    """R-hat and effective sample size over the elements of each named (chain, draw, ...) array."""
    rows = {}
    for name, draws in quantities.items():
        draws = xr.Dataset({"x": (("chain", "draw", "n"), draws.reshape(*draws.shape[:2], -1))})
        r_hat, ess = az.rhat(draws)["x"].values, az.ess(draws)["x"].values
        rows[name] = np.median(r_hat), r_hat.max(), np.median(ess), ess.min()
    return pd.DataFrame(rows, ["median_r_hat", "worst_r_hat", "median_ess", "worst_ess"]).T


def leave_one_out(posteriors):
    """LOO's expected log probability of the training ratings, in all."""
    with warnings.catch_warnings():  # The table counts the ratings that ArviZ warns about.
        warnings.filterwarnings("ignore", "Estimated shape parameter of Pareto")
        loos = {name: az.loo(each, pointwise=True) for name, each in posteriors.items()}
    table = az.compare(loos).rename(columns={"elpd_loo": "elpd", "p_loo": "p"})  # ArviZ 0.x
    table = table.loc[list(loos), ["elpd", "se", "p"]].astype(float)
    table["pareto_k_over_0.7"] = [np.mean(loo.pareto_k.values > 0.7) for loo in loos.values()]
    return table


def level_shares(posterior, levels, borders):
    """Each level's share of the ratings: observed, and over simulated copies of the data."""
    simulated = np.digitize(posterior.posterior_predictive["value"].values, borders)
    observed = np.digitize(posterior.observed_data["value"].values, borders)
    rows = [
        (np.mean(observed == k), *np.quantile((simulated == k).mean(-1), [0.5, 0.025, 0.975]))
        for k in range(len(levels))
    ]
    index = pd.Index(levels, name="rating")
    return pd.DataFrame(rows, index, ["observed", "simulated", "lower", "upper"])


def draw_chains(raw, aligned, prediction):
    titles = "One item's factors, as drawn", "The same, aligned", "One prediction"
    *planes, trace = common.panels(*titles, size=(3.3, 3.2))
    reach = 1.15 * np.abs(raw).max()
    for chain in range(len(raw)):
        for ax, draws in zip(planes, (raw, aligned), strict=True):
            ax.scatter(*draws[chain].T[:2], s=5, alpha=0.5, linewidths=0)
            ax.set(xlabel="Factor 1", ylabel="Factor 2", xlim=(-reach, reach), ylim=(-reach, reach))
        trace.plot(prediction[chain], linewidth=0.5, alpha=0.7, label=f"Chain {chain + 1}")
    trace.set(xlabel="Draw", ylabel="Expected rating")
    legend = trace.figure.legend(loc="outside right center", frameon=False, fontsize="small")
    for line in legend.get_lines():
        line.set(linewidth=3, alpha=1)
    common.save(trace.figure, "posterior_diagnostics_chains")


def draw_shares(shares):
    ax = common.panels("Observed and simulated ratings", size=(5, 3.5))
    observed = shares.loc["Ordinal", "observed"]
    step = np.diff(observed.index).min()
    ax.bar(observed.index, observed, 0.8 * step, color="0.85", label="Observed")
    for name, shift, marker in (("Gaussian", -0.15, "o"), ("Ordinal", 0.15, "s")):
        rows = shares.loc[name]
        errors = rows[["lower", "upper"]].sub(rows["simulated"], axis=0).abs().T
        style = {"fmt": marker, "markersize": 4, "capsize": 2, "label": f"{name}, 95% interval"}
        ax.errorbar(rows.index + shift * step, rows["simulated"], errors, **style)
    ax.set(xlabel="Rating", ylabel="Share of ratings", xticks=observed.index)
    ax.legend(frameon=False, fontsize="small")
    common.save(ax.figure, "posterior_diagnostics_predictive")


def main(argv=None):
    options = common.options(__doc__, argv)
    shape, draws = ((30, 25), 150) if options.quick else ((100, 80), 500)
    if options.data:
        data = densest(common.load(options.data), *shape)
    else:
        # Raters do not use the stars evenly: these give many a 4, and few a 2.
        density = 0.9 if options.quick else 0.35
        frame = pr.simulate_ratings(*shape, 2, density, levels=None, seed=options.seed).to_frame()
        stars = 1 + np.digitize(frame["value"], [1.9, 2.3, 3.1, 4.4])
        data = pr.Interactions.from_frame(frame.assign(value=stars))
    train, test = pr.split(data, seed=options.seed)

    nuts = pr.NUTS(chains=4, warmup=draws, draws=draws)
    ordinal = common.fit(pr.OrdinalMF(rank=2), train, nuts)
    gaussian = common.fit(pr.GaussianMF(rank=2), train, nuts)
    print(f"Gaussian. {gaussian.diagnostics}\nOrdinal. {ordinal.diagnostics}")
    posteriors = {
        name: fit.to_arviz(log_likelihood=True, posterior_predictive=True, factors=True)
        for name, fit in (("Gaussian", gaussian), ("Ordinal", ordinal))
    }

    identified = posteriors["Gaussian"].posterior
    quantities = {
        "raw item factors": gaussian.params["item_factors"],
        "aligned item factors": identified["item_factors"].values,
        "item biases": identified["item_bias"].values,
        "noise scale": identified["noise_scale"].values,
        "predictions": identified["prediction"].values,
    }
    raw, aligned = quantities["raw item factors"], quantities["aligned item factors"]
    item = np.linalg.norm(aligned.mean((0, 1)), axis=1).argmax()
    draw_chains(raw[:, :, item], aligned[:, :, item], quantities["predictions"][:, :, 0])

    levels = np.array(ordinal.model.levels)
    borders = (levels[1:] + levels[:-1]) / 2
    choice = leave_one_out(posteriors)
    scores = pr.compare({"Gaussian": gaussian, "Ordinal": ordinal}, test, k=None, interval=None)
    choice["test_log_probability"] = scores["log_density"]
    choice["test_rmse"] = scores["rmse"]
    shares = {name: level_shares(each, levels, borders) for name, each in posteriors.items()}
    shares = pd.concat(shares, names=["model"])
    draw_shares(shares)
    return common.show(
        {"convergence": convergence(quantities), "model choice": choice, "predictive check": shares}
    )


if __name__ == "__main__":
    main()
