"""Held-out users, groups, tables, cross-validation and tuning."""

import dataclasses
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import probrec as pr

PLAYS = pr.simulate_counts(60, 40, 800, rank=2)
MODELS = {"popular": pr.Popularity(), "kNN": pr.ItemKNN()}
QUIET = {"progress": False}


@pytest.fixture(scope="module")
def arriving():
    """Ratings whose users come one after another, so that the latest ones are new."""
    data = pr.simulate_ratings(60, 40, rank=2, density=0.4)
    time = data.user_index + np.random.default_rng(0).uniform(0, 10, len(data))
    return dataclasses.replace(data, time=time)


@pytest.fixture(scope="module")
def temporal(arriving):
    train, test = pr.split(arriving, 0.3, by="time")
    return {name: pr.fit(model, train) for name, model in MODELS.items()}, test


def test_held_out_users_are_scored_from_their_histories(arriving):
    train, history, test = pr.split_users(arriving, 0.3, 0.4)
    fit = pr.fit(pr.GaussianMF(2, 0.6, 0.5, 0.4), train, **QUIET)
    found, blind = pr.evaluate(fit, test, history=history), pr.evaluate(fit, test)
    expected = pr.evaluate(fit.fold_in(history), test)
    names = ["rmse", "ndcg@10", "unknown", "users_cold"]
    assert found[names].tolist() == pytest.approx(expected[names].tolist(), abs=1e-4)
    assert found["rmse"] < blind["rmse"]
    assert blind["users_cold"] == blind["users_ranked"]
    lists = fit.recommend(history=history)
    theirs = pr.evaluate(lists, test, train=train, history=history.to_frame())
    pd.testing.assert_series_equal(theirs.filter(like="@"), found.filter(like="@"))
    echo = pr.evaluate(history.to_frame()[["user", "item"]], test, train=train, history=history)
    assert echo["listed_seen"] > echo["ndcg@10"] == 0


def test_leave_last_out_ranks_every_user(arriving):
    train, test = pr.split(arriving, 1, by="latest")
    fit = pr.fit(pr.Popularity(), train)
    assert pr.evaluate(fit, test)[["users_ranked", "users_skipped"]].tolist() == [60, 0]
    assert pr.evaluate(fit, test, threshold=4)["users_skipped"] > 0


@pytest.mark.parametrize("groups", ["cold_users", "cold_items", "activity", "popularity", "side"])
def test_a_groups_results_are_those_of_its_entries_alone(temporal, groups):
    fits, test = temporal
    train = fits["kNN"].data
    test = test.with_features(items=pd.DataFrame({"side": test.items % 2}, test.items))
    users, items = train.user_counts[test.user_index], train.item_counts[test.item_index]
    label = {
        "cold_users": users == 0,
        "cold_items": items == 0,
        "activity": np.frexp(users)[1],
        "popularity": np.frexp(items)[1],
        "side": test.item_index % 2,
    }[groups]
    options = {"metrics": ["rmse", "ndcg@5", "map@5", "novelty@5", "auc"], "threshold": 4}
    table = pr.compare(fits, test, groups=groups, **options)
    assert table.index.names == [groups, "fit"]
    expected = [pr.compare(fits, test.take(label == n), **options) for n in np.unique(label)]
    np.testing.assert_allclose(table, pd.concat(expected)[table.columns], atol=1e-12)
    by_label = pr.evaluate(fits["kNN"], test, groups=label, **options)
    np.testing.assert_allclose(by_label["rmse"], table["rmse"][1::2])


def test_the_default_view_is_brief_and_tells_of_cold_users(temporal):
    table = pr.compare(*temporal)
    by_group = pr.compare(*temporal, groups="cold_users")
    assert table["warm_ndcg@10"].tolist() == by_group.loc["warm", "ndcg@10"].tolist()
    cold, ranked = table.loc["kNN", ["users_cold", "users_ranked"]].astype(int)
    assert 0 < cold == by_group.loc[("cold", "kNN"), "users_ranked"]
    for text in (repr(table), table._repr_html_()):
        assert f"{cold} of {ranked} ranked users are cold" in text
        assert "warm_ndcg@10" in text
        assert "gini" not in text
        assert "..." not in text
    assert "gini@10" in repr(table[["gini@10"]])


