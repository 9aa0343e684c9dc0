"""Check probrec on an accelerator, and time it there.

    make device-check                 # or: PYTHONPATH=. python benchmarks/device_check.py
    make device-check ARGS=--small    # times 20,000 entries only, which suits a CPU

First each solver fits simulated data on the CPU and on JAX's default device, and the results are
compared. Then sweeps and lists are timed on that device. The exit status is 1 if anything failed.
It needs only JAX, NumPyro, optax, SciPy, pandas and tqdm.
"""

import argparse
import functools
import sys
import time
import traceback
from typing import NamedTuple
from unittest import mock

import common
import jax
import numpy as np

import probrec as pr
from probrec.ops import backend
from probrec.solvers.loop import Loop

SHAPES = {
    "20K": (500, 300, 20_000),
    "1M": (6040, 3706, 1_000_000),
    "20M": (138_000, 26_700, 20_000_000),
}
"""Users, items and entries. The last two are those of the MovieLens sets of these sizes."""

RANK, SWEEPS, LISTED_USERS = 64, 8, 16_384

ROUNDING, MONTE_CARLO = 0.02, 0.1
"""Limits on a difference, as a share of the results' standard deviation. Both devices draw the same
random numbers, so most runs differ by rounding alone. NUTS and slice sampling amplify that until
the runs are as far apart as those of two seeds, which is up to 0.05."""


class Case(NamedTuple):
    """A short fit to make on both devices."""

    model: object
    solver: object
    on_counts: bool = False
    limit: float = ROUNDING


GAUSSIAN = pr.GaussianMF(2, noise_scale=0.6, prior_scale=0.5, bias_scale=0.4)
CASES = {
    "ALS": Case(pr.ImplicitMF(8, 1.0, 0.3), pr.ALS(10, tolerance=0), on_counts=True),
    "ALS-exact": Case(GAUSSIAN, pr.ALS(10, tolerance=0, method="exact")),
    "Gibbs": Case(GAUSSIAN, pr.Gibbs(2, 20, 20)),
    "Gibbs-MF": Case(pr.MF(2), pr.Gibbs(2, 100, 200), limit=MONTE_CARLO),
    "MAP": Case(GAUSSIAN, pr.MAP(steps=300)),
    "SGD": Case(GAUSSIAN, pr.SGD()),
    "SVI": Case(GAUSSIAN, pr.SVI(steps=200, draws=40)),
    "NUTS": Case(GAUSSIAN, pr.NUTS(1, 100, 200, max_depth=5), limit=MONTE_CARLO),
    "Multiplicative": Case(pr.PoissonNMF(4, shape=1.3), pr.Multiplicative(20, 0), on_counts=True),
    "HALS": Case(pr.GaussianNMF(2, prior_scale=0.5), pr.HALS(20, 0)),
    "EASE": Case(pr.EASE(penalty=20.0), pr.Direct(), on_counts=True),
    "Choice": Case(pr.Choice(rank=8), pr.Laplace(), on_counts=True),
}


def results(case):
    """Predictions of held-out cells, and the scores in every user's list.

    The listed items are not compared, since rounding may swap two that nearly tie.
    """
    if case.on_counts:
        train, test = pr.split(pr.simulate_counts(200, 100, 4000))
    else:
        train, test = pr.split(pr.simulate_ratings(100, 60, rank=2, density=0.5))
    fit = common.fit(case.model, train, case.solver)
    return fit.predict(test)["mean"].to_numpy(), fit.recommend(k=5)["score"].to_numpy()


def compare(name):
    """Print how far the device's results are from the CPU's. Returns whether they are close."""
    case, begin = CASES[name], time.perf_counter()
    with jax.default_device("cpu"):
        expected = results(case)
    found, again = results(case), results(case)
    errors = [
        np.sqrt(np.mean((a - b) ** 2)) / b.std() for a, b in zip(found, expected, strict=True)
    ]
    is_close = all(error <= case.limit for error in errors)
    repeats = "yes" if all(map(np.array_equal, found, again)) else "no"
    print(
        f"{name:15}{errors[0]:12.1e}{errors[1]:9.1e}{case.limit:7}{repeats:>17}"
        f"{time.perf_counter() - begin:9.0f}  {'ok' if is_close else 'FAILED'}"
    )
    return is_close


def timed_fit(model, data, solver):
    """The median seconds of a sweep, without the first two, which compile; and the fit."""
    seconds, run = [], Loop.run

    def timed_run(loop, label, advance, *arguments, **named):
        def timed_advance(state, done, count):
            taken, result = common.timed(lambda: jax.block_until_ready(advance(state, done, count)))
            seconds.append(taken / count)
            return result

        return run(loop, label, timed_advance, *arguments, **named)

    with mock.patch.object(Loop, "run", timed_run):
        fit = common.fit(model, data, solver)
    return np.median(seconds[2:]), fit


def measure(size):
    """Print the times for data of one size. Returns whether the fits are finite."""
    users, items, entries = SHAPES[size]

    def show(work, seconds):
        print(f"{size:>7}  {work:34}{seconds:9.4f}")

    counts = pr.simulate_counts(users, items, entries)
    seconds, point = timed_fit(pr.ImplicitMF(RANK, 1.0, 0.3), counts, pr.ALS(SWEEPS, tolerance=0))
    show("ALS sweep", seconds)
    listed = counts.users[:LISTED_USERS]
    seconds, _ = common.timed(functools.partial(point.recommend, listed, k=10), repeats=2)
    show(f"top-10 lists for {len(listed):,} users", seconds)
    ratings = pr.simulate_ratings(users, items, rank=8, density=entries / users / items)
    seconds, posterior = timed_fit(pr.GaussianMF(RANK), ratings, pr.Gibbs(1, SWEEPS - 1, 1))
    show("Gibbs sweep", seconds)
    return all(np.isfinite(a).all() for fit in (point, posterior) for a in fit.params.values())


def failures(check, names):
    """The names that fail a check. An error is printed, and does not stop the other checks."""
    failed = []
    for name in names:
        try:
            if not check(name):
                failed.append(name)
        except Exception:
            traceback.print_exc()
            failed.append(name)
        sys.stdout.flush()
    return failed


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--small", action="store_true", help="time 20K entries, not 1M and 20M")
    parser.add_argument(
        "--only", nargs="*", choices=CASES, default=list(CASES), help="the comparisons to make"
    )
    options, device, begin = parser.parse_args(arguments), backend.device(), time.perf_counter()
    print(f"probrec {pr.__version__} and JAX {jax.__version__} on {device.device_kind}")
    if device.platform == "cpu":
        print("JAX found no accelerator, so the CPU is compared with itself.")

    print("\nRoot mean square differences from the CPU, in standard deviations of its results")
    print(f"{'':15}{'predictions':>12}{'lists':>9}{'limit':>7}  repeats exactly  seconds")
    failed = failures(compare, options.only)
    print(f"\nTimes at rank {RANK} on {device.device_kind}\nentries  {'work':34}  seconds")
    failed += failures(measure, ["20K"] if options.small else ["1M", "20M"])
    if peak := (device.memory_stats() or {}).get("peak_bytes_in_use"):
        print(f"\nThe device's memory peaked at {peak / 1e9:.1f} GB.")
    verdict = f"Failed: {', '.join(failed)}" if failed else "All passed"
    print(f"\n{verdict}, in {time.perf_counter() - begin:.0f} s.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
