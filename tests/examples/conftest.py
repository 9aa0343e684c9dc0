import importlib
from pathlib import Path

import matplotlib.pyplot as plt
import pytest


@pytest.fixture
def study(tmp_path, monkeypatch, capsys):
    """Run a study in an empty folder; check that it prints its tables and draws its figures."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    monkeypatch.chdir(tmp_path)

    def run(name, figures, *options):
        tables = importlib.import_module(name).main(["--quick", *options])
        printed = capsys.readouterr().out
        assert all(f"\n{title}\n" in printed for title in tables)
        saved = list(tmp_path.glob(f"{name}*.png"))
        assert len(saved) == figures
        assert all(plt.imread(path).std() > 0.05 for path in saved)
        return tables

    return run
