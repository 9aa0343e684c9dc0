import os
from pathlib import Path

import pytest

import probrec as pr

os.environ["MPLBACKEND"] = "Agg"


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
