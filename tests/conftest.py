import gc
import os
import signal
from pathlib import Path

import jax
import pytest

import probrec as pr
from probrec.ops import backend
from tests import compiling

os.environ["MPLBACKEND"] = "Agg"
signal.signal(signal.SIGINT, signal.default_int_handler)  # A run in the background ignores it.
compiling.set_up()
backend._MOST_TRACES = 10**6  # A fixture below counts the mappings, and so drops code less often.
gc.set_threshold(700, 10, 1000)  # A full collection would walk all of JAX's caches.

IN_FULL = {"data", "ops"}
ONE_CASE = {"analysis", "results", "serving", "storage", "test_docstrings.py"}
MANY_FITS = {"anchoring", "described", "joint_lists", "queries", "robust", "sensitivity"}
"""What another Python repeats of the quick tests: every case of those closest to pandas and JAX,
and one case of some others, but for their files of many fits. It also repeats the ArviZ tests,
among which every model and every solver is fitted, saved and asked for lists."""


def pair_of(item):
    return item.callspec.params.get("pair") if hasattr(item, "callspec") else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark what another Python repeats, and put a pair's tests together, for one worker to fit."""
    seen = set()
    for item in items:
        marks, pair = {mark.name for mark in item.iter_markers()}, pair_of(item)
        if "arviz" in marks:
            repeated = pair is None or pair.is_first
        elif marks & {"slow", "real_data"} or item.path.stem.removeprefix("test_") in MANY_FITS:
            repeated = False
        else:
            test, area = item.nodeid.partition("[")[0], item.nodeid.replace("::", "/").split("/")[1]
            repeated = area in IN_FULL or (area in ONE_CASE and test not in seen)
            seen.add(test)
        if repeated:
            item.add_marker("versions")
    items.sort(key=lambda item: str(pair_of(item) or ""))


@pytest.fixture(autouse=True)
def _drop_compiled_code_if_crowded():
    """The tests' own code counts toward Linux's limit too, so all is dropped, between tests."""
    if compiling.is_crowded():
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def data_folder():
    if not os.environ.get("PROBREC_DATA"):
        pytest.skip("PROBREC_DATA does not name a folder with the public data sets")
    return Path(os.environ["PROBREC_DATA"])


@pytest.fixture(scope="session")
def ratings():
    """(train, test) of 60 users by 40 items. Tests that share shapes share compilations."""
    return pr.split(pr.simulate_ratings(60, 40, rank=2, density=0.4), test=0.2)


@pytest.fixture(scope="session")
def counts():
    """(train, test) play counts."""
    return pr.split(pr.simulate_counts(60, 40, 800, rank=2), test=0.2)
