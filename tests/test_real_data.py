"""The defaults on one fold of MovieLens 100K. benchmarks/test_accuracy.py has the long runs."""

import re
import runpy
from pathlib import Path

import pytest

import probrec as pr

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.real_data


@pytest.fixture(scope="module")
def fold(data_folder):
    return pr.datasets.movielens_100k_fold(1, data_folder)


def rmse(model, fold):
    return pr.evaluate(pr.fit(model, fold[0], progress=False), fold[1], k=None)["rmse"]


def test_the_default_model(fold):
    """A failed convergence check is an error here."""
    assert rmse(pr.MF(), fold) <= 0.871


@pytest.mark.parametrize("model", [pr.GaussianNMF(), pr.ItemKNN()], ids=["GaussianNMF", "ItemKNN"])
def test_it_does_better_than_biases_alone(fold, model):
    assert rmse(model, fold) < rmse(pr.Biases(), fold) - 0.015


def test_the_order_of_the_fills(fold):
    models = [pr.ImputedSVD(fill="zero"), pr.GlobalMean(), pr.ImputedSVD(fill="mean")]
    models += [pr.Biases(), pr.ImputedSVD(fill="biases"), pr.GaussianMF()]
    errors = [rmse(model, fold) for model in models]
    assert errors == sorted(errors, reverse=True)
    assert errors[0] > 2 * errors[1]


def test_implicit_lists_from_what_was_rated(fold):
    train, test = fold
    events = pr.Interactions.from_frame(train.to_frame(), value=False, items=train.items)
    fit = pr.fit(pr.ImplicitMF(), events, progress=False)
    assert pr.evaluate(fit, test, threshold=4)["ndcg@10"] >= 0.42


def test_poisson_lists_from_what_was_rated(fold):
    train, test = fold
    events = pr.Interactions.from_frame(train.to_frame()[["user", "item"]])
    assert pr.evaluate(pr.fit(pr.PoissonNMF(), events, progress=False), test)["ndcg@10"] >= 0.38


@pytest.mark.filterwarnings("ignore:This Popularity makes no use")
@pytest.mark.parametrize(
    ("block", "folder", "protocols"),
    [
        (0, "beauty", {"table": "beauty"}),
        (1, "yoochoose", {"table": "yoochoose", "each": "yoochoose_each"}),
        (2, "ml-100k", {"table": "cold_films"}),
    ],
)
def test_the_manuals_protocols_are_the_benchmarks(
    block, folder, protocols, data_folder, monkeypatch
):
    """By `Popularity`'s rows, since `Choice` takes minutes."""
    if not (data_folder / folder).exists():
        pytest.skip(f"PROBREC_DATA has no {folder}")
    page, names = (ROOT / "docs/protocols.md").read_text(), {}
    monkeypatch.setenv("PROBREC_DATA", str(data_folder.resolve()))
    monkeypatch.chdir(data_folder)
    code = re.findall(r"^```py\n(.*?)^```", page, re.M | re.S)[block]
    exec(code.replace(', "Choice": pr.Choice()', ""), names)
    for table, protocol in protocols.items():
        train, test, options = runpy.run_path(str(ROOT / "benchmarks/protocols.py"))[protocol]()
        scores = pr.evaluate(pr.fit(pr.Popularity(), train), test, **options)[options["metrics"]]
        assert names[table].loc["Popularity", scores.index].tolist() == pytest.approx(list(scores))
        assert f"| `Popularity` | {' | '.join(f'{score:.4f}' for score in scores)} |" in page