def test_exports_escape_names_and_mark_the_best(tmp_path):
    index = pd.Index(["[a]_b & 5% $x^2$", "c|d\\ <b>*e*\n#{f}~"], name="fit")
    columns = {"rmse": [0.9, 0.8], "rmse_se": 0.01, "hit@5": [0.25, np.nan]}
    table = pr.Table(columns, index)
    assert table.to_latex(digits=2).splitlines() == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"fit & rmse & hit@5 \\",
        r"\midrule",
        r"{[}a{]}\_b \& 5\% \$x\textasciicircum{}2\$ & $0.90 \pm 0.01$ & "
        r"{\boldmath\bfseries 0.25} \\",
        r"c\textbar{}d\textbackslash{} \textless{}b\textgreater{}{*}e{*} \#\{f\}\textasciitilde{} "
        r"& {\boldmath\bfseries $0.80 \pm 0.01$} & - \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    table.to_markdown(tmp_path / "table.md", metrics=["rmse"])
    assert (tmp_path / "table.md").read_text("utf-8").splitlines() == [
        "| fit | rmse |",
        "| --- | ---: |",
        r"| \[a\]\_b \& 5% \$x^2\$ | 0.900 ± 0.010 |",
        r"| c\|d\\ \<b\>\*e\* #{f}\~ | **0.800 ± 0.010** |",
    ]
    assert "<b>" not in table._repr_html_()


def their_knn(request):
    assert list(request.cells) == ["user", "item"]
    fit = pr.fit(pr.ItemKNN(), request.train)
    return fit.recommend(request.cells["user"], history=request.history)


@pytest.mark.parametrize("by", ["random", "new_users"])
def test_cross_validation_is_the_loop_that_it_saves(by):
    runs = pr.cross_validate(MODELS | {"theirs": their_knn}, PLAYS, 3, by=by, **QUIET)
    assert runs[["model", "fold"]].to_numpy().tolist() == [
        [name, fold] for name in (*MODELS, "theirs") for fold in range(3)
    ]
    expected = [
        pr.evaluate(pr.fit(pr.ItemKNN(), train), test, history=next(iter(middle), None))["ndcg@10"]
        for train, *middle, test in pr.kfold(PLAYS, 3, by=by)
    ]
    assert runs["ndcg@10"].tolist()[3:] == 2 * expected


def test_a_validation_part_is_kept_out_of_the_lists():
    train, validation, test = parts = pr.split(PLAYS, 0.2, 0.2)
    runs = pr.cross_validate(MODELS, folds=[parts], metrics="ndcg@10", **QUIET)
    expected = pr.evaluate(pr.fit(pr.ItemKNN(), train), test, exclude=validation)
    names = ["ndcg@10", "ndcg@10_se"]
    assert pr.summarize(runs).loc["kNN", names].tolist() == expected[names].tolist()


def test_the_summary_is_the_corrected_resampled_t_test():
    runs = pr.cross_validate(MODELS, PLAYS, 4, seeds=2, metrics="ndcg@10", **QUIET)
    table = pr.summarize(runs)
    first, second = runs.query("seed == 0")["ndcg@10"].to_numpy().reshape(2, 4)
    widening = np.sqrt(1 + 4 / 3)
    plain = stats.ttest_rel(second, first)
    expected = {
        "ndcg@10": second.mean(),
        "ndcg@10_se": stats.sem(second) * widening,
        "ndcg@10_diff": np.mean(second - first),
        "ndcg@10_diff_se": stats.sem(second - first) * widening,
        "ndcg@10_diff_p": 2 * stats.t.sf(abs(plain.statistic) / widening, 3),
    }
    assert table.loc["kNN", list(expected)].to_dict() == pytest.approx(expected)
    ax = pr.plots.comparison(table, "ndcg@10", ax=Figure().subplots())
    ends = ax.collections[0].get_segments()[1][:, 0]
    assert ends == pytest.approx(stats.t.interval(0.95, 3, second.mean(), expected["ndcg@10_se"]))
    assert pr.summarize(runs, "kNN")["ndcg@10_diff"].tolist() == [-expected["ndcg@10_diff"], 0]


