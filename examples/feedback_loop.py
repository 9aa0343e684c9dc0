"""What happens when a recommender is refitted on the data that it caused?

It starts from ratings of random items. In each round it shows everyone a list, they rate all of it,
and it is refitted on the latest ratings. The lists are then the only selection. A simulation knows
every cell, so it can score the model on all of them, and check off-policy estimates. The study
takes no --data.
"""

import warnings

import common
import numpy as np
import pandas as pd

import probrec as pr

MEAN, BIASES, NOISE = 3, 0.4, 0.5
MODEL = pr.GaussianMF(rank=3, prior_scale=0.59, bias_scale=BIASES, noise_scale=NOISE)
"""The simulation's own model and scales, so that any bias comes from the loop."""

K, ANCHOR, VISITS = 5, 300, 10
WINDOW = 4
"""The rounds that a fit sees. Every fit then has as many entries, and reuses the compiled code."""

RANDOM, GREEDY, THOMPSON, ANCHORED = "Random", "Greedy", "Thompson", "Greedy, with an anchor"
COLORS = {RANDOM: "0.55", GREEDY: "C3", THOMPSON: "C0", ANCHORED: "C2"}
NOTE = {"ha": "right", "va": "top", "size": "small", "color": "0.35"}
MEASURES = {
    "items": ("What is seen", "Effective number of items"),
    "earned": ("What is earned", "Mean true rating of the lists"),
    "bias": ("The model's bias", "Mean error on all cells"),
    "rmse": ("The model's error", "RMSE on all cells"),
}


def entries(frame, truth, **options):
    users, items = map(range, truth.preferences.shape)
    return pr.Interactions.from_frame(frame, users=users, items=items, kind="ratings", **options)


def true_rating(cells, truth):
    return truth.preferences[cells["user"], cells["item"]].astype(float)


def rated(cells, truth, random):
    rating = true_rating(cells, truth) + random.normal(0, NOISE, len(cells))
    return cells[["user", "item"]].assign(rating=rating)


def at_random(truth, random, k, shown=None):
    """For each user, k items that they have not been shown."""
    order = random.random(truth.preferences.shape)
    if shown is not None:
        order[shown["user"], shown["item"]] = np.inf
    items = order.argsort(1)[:, :k]
    return pd.DataFrame({"user": np.arange(len(items)).repeat(k), "item": items.ravel()})


def fit_to(ratings, truth, options):
    """A run of fixed length, so that the draws keep their shape. The tables say if it converged."""
    solver = pr.Gibbs(chains=1, warmup=30, draws=40) if options.quick else pr.Gibbs(draws=150)
    with warnings.catch_warnings(action="ignore", category=pr.ConvergenceWarning):
        return common.fit(MODEL, entries(ratings, truth), solver, seed=options.seed)


def errors(fit, truth):
    """Of the predictions for a fixed sample of all the cells."""
    cells = truth.sample(10_000).to_frame()
    error = fit.predict(cells)["mean"] - true_rating(cells, truth)
    return {"bias": error.mean(), "rmse": np.sqrt(np.mean(error**2))}


def loop(name, truth, rounds, options):
    """One recommender's measures in each round, its last fit, and all the ratings that it got."""
    random, rows = np.random.default_rng([options.seed, 1]), {}
    shown = rated(at_random(truth, random, WINDOW * K), truth, random)
    window, anchor = len(shown), truth.sample(ANCHOR, seed=1)
    for number in range(1, rounds + 1):
        fit = fit_to(shown.tail(window), truth, options)
        row = rows[number] = {"converged": float(fit.diagnostics.converged)}
        if name == ANCHORED:
            fit = pr.fit_anchored(fit, anchor, seed=options.seed)
        if name == RANDOM:
            lists = at_random(truth, random, K, shown)
        else:
            by = "thompson" if name == THOMPSON else "mean"
            lists = fit.recommend(k=K, by=by, exclude=shown, seed=number)
        shares = lists["item"].value_counts(normalize=True)
        earned = true_rating(lists, truth).mean()
        row |= {"items": 1 / (shares**2).sum(), "earned": earned, **errors(fit, truth)}
        shown = pd.concat([shown, rated(lists, truth, random)], ignore_index=True)
    return pd.DataFrame(rows).T, fit, shown


