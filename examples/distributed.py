"""ALS over several processes, each of which holds only its own users' ratings.

    python examples/distributed.py 127.0.0.1:8476 2 0 &
    python examples/distributed.py 127.0.0.1:8476 2 1

On several machines, give every process the address of the one that runs process 0.
"""

import argparse

import jax
import numpy as np
import pandas as pd

import probrec as pr

USERS, ITEMS, RANK = 4000, 500, 4


def my_ratings(process, processes):
    """Stands in for reading this process's file: 40 ratings by each of its users."""
    items = np.random.default_rng(0).normal(0, 0.7, (ITEMS, RANK))  # the same everywhere
    random, users = np.random.default_rng(1 + process), np.arange(process, USERS, processes)
    rated = np.stack([random.choice(ITEMS, 40, replace=False) for _ in users])
    affinity = np.einsum("uk,uik->ui", random.normal(0, 0.7, (len(users), RANK)), items[rated])
    rating = random.normal(3 + affinity, 0.5)
    return pd.DataFrame({"user": users.repeat(40), "item": rated.ravel(), "rating": rating.ravel()})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", help="host:port where process 0 listens")
    parser.add_argument("processes", type=int)
    parser.add_argument("process", type=int)
    job = parser.parse_args()
    jax.distributed.initialize(
        job.address,
        job.processes,
        job.process,
        coordinator_bind_address=job.address,  # By default it listens on every interface.
        cluster_detection_method="deactivate",
    )

    frame = my_ratings(job.process, job.processes)
    train, test = pr.split(
        pr.Interactions.from_frame(frame, users=range(USERS), items=range(ITEMS))
    )
    model = pr.GaussianMF(rank=RANK, noise_scale=0.5, prior_scale=0.7, bias_scale=0.3)
    fit = pr.fit(model, train, devices=jax.devices(), progress=job.process == 0)

    print(f"Process {job.process}: RMSE {pr.evaluate(fit, test)['rmse']:.3f} on its own users")
    print(fit.recommend(k=3).head(6))


if __name__ == "__main__":
    main()
