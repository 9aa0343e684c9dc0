"""Fits and lists on a mesh, for test_sharding: `python sharded_run.py OUTPUT [PORT PROCESS]`."""

import sys
import warnings

import jax
import numpy as np

import probrec as pr


def results(devices, process=0, processes=1):
    data = pr.simulate_ratings(61, 40, rank=2, density=0.4)
    data = data.take(data.user_index % processes == process)
    runs = {
        "explicit": (pr.GaussianMF(2, 0.6, 0.5, 0.4), pr.ALS(4)),
        "implicit": (pr.ImplicitMF(2, 0.5, 0.6), pr.ALS(4)),
        "gibbs": (pr.GaussianMF(2), pr.Gibbs(1, 2, 3)),
    }
    found = {}
    for name, (model, solver) in runs.items():
        with warnings.catch_warnings(action="ignore", category=pr.ConvergenceWarning):
            fit = pr.fit(model, data, solver, devices=devices, progress=False)
        found |= {f"{name} {site}": value for site, value in fit.params.items()}
        found[f"{name} objective"] = fit.history["objective"].to_numpy()
        lists = fit.recommend(k=3, devices=devices and jax.local_devices())
        found[f"{name} lists"] = lists.to_numpy(float)
    return found


if __name__ == "__main__":
    output, *job = sys.argv[1:]
    jax.config.update("jax_num_cpu_devices", 2 if job else 3)
    if job:
        address = f"127.0.0.1:{job[0]}"
        jax.distributed.initialize(
            address,
            2,
            int(job[1]),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
    np.savez(output, **results(jax.devices(), jax.process_index(), jax.process_count()))
