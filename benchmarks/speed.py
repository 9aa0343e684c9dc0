"""ALS, Gibbs and top-10 lists beside the compiled libraries, in the same run.

    python benchmarks/speed.py [sweeps] [loss] [gibbs] [whole] [start] [scaling] [limits]
        [--peers PYTHON] [--ml-1m FILE]

PYTHON is that of an environment with myfm and smurff; myFM needs Python 3.12 or later.

Run nothing else meanwhile. A peer that is not installed is left out, so on an accelerator with
only JAX, NumPyro, optax, SciPy and pandas, `PYTHONPATH=. python benchmarks/speed.py` works too.
"""

import compileall
import dataclasses
import functools
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import common
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from cold import irspack_model
from common import counts, has, ratings, timed
from scipy import sparse

import probrec as pr
from probrec.ops.executors import in_threads
from probrec.ops.quotas import cores

ALPHA, PENALTY, SWEEPS = 1.0, 10.0, 15

REPEATS = 3
"""A job of a few seconds runs this often, and the best time counts."""


def per_sweep(model, data, solver=lambda n: pr.ALS(n, tolerance=0), sweeps=SWEEPS):
    """Seconds for each warm sweep, and the fit."""
    repeats = REPEATS if len(data) < 3e6 else 1
    return common.per_step(lambda n: common.fit(model, data, solver(n)), sweeps, repeats)


def implicit_model(rank):
    return pr.ImplicitMF(rank, ALPHA, prior_scale=PENALTY**-0.5)


def implicit_fit(data, rank, sweeps=SWEEPS):
    """The peer's median seconds for a sweep, its model and its matrix."""
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    matrix, times = sparse.csr_matrix(data.to_sparse()), []
    matrix.data = 1 + ALPHA * matrix.data
    with threadpool_limits(1, "blas"):  # as its documentation asks
        peer = AlternatingLeastSquares(rank, PENALTY, iterations=sweeps, random_state=0)
        peer.fit(matrix, show_progress=False, callback=lambda _, seconds, __: times.append(seconds))
    return np.median(times), peer, matrix


def irspack_fit(matrix, rank):
    """Its median seconds for a sweep of the same model, and its factors."""
    peer = irspack_model(matrix, rank, ALPHA, PENALTY, cores())
    seconds = np.median([timed(peer.run_epoch)[0] for _ in range(SWEEPS)])
    factors = peer.get_user_embedding(), peer.get_item_embedding()
    return seconds, dict(zip(("user_factors", "item_factors"), factors, strict=True))


def sweeps(options):
    """Loss is the objective after 15 sweeps, ours over the peer's, of the same model."""
    for size, rank in itertools.product(options.sizes, options.ranks or (32, 64, 128, 256)):
        seconds, fit = per_sweep(implicit_model(rank), counts(size))
        rows = {"implicit sweep": {"seconds": seconds}}
        if rank == 32:
            explicit = pr.GaussianMF(rank, 0.5, 0.3, 0.4)
            rows["explicit sweep"] = {"seconds": per_sweep(explicit, ratings(size))[0]}
        if has("irspack"):
            peer_seconds, factors = irspack_fit(counts(size).to_sparse(), rank)
            rows = {
                w: row | {"against": "irspack", "peer": peer_seconds} for w, row in rows.items()
            }
            theirs = dataclasses.replace(fit, params=factors)
            rows["implicit sweep"]["loss"] = fit.log_joint() / theirs.log_joint()
        if rank == 64:
            rows["top-10"] = {"seconds": timed(fit.recommend, 3)[0]}
            if has("implicit"):
                _, peer, matrix = implicit_fit(counts(size), rank)
                lists = functools.partial(peer.recommend, np.arange(matrix.shape[0]), matrix)
                rows["top-10"] |= {"against": "implicit", "peer": timed(lists, 2)[0]}
        yield from ({"work": w, "entries": size, "rank": rank} | r for w, r in rows.items())