def test_rolling_folds_are_summarized_by_group(arriving):
    options = {"by": "time", "groups": "cold_users", "metrics": ["ndcg@5", "rmse"]} | QUIET
    runs = pr.cross_validate(MODELS, arriving, 2, **options)
    table = pr.summarize(runs)
    assert table["rmse"].isna().tolist() == [True, False] * 2
    assert table.to_markdown().startswith("| group | model | ndcg@5 | rmse |")
    warm = runs.query("group == 'warm' and model == 'kNN'")
    assert table.loc[("warm", "kNN"), "ndcg@5"] == pytest.approx(warm["ndcg@5"].mean())


def test_a_run_resumes_and_refuses_the_file_of_another(tmp_path):
    calls = []

    def failing(request):
        calls.append(request.seed)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return their_knn(request)

    models, options = {**MODELS, "theirs": failing}, {"checkpoint": tmp_path / "run"} | QUIET
    with pytest.raises(KeyboardInterrupt):
        pr.cross_validate(models, PLAYS, 2, **options)
    resumed = pr.cross_validate(models, PLAYS, 2, **options)
    assert len(calls) == 3
    pd.testing.assert_frame_equal(resumed, pr.cross_validate(models, PLAYS, 2, **QUIET))
    calls[:] = [None] * 5
    pr.cross_validate(models, PLAYS, 2, seeds=2, **options)
    assert calls[5:] == [1, 1]

    other = dataclasses.replace(PLAYS, value=PLAYS.value + 1)
    for arguments, changes, cause in [
        ((models, other, 2), {}, "folds or options"),
        ((models, PLAYS, 2), {"seed": 1}, "folds or options"),
        ((models, PLAYS, 2), {"k": 5}, "folds or options"),
        (({"kNN": pr.ItemKNN(k=3)}, PLAYS, 2), {}, "'kNN' differs"),
    ]:
        with pytest.raises(ValueError, match=f"another experiment.*{cause}"):
            pr.cross_validate(*arguments, **options | changes)
    (tmp_path / "run").write_text("notes")
    with pytest.raises(ValueError, match="run"):
        pr.cross_validate(models, PLAYS, 2, **options)
    assert (tmp_path / "run").read_text() == "notes"


def test_tuning_over_folds_is_cross_validation():
    model, trials = pr.tune(pr.ItemKNN(), PLAYS, k=[1, 20], folds=3, **QUIET)
    models = {k: pr.ItemKNN(k=k) for k in (1, 20)}
    table = pr.summarize(pr.cross_validate(models, PLAYS, 3, **QUIET))
    np.testing.assert_allclose(trials[["ndcg@10", "ndcg@10_se"]], table[["ndcg@10", "ndcg@10_se"]])
    assert model.k == table["ndcg@10"].idxmax()


def test_tuning_validates_as_its_data_was_split(arriving):
    def trials(data, **options):
        return pr.tune(pr.ItemKNN(), data, k=[1, 20], metric="ndcg@5", **options, **QUIET).trials

    train = pr.split_users(PLAYS, test=0.4)[0]
    rest, history, validation = pr.split_users(train, 0.2, 0.4)
    pd.testing.assert_frame_equal(
        trials(train), trials(rest, validation=validation, history=history)
    )
    train = pr.split(arriving, 1, by="latest")[0]
    rest, validation = pr.split(train, 1, by="latest")
    pd.testing.assert_frame_equal(trials(train), trials(rest, validation=validation))


def test_tuning_reaches_the_settings_of_parts(ratings):
    def with_scale(scale):
        return pr.MF(2, pr.likelihoods.Gaussian(0.4), pr.priors.Normal(scale, 0.5))

    train, validation = ratings
    options = {"validation": validation, "solver": pr.ALS()} | QUIET
    model, trials = pr.tune(
        with_scale(1.0), train, {"factor_prior.prior_scale": [0.01, 0.6]}, **options
    )
    assert model.factor_prior.prior_scale == 0.6
    expected = pr.evaluate(pr.fit(with_scale(0.01), train, pr.ALS(), **QUIET), validation, None)
    assert trials["rmse"][0] == expected["rmse"]
    with pytest.raises(ValueError, match="has no setting 'prior_scale'"):
        pr.tune(pr.MF(), train, factor_prior__prior_scale=[1])


