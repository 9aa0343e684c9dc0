"""One job of speed.py in a process of its own. It prints its peak megabytes (Linux only)."""

import re
import sys
from pathlib import Path


def load(path):
    import numpy as np
    from scipy import sparse

    if path.endswith("matrix.npz"):
        return sparse.load_npz(path)
    import pandas as pd

    with np.load(path) as columns:
        return pd.DataFrame(dict(columns), copy=False)


def probrec(path, rank, alpha, penalty, sweeps):
    import probrec as pr

    build = pr.Interactions.from_matrix if "matrix" in path else pr.Interactions.from_frame
    model = pr.ImplicitMF(int(rank), float(alpha), float(penalty) ** -0.5)
    pr.fit(model, build(load(path)), pr.ALS(int(sweeps), tolerance=0), progress=False)


def implicit(path, rank, alpha, penalty, sweeps):
    from implicit.cpu.als import AlternatingLeastSquares
    from scipy import sparse
    from threadpoolctl import threadpool_limits

    data = load(path)
    if not sparse.issparse(data):
        cells = tuple(data[side].factorize()[0] for side in ("user", "item"))
        data = data["value"].to_numpy("float32"), cells
        del cells
    data = sparse.csr_matrix(data)
    data.data *= float(alpha)
    data.data += 1
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(int(rank), float(penalty), iterations=int(sweeps))
        model.fit(data, show_progress=False)


def irspack_model(matrix, rank, alpha, penalty, threads):
    """Its form of `ImplicitMF`, ready for `run_epoch`."""
    from irspack import IALSRecommender
    from scipy import sparse

    matrix, options = alpha * sparse.csr_matrix(matrix), {"loss_type": "ORIGINAL"}
    model = IALSRecommender(matrix, rank, 1.0, penalty, 0.0, n_threads=threads, **options)
    model.start_learning()
    return model


def irspack(path, rank, alpha, penalty, sweeps, threads):
    model = irspack_model(load(path), int(rank), float(alpha), float(penalty), int(threads))
    for _ in range(int(sweeps)):
        model.run_epoch()


def first(path):
    import probrec as pr

    pr.fit(pr.GaussianMF(16, 0.9, 0.25, 0.4), pr.read(path), progress=False)


if __name__ == "__main__":
    job, *arguments = sys.argv[1:]
    {each.__name__: each for each in (probrec, implicit, irspack, first)}[job](*arguments)
    print(int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6)