def loss(options):
    """A whole fit to the loss of irspack's 15 sweeps, on MovieLens 1M with every rating as a 1.

    A warm fit starts from the library's own form of the data, and a new process from a file of the
    sparse matrix. Loss is the objective at the end, ours over the peer's.
    """
    if not has("irspack"):
        return
    stars = pr.read(options.ml_1m) if options.ml_1m else pr.datasets.movielens_1m()
    matrix = stars.to_sparse().sign()
    data = pr.Interactions.from_matrix(matrix)

    def ours(rank, sweeps):
        return common.fit(implicit_model(rank), data, pr.ALS(sweeps, tolerance=0))

    with tempfile.TemporaryDirectory() as folder:
        sparse.save_npz(path := f"{folder}/matrix.npz", matrix, compressed=False)
        for rank in options.ranks or (32, 64, 128):
            warm_peer, (_, factors) = timed(functools.partial(irspack_fit, matrix, rank), REPEATS)
            fit = ours(rank, SWEEPS)
            target = -dataclasses.replace(fit, params=factors).log_joint()
            # If no sweep gets there, all are timed, and the loss shows as over 1.
            needed = int(min(fit.history.index[fit.history["objective"] <= target], default=SWEEPS))
            warm, fit = timed(functools.partial(ours, rank, needed), REPEATS)
            row = {"rank": rank, "sweeps": needed, "loss": -fit.log_joint() / target}
            yield row | {"process": "warm", "seconds": warm, "peer": warm_peer}
            job = path, rank, ALPHA, PENALTY
            new = cold("probrec", *job, needed, repeats=REPEATS)[0]
            new_peer = cold("irspack", *job, SWEEPS, cores(), repeats=REPEATS)[0]
            yield row | {"process": "new", "seconds": new, "peer": new_peer}


def gibbs(options):
    """A sweep of one chain. Each library learns the noise level and the factors' prior."""
    (train, test), rank = pr.split(ratings("1M"), test=0.001), 32  # The peers' jobs need a test.
    seconds, _ = per_sweep(pr.GaussianMF(rank), train, lambda n: pr.Gibbs(1, n - 1, 1))
    row = {"work": "Gibbs sweep", "entries": "1M", "rank": rank, "seconds": seconds}
    yield row
    with tempfile.TemporaryDirectory() as folder:
        common.save_for_peers(path := f"{folder}/parts.npz", train, test)
        for library, job, more in (("smurff", "smurff", 30), ("myfm", "myfm_gaussian", 9)):
            if has(library, options.peers):
                run = functools.partial(common.peer_run, options.peers, job, path, rank)
                short, long = (
                    min((run(n) for _ in range(REPEATS)), key=lambda found: found["seconds"])
                    for n in (3, 3 + more)
                )
                peer = (long["seconds"] - short["seconds"]) / more
                yield row | {"against": long["method"], "peer": peer}


def cold(*arguments, repeats=1):
    """Seconds from starting Python to its exit, and its peak megabytes.

    As after `pip install`, probrec has its bytecode, and JAX has kept no compiled code.
    """
    compileall.compile_dir(Path(pr.__file__).parent, quiet=1)
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, Path(__file__).with_name("cold.py"), *map(str, arguments)]
    seconds, output = timed(lambda: subprocess.check_output(command, env=environment), repeats)
    return seconds, json.loads(output)


def whole(options):
    """A whole fit at rank 64 in a new process, import and compilation included."""
    with tempfile.TemporaryDirectory() as folder:
        for size in options.sizes:
            data = counts(size)
            repeats = REPEATS if len(data) < 3e6 else 1
            np.savez(f"{folder}/frame.npz", **data.to_frame())
            sparse.save_npz(f"{folder}/matrix.npz", data.to_sparse(), compressed=False)
            for source in ("frame", "matrix"):
                job = f"{folder}/{source}.npz", 64, ALPHA, PENALTY, SWEEPS
                seconds, peak = cold("probrec", *job, repeats=repeats)
                row = {
                    "work": f"fit from a {source}",
                    "entries": size,
                    "seconds": seconds,
                    "MB": peak,
                }
                if has("implicit"):
                    row["peer"], row["peer MB"] = cold("implicit", *job, repeats=repeats)
                    row["MB ratio"] = peak / row["peer MB"]
                yield row


def start(_):
    """A first fit with given scales to a file of MovieLens 100K's size, from starting Python."""
    with tempfile.TemporaryDirectory() as folder:
        pr.simulate_ratings(943, 1682, density=0.063).to_frame().to_csv(
            f"{folder}/r.csv", index=False
        )
        seconds = cold("first", f"{folder}/r.csv", repeats=REPEATS)[0]
    yield {"work": "first fit", "entries": "100K", "seconds": seconds}


def stacked(data, copies):
    """`copies` times the users."""
    shift = np.arange(copies, dtype=np.int32)[:, None] * data.n_users
    users, positions = pd.RangeIndex(copies * data.n_users), (data.user_index + shift).ravel()
    entries = positions, np.tile(data.item_index, copies), np.tile(data.value, copies)
    return pr.Interactions(users, data.items, *entries, kind=data.kind)


