"""Fits and lists on a mesh, for test_sharding: `python sharded_run.py OUTPUT [PORT PROCESS]`."""

import contextlib
import dataclasses
import sys
import warnings
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest

import probrec as pr
from probrec.autotune import trials
from probrec.ops import quotas
from probrec.solvers.blocks import sweeps
from probrec.solvers.loop import Loop
from tests import compiling

COMPOSED = pr.MF(
    2,
    factor_prior=pr.priors.Hierarchical(2),
    terms=[pr.terms.Group("device"), pr.terms.Drift(gaps=[1], calendar=False)],
)


def simulated(process, processes):
    data = pr.simulate_ratings(61, 40, rank=2, density=0.4)
    data = data.take(np.argsort(data.user_index, kind="stable"))
    random = np.random.default_rng(0)
    data = dataclasses.replace(
        data,
        value=data.value.round().clip(1, 5),
        time=random.integers(50, size=len(data)),
        context=pd.DataFrame({"device": random.choice(["phone", "tv"], len(data))}),
    )
    return data.take(data.user_index % processes == process)


def results(devices, process=0, processes=1, only=None):
    data = simulated(process, processes)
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


def disagreeing(process):
    """The sweeps and the settings of fits whose second process rounds very differently; and the
    refusal of a fit for which only that one has too little memory.
    """
    data, options = simulated(process, 2), {"devices": jax.devices(), "progress": False}
    model, random = pr.GaussianMF(2, 0.6, 0.5, 0.4), np.random.default_rng(0)

    def only_in_second(module, name, value):
        return mock.patch.object(module, name, value) if process else contextlib.nullcontext()

    def noise(*_):
        return 1e3 * random.random()

    with only_in_second(sweeps, "add_up", noise), only_in_second(trials, "validation_loss", noise):
        steps = len(pr.fit(model, data, pr.ALS(100), **options).history)
        chosen = pr.fit(pr.GaussianMF(2, 0.6, 0.5), data, pr.ALS(4), **options).model
    loop = Loop(is_shared=True)
    _, history = loop.run("Run", lambda *_: (0, 1.0), 0, 9, until=lambda _, n: n == 5 - process)
    too_small = only_in_second(quotas, "host_bytes", lambda: 100)
    with too_small, pytest.raises(ValueError, match="memory") as refusal:
        pr.fit(model, data, pr.ALS(4), **options)
    return {"decided": [steps, len(history), repr(chosen)], "refusal": str(refusal.value)}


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
    else:
        found |= disagreeing(jax.process_index())
    np.savez(output, **found)
