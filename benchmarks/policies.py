"""The seconds that random lists, their probabilities and `evaluate_policy` take, by size.

    python benchmarks/policies.py [PART ...] [--rows 100000 10000000]

The catalogue and the fits stay the same, and the number of users grows. A row is a row of the log
for `evaluate_policy`, a row of the lists for `recommend`, and a user and an item for
`top_k_probabilities`. Each call is made once beforehand, so that compiling does not count.
"""

import functools

import common
import numpy as np
import pandas as pd

import probrec as pr

ITEMS, K, LISTS_EACH = 1000, 10, 2


def sampled(rows):
    """Of newcomers, whose lists cost what those of known users do."""
    return functools.partial(choice().recommend, range(10**6, 10**6 + rows // K), K, by="sample")


def sample_probabilities(rows):
    return functools.partial(choice().top_k_probabilities, range(rows // ITEMS), K, by="sample")


def thompson_probabilities(rows):
    return functools.partial(posterior().top_k_probabilities, range(rows // ITEMS), K)


def policy_value(rows):
    """Each user was shown two random lists. The policy has three items for each position."""
    random, users = np.random.default_rng(0), rows // (K * LISTS_EACH)
    user, _, position = np.indices((users, LISTS_EACH, K)).reshape(3, -1)
    item = random.integers(ITEMS, size=len(user))
    shown = pd.DataFrame({"user": user, "item": item, "position": position})
    shown = shown.assign(click=random.random(len(user)) < item / ITEMS, propensity=1 / ITEMS)
    log = pr.Interactions.from_frame(shown, value="click", context=["position", "propensity"])
    user, position, option = np.indices((users, K, 3)).reshape(3, -1)
    item = (user + 3 * position + option) % ITEMS
    policy = pd.DataFrame({"user": user, "item": item, "position": position, "probability": 1 / 3})
    return functools.partial(pr.evaluate_policy, policy, log)


@functools.cache
def choice():
    return common.fit(pr.Choice(rank=16), pr.simulate_counts(10_000, ITEMS, 200_000))


@functools.cache
def posterior():
    data = pr.simulate_ratings(10_000, ITEMS, density=0.02)
    return common.fit(pr.GaussianMF(8, 0.6, 0.5, 0.4), data, pr.Gibbs(warmup=20, draws=100))


PARTS = {
    "sample": sampled,
    "sample-probabilities": sample_probabilities,
    "thompson-probabilities": thompson_probabilities,
    "evaluate": policy_value,
}


def main():
    parser = common.parser_of(__doc__, PARTS)
    parser.add_argument("--rows", nargs="+", type=int, default=[100_000, 10_000_000])
    options, table = parser.parse_args(), []
    for name in options.parts:
        PARTS[name](min(options.rows))()
        for rows in options.rows:
            seconds = common.timed(PARTS[name](rows))[0]
            table.append({"call": name, "rows": rows, "seconds": seconds})
            table[-1]["microseconds a row"] = 1e6 * seconds / rows
    common.show(table)


if __name__ == "__main__":
    main()
