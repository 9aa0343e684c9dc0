"""Fits and lists on a mesh, for test_sharding: `python sharded_run.py OUTPUT [PORT PROCESS]`."""

import dataclasses
import sys
import warnings

import jax
import numpy as np
import pandas as pd

import probrec as pr
from tests import compiling

COMPOSED = pr.MF(
    2,
    factor_prior=pr.priors.Hierarchical(2),
    terms=[pr.terms.Group("device"), pr.terms.Drift(gaps=[1], calendar=False)],
)


def results(devices, process=0, processes=1, only=None):
    data = pr.simulate_ratings(61, 40, rank=2, density=0.4)
    data = data.take(np.argsort(data.user_index, kind="stable"))
    random = np.random.default_rng(0)
    data = dataclasses.replace(
        data,
        value=data.value.round().clip(1, 5),
        time=random.integers(50, size=len(data)),
        context=pd.DataFrame({"device": random.choice(["phone", "tv"], len(data))}),
    )
    data = data.take(data.user_index % processes == process)
    runs = {
        "explicit": (pr.GaussianMF(2, 0.6, 0.5, 0.4), pr.ALS(4)),
        "implicit": (pr.ImplicitMF(2, 0.5, 0.6), pr.ALS(4)),
        "gibbs": (pr.GaussianMF(2), pr.Gibbs(1, 2, 3)),
        "whole search": (pr.GaussianMF(2, 0.6, 0.5), pr.ALS(4)),
        "whole composed": (COMPOSED, pr.Gibbs(1, 1, 2)),
    }
    found = {}
    for name in only or runs:
        model, solver = runs[name]
        with warnings.catch_warnings(action="ignore", category=pr.ConvergenceWarning):
            fit = pr.fit(model, data, solver, devices=devices, progress=False)
        found |= {f"{name} {site}": value for site, value in fit.params.items()}
        found[f"{name} objective"] = fit.history["objective"].to_numpy()
        assert (len(fit.data) > len(data)) == (processes > 1 and "whole" in name), name
        mine, local = data.users[process::processes], devices and jax.local_devices()
        users = mine if "whole" in name else None
        lists = fit.recommend(
            users, k=3, context={"device": "tv"} if "whole" in name else None, devices=local
        )
        found[f"{name} lists"] = lists.to_numpy(float)
    return found


if __name__ == "__main__":
    output, *job = sys.argv[1:]
    jax.config.update("jax_num_cpu_devices", 2 if job else 3)
    if job:
        compiling.set_up(optimize=False)  # Each process compiles it all.
        address = f"127.0.0.1:{job[0]}"
        jax.distributed.initialize(
            address,
            2,
            int(job[1]),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
    found = results(jax.devices(), jax.process_index(), jax.process_count())
    if not job:  # Fit again as a second process would, with only the persistent cache.
        jax.clear_caches()
        found |= results(jax.devices(), only=["whole composed"])
    np.savez(output, **found)
