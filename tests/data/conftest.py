import os
from pathlib import Path

import pytest


@pytest.fixture
def data_folder():
    if not os.environ.get("PROBREC_DATA"):
        pytest.skip("set PROBREC_DATA to a folder that holds the public data sets")
    return Path(os.environ["PROBREC_DATA"])
