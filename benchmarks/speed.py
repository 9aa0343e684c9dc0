"""ALS, Gibbs and top-10 lists beside the compiled libraries, in the same run.

    python benchmarks/speed.py [sweeps] [gibbs] [whole] [start] [scaling] [limits]

Run nothing else meanwhile. A peer that is not installed is left out, so on an accelerator with
only JAX, NumPyro, optax, SciPy and pandas, `PYTHONPATH=. python benchmarks/speed.py` works too.
"""

import dataclasses
import functools
import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import common
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from common import counts, has, ratings, timed
from scipy import sparse

import probrec as pr
from probrec.ops.executors import in_threads
from probrec.ops.quotas import cores

ALPHA, PENALTY, SWEEPS = 1.0, 10.0, 15


def per_sweep(model, data, solver=lambda n: pr.ALS(n, tolerance=0), sweeps=SWEEPS):
    """Seconds for each warm sweep, and the fit."""
    repeats = 3 if len(data) < 3e6 else 1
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


def irspack_fit(data, rank):
    """Its median seconds for a sweep of the same model, and its factors."""
    from irspack import IALSRecommender

    matrix = ALPHA * sparse.csr_matrix(data.to_sparse())
    peer = IALSRecommender(matrix, rank, 1.0, PENALTY, 0.0, loss_type="ORIGINAL", n_threads=cores())
    peer.start_learning()
    seconds = np.median([timed(peer.run_epoch)[0] for _ in range(SWEEPS)])
    factors = peer.get_user_embedding(), peer.get_item_embedding()
    return seconds, dict(zip(("user_factors", "item_factors"), factors, strict=True))


def sweeps(options):
    """Loss is the objective after 15 sweeps, ours over the peer's, of the same model."""
    for size, rank in itertools.product(options.sizes, options.ranks):
        seconds, fit = per_sweep(implicit_model(rank), counts(size))
        rows = {"implicit sweep": {"seconds": seconds}}
        if rank == 32:
            explicit = pr.GaussianMF(rank, 0.5, 0.3, 0.4)
            rows["explicit sweep"] = {"seconds": per_sweep(explicit, ratings(size))[0]}
        if has("irspack"):
            peer_seconds, factors = irspack_fit(counts(size), rank)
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


def gibbs(_):
    data, rank = ratings("1M"), 32
    seconds, _ = per_sweep(pr.GaussianMF(rank), data, lambda n: pr.Gibbs(1, n - 1, 1))
    row = {"work": "Gibbs sweep", "entries": "1M", "rank": rank, "seconds": seconds}
    yield row
    if has("smurff"):
        import smurff

        session = smurff.TrainSession(num_latent=rank, num_threads=cores(), burnin=12, nsamples=0)
        session.setTrain(sparse.coo_matrix(data.to_sparse()), smurff.FixedNoise(4.0))
        session.init()
        yield row | {
            "against": "SMURFF",
            "peer": np.median([timed(session.step)[0] for _ in range(10)]),
        }
    if has("myfm"):
        import myfm

        columns = [
            sparse.eye(n, format="csr")[i]
            for n, i in zip(data.shape, (data.user_index, data.item_index), strict=True)
        ]
        design, clock = sparse.hstack(columns, format="csr"), []

        def tick(*_):
            clock.append(time.perf_counter())
            return False, None

        peer = myfm.MyFMRegressor(rank)
        peer.fit(
            design, data.value, n_iter=6, n_kept_samples=1, group_shapes=data.shape, callback=tick
        )
        yield row | {"against": "myFM", "peer": np.median(np.diff(clock))}


def cold(*arguments):
    """Seconds from starting Python to its exit, and its peak megabytes."""
    command = [sys.executable, Path(__file__).with_name("cold.py"), *map(str, arguments)]
    seconds, output = timed(lambda: subprocess.check_output(command))
    return seconds, json.loads(output)


def whole(options):
    """A whole fit at rank 64 in a new process, import and compilation included."""
    with tempfile.TemporaryDirectory() as folder:
        for size in options.sizes:
            data = counts(size)
            np.savez(f"{folder}/frame.npz", **data.to_frame())
            sparse.save_npz(f"{folder}/matrix.npz", data.to_sparse(), compressed=False)
            for source in ("frame", "matrix"):
                job = f"{folder}/{source}.npz", 64, ALPHA, PENALTY, SWEEPS
                seconds, peak = cold("probrec", *job)
                row = {
                    "work": f"fit from a {source}",
                    "entries": size,
                    "seconds": seconds,
                    "MB": peak,
                }
                if has("implicit"):
                    row["peer"], row["peer MB"] = cold("implicit", *job)
                    row["MB ratio"] = peak / row["peer MB"]
                yield row


def start(_):
    """A first fit with given scales to a file of MovieLens 100K's size, from starting Python."""
    with tempfile.TemporaryDirectory() as folder:
        pr.simulate_ratings(943, 1682, density=0.063).to_frame().to_csv(
            f"{folder}/r.csv", index=False
        )
        seconds = min(cold("first", f"{folder}/r.csv")[0] for _ in range(3))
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


PARTS = {part.__name__: part for part in (sweeps, gibbs, whole, start, scaling, limits)}


def main():
    parser = common.parser_of(__doc__, PARTS)
    parser.add_argument("--sizes", nargs="+", default=["1M", "10M"], choices=common.SHAPES)
    parser.add_argument(
        "--ranks", nargs="+", default=[32, 64, 128, 256], type=int, help="of sweeps"
    )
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