def test_tuning_over_ranges_is_seeded(capfd):
    space = {"k": pr.Range(1, 30, log=True), "shrinkage": pr.Range(0.0, 50), "min_overlap": [1, 2]}
    first, second = (pr.tune(pr.ItemKNN(), PLAYS, space, trials=4, **QUIET) for _ in range(2))
    pd.testing.assert_frame_equal(first.trials, second.trials)
    assert (
        first.trials["shrinkage"].between(0, 50).sum() == first.trials["shrinkage"].nunique() == 4
    )
    assert first.model.k == first.trials["k"][first.trials["ndcg@10"].idxmax()]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pr.cross_validate([pr.MF()], PLAYS), "dictionary"),
        (lambda: pr.cross_validate({"a": pr.MF}, PLAYS), "must be a model"),
        (lambda: pr.cross_validate(MODELS), "data must be"),
        (lambda: pr.cross_validate(MODELS, folds=pr.split(PLAYS)), r"\[\(train, test\)\]"),
        (lambda: pr.cross_validate(MODELS, PLAYS, seeds=0), "seeds must be"),
        (lambda: pr.cross_validate({"a": pr.MF()}, PLAYS, metrics=["ncdg"]), "no metric"),
        (lambda: pr.summarize(pd.DataFrame()), "cross_validate's frame"),
        (lambda: pr.tune(pr.ItemKNN(), PLAYS, k=pr.Range(5, 1)), "low < high"),
        (lambda: pr.tune(pr.ItemKNN(), PLAYS, k=[1], folds=2, validation=0.1), "not both"),
        (lambda: pr.evaluate(pr.fit(pr.Popularity(), PLAYS), PLAYS, groups="age"), "no 'age'"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("candidates", [None, range(30), {0: range(30), 1: range(5, 40)}])
@pytest.mark.parametrize("form", ["items", "dictionary", "frame"])
def test_a_validation_part_and_exclude_both_apply(form, candidates):
    train, validation, test = parts = pr.split(PLAYS, 0.2, 0.2)
    popular = train.items[np.argsort(-train.item_counts)[:3]]
    pairs = pd.MultiIndex.from_product([train.users, popular], names=["user", "item"]).to_frame(
        False
    )
    exclude = {"items": popular, "dictionary": dict.fromkeys(train.users, popular), "frame": pairs}
    both = pd.concat([pairs, validation.to_frame()[["user", "item"]]])
    fit = pr.fit(pr.ItemKNN(), train)
    expected = pr.evaluate(fit, test, metrics="ndcg", exclude=both, candidates=candidates)

    options = {"exclude": exclude[form], "candidates": candidates}
    models = {"ours": pr.ItemKNN(), "theirs": lambda request: fit.recommend(k=40)}
    runs = pr.cross_validate(models, folds=[parts], metrics="ndcg", **options, **QUIET)
    _, trials = pr.tune(
        pr.ItemKNN(), train, k=[fit.model.k], folds=[parts], options=options, **QUIET
    )
    assert [*runs["ndcg@10"], *trials["ndcg@10"]] == 3 * [expected["ndcg@10"]]


def test_a_series_of_groups_is_aligned_by_its_index(temporal):
    fits, test = temporal
    frame = test.to_frame().assign(odd=lambda f: f["user"] % 2)

    def by(groups):
        return pr.evaluate(fits["kNN"], test, metrics="rmse", groups=groups)

    expected, mixed = by(frame["odd"].to_numpy()), frame.sample(frac=1, random_state=0)
    by_user = mixed.groupby("user", sort=False)["odd"].first()
    filtered = frame["odd"].set_axis(2 * frame.index)
    for groups in (mixed["odd"], mixed.set_index(["item", "user"])["odd"], by_user, filtered):
        pd.testing.assert_frame_equal(by(groups), expected)
    with pytest.raises(ValueError, match="rename_axis"):
        by(by_user.rename_axis(None))


def test_a_series_follows_the_index_of_a_test_that_is_a_frame(temporal):
    fits, test = temporal
    frame = test.to_frame()
    mixed, odd, chances = (
        frame.sample(frac=1, random_state=0),
        frame["user"] % 2,
        1 / frame["value"],
    )
    options = {"fit": fits["kNN"], "metrics": ["rmse", "snips_rmse"]}
    expected = pr.evaluate(test=frame, groups=[*odd], propensities=[*chances], **options)
    for labels in (odd, odd[mixed.index]):
        found = pr.evaluate(test=mixed, groups=labels, propensities=chances, **options)
        pd.testing.assert_frame_equal(found, expected)


def test_a_value_that_is_not_finite_is_never_the_best():
    columns = {"log_density": [-np.inf, -np.inf], "rmse": [np.inf, np.nan], "auc": [np.inf, 0.5]}
    lines = pr.Table(columns, pd.Index(["a", "b"], name="fit")).to_markdown().splitlines()
    assert lines[2:] == ["| a | -inf | inf | inf |", "| b | -inf | - | **0.500** |"]


def top(request, k):
    return pr.fit(pr.Popularity(), request.train).recommend(k=k)


class Top:
    def __init__(self, k):
        self.k, self.calls = k, 0

    def __call__(self, request):
        self.calls += 1
        return top(request, self.k)

    def lists(self, request):
        return top(request, self.k)


def reading(config):
    return lambda request: top(request, config.K)


def closing_over(settings):
    return lambda request: top(request, **settings)


@pytest.mark.parametrize(
    "make",
    [
        lambda k: partial(top, k=k),
        lambda k: lambda request: top(request, k),
        lambda k: lambda request, k=k: top(request, k),
        lambda k: (
            (lambda request: top(request, 1)) if k == 1 else (lambda request: top(request, 10))
        ),
        lambda k: closing_over({"k": k}),
        lambda k: reading(type("Config", (), {"K": k})),
        lambda k: Top(k).lists,
        Top,
        lambda k: type("Top", (), {"k": k, "lists": Top.lists})().lists,
    ],
)
def test_a_checkpoint_knows_a_function_by_its_settings(make, tmp_path):
    def run(function, **options):
        options |= {"metrics": "hit", "checkpoint": tmp_path / "run"} | QUIET
        return pr.cross_validate({"top": function}, PLAYS, 2, **options)

    function = make(1)
    first = run(function)
    for same in (function, make(1)):
        pd.testing.assert_frame_equal(run(same), first)
    with pytest.raises(ValueError, match="'top' differs"):
        run(make(10))


def test_a_frame_is_taken_as_training_data():
    runs = [pr.cross_validate(MODELS, data, 2, **QUIET) for data in (PLAYS, PLAYS.to_frame())]
    np.testing.assert_allclose(*(each["ndcg@10"] for each in runs))
    trials = [pr.tune(pr.ItemKNN(), d, k=[5], **QUIET).trials for d in (PLAYS, PLAYS.to_frame())]
    pd.testing.assert_frame_equal(*trials)


def test_tune_takes_the_length_of_its_lists_from_the_options(counts):
    train, test = counts[:2]
    trials = pr.tune(pr.ItemKNN(), train, k=[5], validation=test, options={"k": 3}).trials
    expected = pr.evaluate(pr.fit(pr.ItemKNN(k=5), train), test, 3)["ndcg@3"]
    assert trials["ndcg@3"].tolist() == [expected]


@pytest.mark.parametrize("options", [{"k": [3, 5]}, {"metrics": "hit"}, {"groups": "activity"}])
def test_tune_refuses_options_that_give_several_numbers(counts, options):
    with pytest.raises(ValueError, match="compared by one number"):
        pr.tune(pr.ItemKNN(), counts[0], k=[5], options=options)


def test_cross_validate_refuses_no_seeds(counts):
    with pytest.raises(ValueError, match="seeds is empty"):
        pr.cross_validate({"popular": pr.Popularity()}, counts[0], 2, seeds=[])
