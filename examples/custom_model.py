"""A model of your own: Student-t noise, which a few wild ratings cannot pull around.

The model is a prior and the distribution of one cell. That is enough for `check_model`, the
general solvers, predictions with intervals, lists, evaluation and saving. The study spoils a
growing share of the training ratings, and tests against ratings that were left alone.
"""

import tempfile
from pathlib import Path

import common
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import probrec as pr


class StudentMF(pr.FactorModel):
    """r_ui ~ StudentT(freedom, mu + b_u + b_i + p_u . q_i, noise_scale), with normal priors."""

    rank: int = 4
    freedom: float = 3.0

    def prior(self, data):
        numpyro.sample("global_mean", dist.Normal(data.center, data.spread))
        numpyro.sample("noise_scale", dist.HalfNormal(data.spread))
        bias = dist.Normal(0, numpyro.sample("bias_scale", dist.HalfNormal(data.spread)))
        factor = dist.Normal(0, numpyro.sample("prior_scale", dist.HalfNormal(data.spread**0.5)))
        for side, rows in (("user", data.n_users), ("item", data.n_items)):
            numpyro.sample(f"{side}_bias", bias.expand([rows]).to_event())
            numpyro.sample(f"{side}_factors", factor.expand([rows, self.rank]).to_event())

    def cell(self, params, user, item):
        return dist.StudentT(self.freedom, self.affinity(params, user, item), params["noise_scale"])


def spoil(data, share, seed):
    """Add an error of several standard deviations to a share of the values."""
    frame, random = data.to_frame(), np.random.default_rng(seed)
    wild = random.random(len(frame)) < share
    frame["value"] += wild * random.normal(0, 4 * frame["value"].std(), len(frame))
    return pr.Interactions.from_frame(frame, users=data.users, items=data.items)


def draw(errors, coverage, share):
    left, right = common.panels("Error on clean ratings", f"Intervals, with {share:.0%} spoiled")
    pr.plots.validation_curve(errors.reset_index(), "spoiled", "rmse", by="model", ax=left)
    left.set_xlabel("Share of training ratings spoiled")
    pr.plots.calibration(coverage, ax=right)
    common.save(left.figure, "custom_model")


def main(argv=None):
    options = common.options(__doc__, argv)
    shape, shares = ((80, 60), [0.1]) if options.quick else ((300, 200), [0, 0.02, 0.05, 0.1])
    if options.data:
        data = common.load(options.data)
    else:
        data = pr.simulate_ratings(*shape, 4, density=50 / shape[0], levels=None, seed=options.seed)
    train, test = pr.split(data, seed=options.seed)

    print("check_model passed:", ", ".join(pr.check_model(StudentMF())))
    models = {"Gaussian": pr.GaussianMF(rank=4), "Student-t": StudentMF(rank=4)}
    solver, errors = pr.SVI(steps=300 if options.quick else None), {}
    for share in shares:
        spoiled = spoil(train, share, options.seed)
        fits = {name: common.fit(model, spoiled, solver) for name, model in models.items()}
        errors[share] = pr.compare(fits, test, k=None, interval=None)
    errors = pd.concat(errors, names=["spoiled", "model"])
    errors = errors[["rmse", "rmse_se", "rmse_diff", "rmse_diff_se", "log_density"]]
    coverage = {
        name: pr.checks.calibration(fit, test, [0.3, 0.6, 0.9]) for name, fit in fits.items()
    }

    # A saved fit holds no code, so loading it needs the class.
    with tempfile.TemporaryDirectory() as folder:
        fits["Student-t"].save(Path(folder, "student.npz"))
        loaded = pr.load(Path(folder, "student.npz"), StudentMF)

    draw(errors, coverage, shares[-1])
    return common.show(
        {
            "errors": errors,
            "intervals": pd.concat(coverage, names=["model"]),
            "a list from the saved fit": loaded.recommend(data.users[:1], k=5).set_index("rank"),
        }
    )


if __name__ == "__main__":
    main()
