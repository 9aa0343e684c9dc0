"""Check probrec on an accelerator, and time it there.

    make device-check                 # or: PYTHONPATH=. python benchmarks/device_check.py
    make device-check ARGS=--small    # times 20,000 entries only, which suits a CPU

First each solver fits simulated data on the CPU and on JAX's default device, and the results are
compared. Then sweeps and lists are timed on that device. The exit status is 1 if anything failed.
It needs only JAX, NumPyro, optax, SciPy and pandas.
"""

import argparse
import functools
import sys
import time
import traceback
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

import common
import jax
import numpy as np
import pandas as pd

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

EXACT, ROUNDING, MONTE_CARLO = 1e-4, 0.02, 0.1
"""Limits on a relative difference. Both devices draw the same random numbers, so they differ by
rounding alone. Where a solver damps that, it is about 1e-6, and a GPU's reduced precision would
fail. Eigenvectors and stopping rules amplify it to 0.005. NUTS and slice sampling amplify it until
the runs are as far apart as those of two seeds, which is up to 0.06."""


@functools.cache
def ratings(size=None):
    if size is None:
        return pr.simulate_ratings(100, 60, rank=2, density=0.4)
    users, items, entries = SHAPES[size]
    return pr.simulate_ratings(users, items, rank=8, density=entries / users / items)


@functools.cache
def counts(size=None):
    return pr.simulate_counts(*SHAPES.get(size, (200, 100, 3200)))


def described_picks():
    """Counts with times and items' features, which feed every source of `Choice`."""
    features = pd.DataFrame(np.random.default_rng(0).normal(size=(counts().n_items, 3)))
    return common.in_sessions(counts()).with_features(items=features.add_prefix("x"))


class Case(NamedTuple):
    """A short fit to make on both devices."""

    model: object
    solver: object
    data: Callable = ratings
    limit: float = ROUNDING


GAUSSIAN = pr.GaussianMF(2, noise_scale=0.6, prior_scale=0.5, bias_scale=0.4)
CASES = {
    "ALS": Case(pr.ImplicitMF(8, 1.0, 0.3), pr.ALS(10, tolerance=0), counts),
    "ALS-exact": Case(GAUSSIAN, pr.ALS(10, tolerance=0, method="exact"), limit=EXACT),
    "Gibbs": Case(GAUSSIAN, pr.Gibbs(2, 20, 20), limit=EXACT),
    "Gibbs-MF": Case(pr.MF(2), pr.Gibbs(2, 100, 200), limit=MONTE_CARLO),
    "MAP": Case(GAUSSIAN, pr.MAP(steps=300)),
    "SGD": Case(GAUSSIAN, pr.SGD(), limit=EXACT),
    "SVI": Case(GAUSSIAN, pr.SVI(steps=200, draws=40)),
    "NUTS": Case(GAUSSIAN, pr.NUTS(1, 100, 200, max_depth=5), limit=MONTE_CARLO),
    "Multiplicative": Case(pr.PoissonNMF(4, shape=1.3), pr.Multiplicative(20, 0), counts, EXACT),
    "HALS": Case(pr.GaussianNMF(2, prior_scale=0.5), pr.HALS(20, 0)),
    "EASE": Case(pr.EASE(penalty=20.0), pr.Direct(), counts, EXACT),
    "Choice": Case(pr.Choice(rank=8), pr.Laplace(), described_picks),
}