def off_policy(fits, truth, seed):
    """The last Thompson fit serves some visits, and its log judges each recommender's last fit.

    The whole catalogue is open again. The reward is the rating less the population's mean.
    """
    random, logging = np.random.default_rng([seed, 2]), fits[THOMPSON]
    visits = [logging.recommend(k=K, by="thompson", seen=True, seed=n) for n in range(VISITS)]
    chances = logging.top_k_probabilities(k=K, seen=True)
    shown = rated(pd.concat(visits), truth, random).merge(chances)
    shown["rating"] -= MEAN
    log, rows = entries(shown, truth, context=["probability"]), {}
    for name, fit in fits.items():
        if name == RANDOM:
            policy = at_random(truth, random, log.n_items).assign(probability=K / log.n_items)
        elif name == THOMPSON:
            policy = chances
        else:
            policy = fit.recommend(k=K, seen=True).assign(probability=1.0)
        true = np.average(true_rating(policy, truth) - MEAN, weights=policy["probability"])
        rows[name] = pr.evaluate_policy(policy, log, "probability", k=K).assign(true=true)
    return pd.concat(rows, names=["policy"])


def draw(history, estimates):
    titles = [title for title, _ in MEASURES.values()]
    titles.insert(2, "Estimates from the Thompson log")
    axes = common.panels(*titles, "", size=(4, 3.1), rows=2)
    for (measure, (_, label)), ax in zip(MEASURES.items(), axes[:, :2].flat, strict=True):
        for name, color in COLORS.items():
            ax.plot(history.loc[name, measure], color=color, label=name)
        ax.set(xlabel="Round", ylabel=label)
        ax.axvline(WINDOW + 0.5, **common.GUIDE | {"linestyle": ":"})
    axes[0, 0].set_ylim(bottom=0)
    axes[1, 0].text(
        WINDOW + 0.3,
        0.95,
        "The last random\nratings leave",
        **NOTE,
        transform=axes[1, 0].get_xaxis_transform(),
    )
    axes[1, 0].axhline(0, **common.GUIDE)

    ax, places = axes[0, 2], np.arange(len(COLORS))
    marks = {"ips": ("IPS", "s"), "snips": ("SNIPS", "^"), "doubly_robust": ("Doubly robust", "o")}
    for shift, (estimator, (label, marker)) in enumerate(marks.items(), -1):
        own = estimates.xs(estimator, level="estimator")
        style = {"fmt": marker, "color": "k", "markersize": 4, "linewidth": 1}
        ax.errorbar(own["value"], places + shift / 4, xerr=1.645 * own["se"], label=label, **style)
    ax.vlines(own["true"], places - 0.42, places + 0.42, "C1", label="True value", zorder=1)
    ax.set(xlabel="Mean rating above 3, with 90% intervals")
    ax.set_yticks(places, [name.replace(", ", ",\n") for name in COLORS])
    ax.invert_yaxis()

    axes[1, 2].axis("off")
    handles = axes[0, 0].get_legend_handles_labels()[0] + ax.get_legend_handles_labels()[0]
    axes[1, 2].legend(handles=handles, loc="center left", frameon=False)
    common.save(ax.figure, "feedback_loop")


def main(argv=None):
    options = common.options(__doc__, argv)
    if options.data:
        raise SystemExit("This study needs every user's true ratings. Leave --data out.")
    shape, rounds = ((80, 160), 5) if options.quick else ((300, 600), 10)
    truth = pr.simulate_selection(*shape, rank=3, noise=NOISE, biases=BIASES, seed=options.seed)
    runs = {name: loop(name, truth, rounds, options) for name in COLORS}
    history = pd.concat({name: run[0] for name, run in runs.items()}, names=["lists", "round"])
    estimates = off_policy({name: run[1] for name, run in runs.items()}, truth, options.seed)
    draw(history, estimates)
    whole = {
        name: errors(fit_to(runs[name][2], truth, options), truth) for name in (GREEDY, THOMPSON)
    }
    later = history[history.index.get_level_values("round") > WINDOW]
    return common.show(
        {
            "all rounds": history.groupby("lists", sort=False).mean(),
            "once the random ratings have left the window": later.groupby(
                "lists", sort=False
            ).mean(),
            "one fit to all the ratings": pd.DataFrame(whole).T,
            "off-policy estimates": estimates,
        }
    )


if __name__ == "__main__":
    main()
