"""RecTools' SASRec on Amazon Beauty, as the peer of `Choice` for the next pick.

RecTools needs NumPy 1, so this script has an environment of its own, without probrec:

    python -m venv sasrec-env
    sasrec-env/bin/pip install torch  # the CPU build, as PyTorch's instructions say
    sasrec-env/bin/pip install "rectools[torch]"
    export MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000 OMP_NUM_THREADS=1
    sasrec-env/bin/python benchmarks/sasrec.py [--users N] [--stock-loss]

The two MALLOC settings let glibc reuse each batch's memory, which nearly halves the time.

PROBREC_DATA names a folder with beauty/sequences.txt. The protocol is `beauty` of protocols.py:
train on all but each user's last pick, and rank the catalogue less the user's items. The number of
epochs is chosen on each user's second last pick. Then a new model is trained for that many on all
the training picks, and the test is scored once. It runs on one thread, and prints CPU seconds.
"""

import argparse
import contextlib
import logging
import os
import time
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel
from rectools.models.nn.transformers.lightning import TransformerLightningModule

SETTING = {"n_factors": 64, "n_blocks": 1, "session_max_len": 15, "dropout_rate": 0.3}
"""A small network, for histories of nine picks on average. The rest is RecTools' defaults."""

PATIENCE = 2
"""The search for the number of epochs stops after this many without a gain."""


class WithoutPadding(TransformerLightningModule):
    """RecTools' full softmax loss, but computed only at the positions that hold a pick.

    RecTools scores the catalogue at every position, and then gives the padding no weight. More
    than half of the positions here are padding, so this has the same gradient in less time.
    """

    def training_step(self, batch, batch_idx):
        items = self.torch_model.item_model.get_all_embeddings()
        sessions, is_pick = self.torch_model.encode_sessions(batch, items), batch["y"] != 0
        return torch.nn.functional.cross_entropy(sessions[is_pick] @ items.T, batch["y"][is_pick])


def beauty(users):
    """The picks of the first `users` users, or of all, with RecTools' columns."""
    lines = Path(os.environ["PROBREC_DATA"], "beauty/sequences.txt").read_text().splitlines()
    rows = [
        (int(user), int(item), place)
        for user, *items in map(str.split, lines[:users])
        for place, item in enumerate(items)
    ]
    picks = pd.DataFrame(rows, columns=["user_id", "item_id", "datetime"])
    return picks.assign(datetime=pd.to_datetime(picks["datetime"], unit="s"), weight=1.0)


def last_out(picks):
    is_last = ~picks.duplicated("user_id", keep="last")
    return picks[~is_last], picks[is_last]


def new_model(module, epochs=1):
    seed_everything(0, verbose=False)
    return SASRecModel(**SETTING, epochs=epochs, lightning_module_type=module)


def scores(model, dataset, test):
    """HR@10 and nDCG@10 over all the test's users. A user who gets no list counts as a miss."""
    lists = model.recommend(test["user_id"], dataset, 10, True, on_unsupported_targets="ignore")
    ranks = lists.merge(test, on=["user_id", "item_id"])["rank"]
    return len(ranks) / len(test), (1 / np.log2(1 + ranks)).sum() / len(test)


def best_epochs(module, picks, most):
    train, validation = last_out(picks)
    dataset, model, found = Dataset.construct(train), new_model(module), []
    for epoch in range(1, most + 1):
        with cpu_seconds(f"Epoch {epoch}"):
            model.fit_partial(dataset, min_epochs=1, max_epochs=1)
        with cpu_seconds("  validation"):
            hits, ndcg = scores(model, dataset, validation)
        print(f"  HR@10 {hits:.4f}, nDCG@10 {ndcg:.4f}", flush=True)
        found.append(ndcg)
        best = 1 + int(np.argmax(found))
        if epoch - best == PATIENCE:
            break
    return best


@contextlib.contextmanager
def cpu_seconds(label):
    start = time.process_time()
    yield
    print(f"{label}: {time.process_time() - start:.1f} CPU s", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--users", type=int, help="take only so many, for a quick check")
    parser.add_argument("--most-epochs", type=int, default=50)
    parser.add_argument("--stock-loss", action="store_true", help="also score the padding")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # A softmax over the catalogue makes many, and they are slow.
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="pytorch_lightning|rectools|pydantic")
    print(f"RecTools {version('rectools')}, PyTorch {version('torch')}, {SETTING}", flush=True)

    module = TransformerLightningModule if options.stock_loss else WithoutPadding
    train, test = last_out(beauty(options.users))
    with cpu_seconds("Choice of epochs"):
        epochs = best_epochs(module, train, options.most_epochs)
    with cpu_seconds(f"Final fit, {epochs} epochs"):
        dataset = Dataset.construct(train)
        model = new_model(module, epochs).fit(dataset)
    with cpu_seconds("Lists"):
        hits, ndcg = scores(model, dataset, test)
    print(f"Test, {len(test):,} users: HR@10 {hits:.4f}, nDCG@10 {ndcg:.4f}")


if __name__ == "__main__":
    main()