def timed_cases(size):
    """The fits that are timed. They have many blocks of entries, where the others have one."""
    als = pr.ImplicitMF(RANK, 1.0, 0.3), pr.ALS(SWEEPS, tolerance=0)
    gibbs = pr.GaussianMF(RANK), pr.Gibbs(1, SWEEPS // 2, SWEEPS // 2)
    return {
        "ALS-timed": Case(*als, functools.partial(counts, size)),
        "Gibbs-timed": Case(*gibbs, functools.partial(ratings, size)),
    }


def results(case, seed=0):
    """Predictions of random cells, the scores in some users' lists, and a posterior's spreads.

    The listed items are not compared, since rounding may swap two that nearly tie.
    """
    data, random = case.data(), np.random.default_rng(0)
    cells = {"user": random.choice(data.users, 1000), "item": random.choice(data.items, 1000)}
    fit = common.fit(case.model, data, case.solver, seed)
    spread = {"interval": 0.9, "of": "mean"} if fit.is_posterior else {}
    predicted = fit.predict(pd.DataFrame(cells), **spread)
    found = {"predictions": predicted["mean"], "lists": fit.recommend(data.users[:1000])["score"]}
    return found | ({"spread": predicted["sd"]} if spread else {})


def differences(found, expected):
    """Each result's root mean square difference, in standard deviations of the expected values.

    One cell's spread has a large Monte Carlo error, so the spreads' means are compared.
    """

    def difference(name, a, b):
        if name == "spread":
            return abs(a.mean() / b.mean() - 1)
        return np.sqrt(np.mean((a - b) ** 2)) / b.std()

    return [difference(n, found[n].to_numpy(), expected[n].to_numpy()) for n in expected]


def compare(name, case):
    """Print how far the device's results are from the CPU's. Returns whether they are close."""
    begin = time.perf_counter()
    with jax.default_device("cpu"):
        expected = results(case)
    found, again = results(case), results(case)
    errors = differences(found, expected)
    is_close = all(error <= case.limit for error in errors)
    repeats = "yes" if all(found[n].equals(again[n]) for n in found) else "no"
    shown = "".join(f"{error:12.1e}" for error in errors)
    print(
        f"{name:15}{shown:36}{case.limit:8}{repeats:>17}"
        f"{time.perf_counter() - begin:9.0f}  {'ok' if is_close else 'FAILED'}"
    )
    return is_close


def timed_fit(case):
    """The median seconds of a sweep, without the first two, which compile; and the fit."""
    seconds, run = [], Loop.run

    def timed_run(loop, label, advance, *arguments, **named):
        def timed_advance(state, done, count):
            taken, result = common.timed(lambda: jax.block_until_ready(advance(state, done, count)))
            seconds.append(taken / count)
            return result

        return run(loop, label, timed_advance, *arguments, **named)

    with mock.patch.object(Loop, "run", timed_run):
        fit = common.fit(case.model, case.data(), case.solver)
    return np.median(seconds[2:]), fit


def measure(size):
    """Print the times for data of one size. Returns whether the fits are finite."""
    als, gibbs = timed_cases(size).values()

    def show(work, seconds):
        print(f"{size:>7}  {work:34}{seconds:9.4f}", flush=True)

    seconds, point = timed_fit(als)
    show("ALS sweep", seconds)
    listed = point.data.users[:LISTED_USERS]
    seconds, _ = common.timed(functools.partial(point.recommend, listed, k=10), repeats=2)
    show(f"top-10 lists for {len(listed):,} users", seconds)
    seconds, posterior = timed_fit(gibbs)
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
    names = list(CASES | timed_cases("1M"))
    parser.add_argument(
        "--only", nargs="*", choices=names, default=names, help="the comparisons to make"
    )
    options, begin = parser.parse_args(arguments), time.perf_counter()
    sizes = ["20K"] if options.small else ["1M", "20M"]
    cases = CASES | timed_cases(sizes[0])
    if (platforms := jax.config.jax_platforms) and "cpu" not in platforms:
        jax.config.update("jax_platforms", f"{platforms},cpu")  # The first stays the default.
    device = backend.device()
    print(f"probrec {pr.__version__} and JAX {jax.__version__} on {device.device_kind}")
    if backend.on_cpu():
        print("JAX found no accelerator, so the CPU is compared with itself.")

    print("\nRelative differences from the CPU")
    columns = "".join(f"{name:>12}" for name in ("predictions", "lists", "spread"))
    print(f"{'':15}{columns}{'limit':>8}  repeats exactly  seconds", flush=True)
    failed = failures(lambda name: compare(name, cases[name]), options.only)
    print(f"\nTimes at rank {RANK} on {device.device_kind}\nentries  {'work':34}  seconds")
    failed += failures(measure, sizes)
    if peak := (device.memory_stats() or {}).get("peak_bytes_in_use"):
        print(f"\nThe device's memory peaked at {peak / 1e9:.1f} GB.")
    verdict = f"Failed: {', '.join(failed)}" if failed else "All passed"
    print(f"\n{verdict} on {device.device_kind}, in {time.perf_counter() - begin:.0f} s.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
