"""What does each assumption of textbook matrix factorization cost?

The study starts from probabilistic matrix factorization and relaxes one assumption at a time. Every
model is fitted by Gibbs and scored on a fifth of each user's ratings. A random fifth asks it to
fill in the past, and the latest fifth to predict what comes next.
"""

import common
import numpy as np
import pandas as pd

import probrec as pr

SPLITS = {"random": "user", "temporal": "latest"}
SCORES = ["log_density", "log_density_diff", "log_density_diff_se", "rmse", "rmse_diff"]
SCORES += ["rmse_diff_se", "interval_coverage", "interval_width"]


def ladder(rank):
    """By name, models that each differ from the one before in one part."""
    model = pr.MF(rank, pr.likelihoods.Gaussian(), pr.priors.Normal(), terms=[])
    changes = {
        "PMF": {},
        "+ ordinal": {"likelihood": pr.likelihoods.Ordinal()},
        "+ uneven noise": {"likelihood": pr.likelihoods.Ordinal(uneven=True)},
        "+ learned populations": {"factor_prior": pr.priors.Hierarchical()},
        "+ drift": {"terms": [pr.terms.Drift()]},
    }
    return {name: (model := model.replace(**change)) for name, change in changes.items()}


def simulate(n_users, n_films, seed, each=30, session=6):
    """Stars with times, which break each of the assumptions.

    The stars are unevenly spaced. Some users are noisier than others. People watch what they tend
    to like. They rate a few films at a session, in a mood that has passed by the next.
    """
    random = np.random.default_rng(seed)
    liking = 0.55 * random.normal(size=(n_users, 3)) @ random.normal(size=(3, n_films))
    watched = np.argsort(-2 * liking - random.gumbel(size=liking.shape))[:, :each]
    user, film = np.arange(n_users)[:, None], random.permuted(watched, axis=1)
    visit, place = np.divmod(np.arange(each), session)
    day = random.exponential(30, (n_users, visit.max() + 1)).cumsum(1)[:, visit]
    mood = random.normal(0, 0.5, (n_users, visit.max() + 1))[:, visit]
    bias = random.normal(0, 0.4, user.shape) + random.normal(0, 0.5, n_films)[film]
    noise = 0.6 * random.lognormal(0, 0.6, user.shape)
    felt = random.normal(liking[user, film] + bias + mood, noise)
    stars = 1 + np.searchsorted(np.quantile(felt, [0.12, 0.17, 0.35, 0.8]), felt)
    columns = np.broadcast_arrays(user, film, stars, 86_400 * day + 60 * place)
    table = dict(zip(["user", "item", "rating", "time"], map(np.ravel, columns), strict=True))
    return pr.Interactions.from_frame(pd.DataFrame(table))


def draw(table):
    titles = "Log probability (higher is better)", "RMSE (lower is better)", "90% intervals"
    axes = common.panels(*titles, size=(3.9, 3), sharey=True)
    for shift, split in zip((-0.12, 0.12), SPLITS, strict=True):
        rows = table.loc[split]
        places = np.arange(len(rows)) + shift
        for ax, name in zip(
            axes, ["log_density_diff", "rmse_diff", "interval_coverage"], strict=True
        ):
            error = 1.96 * rows.get(f"{name}_se", 0)
            ax.errorbar(rows[name], places, xerr=error, fmt="o", markersize=5, label=split)
    labels = "Change from PMF", "Change from PMF", "Share of test ratings inside"
    for ax, label, guide in zip(axes, labels, (0, 0, 0.9), strict=True):
        ax.set_xlabel(label)
        ax.axvline(guide, **common.GUIDE)
        ax.locator_params(axis="x", nbins=5)
    axes[0].set_yticks(range(len(rows)), rows.index)
    axes[0].invert_yaxis()
    axes[2].legend(title="Split", frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    common.save(axes[0].figure, "assumptions")


def main(argv=None):
    options = common.options(__doc__, argv)
    shape = (150, 80) if options.quick else (500, 250)
    data = common.load(options.data) if options.data else simulate(*shape, options.seed)
    solver = common.sampler(options) or pr.Gibbs()
    models, tables = ladder(rank=16 if options.data else 3), {}
    for name, by in SPLITS.items():
        train, test = pr.split(data, by=by, seed=options.seed)
        fits = {
            n: common.fit(model, train, solver, seed=options.seed) for n, model in models.items()
        }
        tables[name] = pr.compare(fits, test, k=None)[SCORES]
    table = pd.concat(tables, names=["split", "model"])
    draw(table)
    return common.show({"held-out scores": table})


if __name__ == "__main__":
    main()