def scaling(options):
    """A sweep and a top-10 search at rank 32, and a new process's peak memory for the fit."""
    item = np.arange(10**6, dtype=np.int32)
    ids, ones = pd.RangeIndex(10**6), np.ones(10**6, np.float32)
    wide = pr.simulate_counts(20_000, 10**6, 3 * 10**6)
    cases = {size: functools.partial(counts, size) for size in options.sizes}
    cases["1M items"] = lambda: wide
    cases["a row of 1M"] = lambda: wide.extend(
        pr.Interactions(pd.Index([-1]), ids, 0 * item, item, ones)
    )
    if options.huge:
        cases["100M"] = lambda: stacked(counts("10M"), 10)
    for name, make in cases.items():
        data = make()
        seconds, fit = per_sweep(implicit_model(32), data, sweeps=6)
        users = data.users[data.user_counts > 0][: 2**29 // data.n_items]
        listing = timed(functools.partial(fit.recommend, users), 2)[0]
        row = {"case": name, "entries": len(data), "rows": sum(data.shape), "seconds": seconds}
        if has("implicit"):
            row["peer"] = implicit_fit(data, 32, sweeps=3)[0]
        with tempfile.TemporaryDirectory() as folder:
            sparse.save_npz(f"{folder}/matrix.npz", data.to_sparse(), compressed=False)
            peak = cold("probrec", f"{folder}/matrix.npz", 32, ALPHA, PENALTY, 2)[1]
        yield row | {
            "ns an entry": 1e9 * seconds / len(data),
            "ns a listed cell": 1e9 * listing / len(users) / data.n_items,
            "MB": peak,
        }


def limits(_):
    """Each kernel's useful work beside the machine's rates for large products and copies."""
    square = jnp.ones((3000, 3000))
    product = jax.jit(functools.partial(jnp.matmul, precision="highest"))
    flops = 2 * 3000**3 / timed(lambda: product(square, square).block_until_ready(), 5)[0]

    def reading(floats, passes):
        arrays = [jnp.ones((floats // 64, 64)) for _ in range(cores())]
        step = jax.jit(lambda a: jax.lax.fori_loop(0, passes, lambda _, x: (a @ x) @ a, a[0] * 0))
        return 8 * floats * passes * cores() / timed(lambda: in_threads(step, arrays), 5)[0]

    yield {"work": "large product", "GFLOP/s": flops / 1e9}
    yield {"work": "reading from memory", "GB/s": reading(2**27, 1) / 1e9}
    yield {"work": "reading from cache", "GB/s": reading(2**17, 1000) / 1e9}
    data, products = counts("1M"), 2 * pr.ALS().cg_steps + 1
    for rank in (32, 64, 128):
        seconds, fit = per_sweep(implicit_model(rank), data)
        values = 2 * len(data) * rank / seconds / 1e9  # of gathered rows, each second
        row = {"GFLOP/s": 2 * products * values, "GB/s": 4 * (products + 2) * values}
        yield {"work": f"CG sweep, rank {rank}"} | row
        cells = data.n_users * data.n_items / timed(fit.recommend, 3)[0] / 1e9
        yield {"work": f"top-10, rank {rank}", "GFLOP/s": 2 * rank * cells}
    seconds, _ = per_sweep(pr.GaussianMF(32), ratings("1M"), lambda n: pr.Gibbs(1, n - 1, 1))
    yield {"work": "Gibbs sweep, rank 32", "GFLOP/s": 4 * len(data) * 33**2 / seconds / 1e9}


PARTS = {part.__name__: part for part in (sweeps, loss, gibbs, whole, start, scaling, limits)}


def main():
    parser = common.parser_of(__doc__, PARTS)
    parser.add_argument("--sizes", nargs="+", default=["1M", "10M"], choices=common.SHAPES)
    parser.add_argument("--ranks", nargs="+", type=int, help="of sweeps and loss")
    parser.add_argument("--peers", default=sys.executable, help="a Python with myfm and smurff")
    parser.add_argument("--ml-1m", help="a file with MovieLens 1M's ratings, in any form")
    parser.add_argument("--huge", action="store_true", help="add 100M entries to scaling")
    options = parser.parse_args()
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, {cores()} cores")
    for name in options.parts:
        table = pd.DataFrame(PARTS[name](options))
        if "peer" in table:
            ratio = table["seconds"] / table["peer"]
            table.insert(table.columns.get_loc("peer") + 1, "ratio", ratio)
        common.show(table, "{:.3f}")


if __name__ == "__main__":
    main()
