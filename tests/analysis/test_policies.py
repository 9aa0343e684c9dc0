"""`evaluate_policy` against plain formulas, and in simulations with a known value."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import probrec as pr
from probrec.analysis.policies import reward_models
from probrec.analysis.policies.impressions import Impressions, joint_codes
from probrec.analysis.policies.policy import read_policy
from tests import grid
from tests import log as logged

ITEMS, ESTIMATORS = 8, ["ips", "snips", "direct", "doubly_robust"]
QUALITY = np.linspace(-1, 1, ITEMS)


def as_log(frame, **options):
    context = [name for name in frame if name not in ("user", "item", "reward", "time", "weight")]
    return pr.Interactions.from_frame(frame, value="reward", context=context, **options)


def two_positions(p):
    """(users, 2, items) the probabilities of two items that are drawn in turn."""
    odds = p / (1 - p)
    return np.stack([p, p * (odds.sum(1, keepdims=True) - odds)], 1)


def simulated(seed, users=150, k=1):
    """A policy, a log in which each user has 1 to 19 lists, and each user's true value.

    Users differ in level and in taste, and the second position earns 60% of what the first does.
    """
    random = np.random.default_rng(seed)
    liking = QUALITY + random.normal(0, 0.7, (users, ITEMS))
    mean = expit(0.5 + liking + random.normal(0, 1, (users, 1)))[:, None] * np.c_[[1, 0.6]]
    old, new = softmax(random.normal(0, 0.5, liking.shape) - 0.3 * liking, 1), softmax(liking, 1)
    user = np.arange(users).repeat(random.integers(1, 20, users))
    item = (-np.log(old[user]) - random.gumbel(size=(len(user), ITEMS))).argsort(1)[:, :k].ravel()
    user, position = user.repeat(k), np.tile(np.arange(k), len(user))
    shown = pd.DataFrame({"user": user, "item": item, "position": position})
    shown["propensity"] = two_positions(old)[user, position, item]
    shown["reward"] = 1.0 * (random.random(len(user)) < mean[user, position, item])
    q = two_positions(new)[:, :k]
    policy = pd.DataFrame(
        np.indices(q.shape).reshape(3, -1).T, columns=["user", "position", "item"]
    )
    policy["probability"] = q.ravel()
    if k == 1:
        policy, shown = policy.drop(columns="position"), shown.drop(columns="position")
    return policy, shown, (q * mean[:, :k]).sum(2).mean(1)


POLICY, SHOWN, _ = simulated(0, users=30)
LISTS, SHOWN_LISTS, _ = simulated(0, users=30, k=2)


def evaluated(policy=POLICY, shown=SHOWN, **options):
    return pr.evaluate_policy(policy, as_log(shown), **options)


def assert_same(first, second):
    pd.testing.assert_frame_equal(first, second, atol=1e-9)


@pytest.mark.parametrize(
    ("k", "runs"),
    [
        pytest.param(2, 400, marks=pytest.mark.slow),
        *(pytest.param(k, 2000, marks=[pytest.mark.slow, pytest.mark.long]) for k in (1, 2)),
    ],
)
def test_estimates_are_unbiased_and_their_intervals_cover(k, runs):
    """The truth is that of the population, from which each log draws new users.

    In 400 runs, 85% and 95% are over three standard errors from 90%.
    """
    truth = simulated(10**6, users=100 * runs, k=k)[2].mean()
    tables = pd.concat(evaluated(*simulated(seed, k=k)[:2]) for seed in range(runs))
    errors = (tables["value"] - truth).groupby("estimator")
    covered = ((tables["value"] - truth).abs() < 1.645 * tables["se"]).groupby("estimator").mean()
    print(truth, errors.agg(["mean", "sem", "std"]).assign(covered=covered), sep="\n")
    for name in ("ips", "snips", "doubly_robust"):
        assert abs(errors.mean()[name]) < 3 * errors.sem()[name]
        assert 0.85 <= covered[name] <= 0.95
    assert errors.std()["doubly_robust"] < 0.8 * errors.std()["ips"]
    assert errors.mean()["direct"] < -0.03  # The default model knows nothing of tastes.


@pytest.mark.parametrize(("policy", "shown"), [(POLICY, SHOWN), (LISTS, SHOWN_LISTS)])
def test_estimates_follow_their_formulas(policy, shown, monkeypatch):
    monkeypatch.setattr(reward_models, "_BLOCK", 50)
    model = grid.quick_fit(pr.ItemKNN(), grid.data(value=grid.FRAME["value"] / 5))
    policy = policy.assign(m=model.predict(policy)["mean"])
    keys = [name for name in ("user", "position") if name in shown]
    direct = policy.assign(direct=policy["probability"] * policy["m"]).groupby(keys)["direct"].sum()
    rows = shown.merge(policy).merge(direct.reset_index())
    w, r = rows["probability"] / rows["propensity"], rows["reward"]
    snips = (w * r).sum() / w.sum()
    scores = pd.DataFrame(
        {
            "ips": w * r,
            "snips": snips + w * (r - snips) / w.mean(),
            "direct": rows["direct"],
            "doubly_robust": rows["direct"] + w * (r - rows["m"]),
        }
    )
    by_user = (scores - scores.mean()).groupby(rows["user"]).sum() / len(rows)
    table = evaluated(policy.sample(frac=1, random_state=0), shown, reward_model=model)
    assert table.index.tolist() == ESTIMATORS
    np.testing.assert_allclose(table["value"], scores.mean())
    np.testing.assert_allclose(table["se"], np.sqrt((by_user**2).sum() * 30 / 29))
    np.testing.assert_allclose(table["ess"], w.sum() ** 2 / (w**2).sum())
    np.testing.assert_allclose(table["mean_weight"], w.mean())


@pytest.mark.parametrize("most", [5, 10**6])
def test_pairs_are_numbered_as_pandas_numbers_them(most):
    first, second = np.random.default_rng(0).choice([0, 1, 3, most], (2, 100)).astype(np.int32)
    expected = pd.MultiIndex.from_arrays([first, second]).factorize()[0]
    np.testing.assert_array_equal(joint_codes(first, second), expected)


def test_repeating_a_users_rows_adds_no_precision():
    once, often = evaluated(), evaluated(shown=pd.concat([SHOWN] * 5))
    assert_same(once[["value", "se"]][:2], often[["value", "se"]][:2])


@pytest.mark.parametrize("model", [None, pr.ItemKNN()], ids=["default", "ItemKNN"])
def test_no_reward_of_a_list_enters_its_own_prediction(model):
    timed = SHOWN_LISTS.assign(time=np.arange(len(SHOWN_LISTS)) // 2).sample(frac=1, random_state=0)

    def predictions(shown):
        log = Impressions.of(as_log(shown), "propensity", None)
        policy = read_policy(LISTS, log, None, {})
        return np.array(reward_models.predicted_rewards(model, log, policy, 3, 0))

    before = predictions(timed)
    for time in (0, 7, 100):
        is_own = (timed["time"] == time).to_numpy()
        after = predictions(
            timed.assign(reward=np.where(is_own, 1 - timed["reward"], timed["reward"]))
        )
        np.testing.assert_array_equal(after[:, is_own], before[:, is_own])
        assert (after != before).any()


def test_the_default_model_finds_effects_of_users_items_and_positions():
    shown = pd.concat([SHOWN_LISTS] * 20)

    def reward(rows):
        return 100 + rows["user"] % 3 + QUALITY[rows["item"]] - 2 * rows["position"]

    means = (reward(LISTS) * LISTS["probability"]).groupby([LISTS["user"], LISTS["position"]]).sum()
    table = evaluated(LISTS, shown.assign(reward=reward(shown)))
    truth = shown.merge(means.rename("mean").reset_index())["mean"].mean()
    np.testing.assert_allclose(table["value"][2:], truth, atol=0.02)


def test_mass_on_what_the_log_never_showed():
    shown = pd.DataFrame({"user": list("aaab"), "item": list("xxyx"), "propensity": 0.5})
    policy = pd.DataFrame({"item": list("xyz"), "probability": [0.5, 0.3, 0.2]})
    table = evaluated(policy, shown.assign(reward=[1, 0, 0, 0]))
    assert table["unshown_items"].tolist() == pytest.approx([0.2] * 4)
    assert table["unshown_cells"].tolist() == pytest.approx([(3 * 0.2 + 0.5) / 4] * 4)

    swapped = pd.DataFrame({"item": list("yx"), "position": [1, 2], "probability": 1})
    shown = pd.DataFrame({"user": list("aabb"), "item": list("xyxy"), "position": [1, 2, 1, 2]})
    table = evaluated(swapped, shown.assign(propensity=1, reward=[1, 0, 0, 0]))
    columns = ["value", "ess", "mean_weight", "unshown_items", "unshown_cells"]
    assert table.loc["ips", columns].tolist() == [0, 0, 0, 1, 1]
    assert np.isnan(table.loc["snips", "value"])


def test_a_log_that_earned_nothing():
    assert (evaluated(shown=SHOWN.assign(reward=0))[["value", "se"]] == 0).all(axis=None)


def test_a_policy_may_leave_out_what_it_does_not_depend_on():
    anyone = pd.DataFrame({"item": range(ITEMS), "probability": softmax(QUALITY)})
    each = LISTS.drop(columns="probability").merge(anyone)
    columns = ["value", "se", "ess"]
    assert_same(evaluated(anyone, SHOWN_LISTS)[columns], evaluated(each, SHOWN_LISTS)[columns])


def test_a_policy_may_depend_on_the_context():
    shown = SHOWN.assign(device=pd.Categorical(np.resize(["phone", "tv", "tv"], len(SHOWN))))
    policy = pd.DataFrame({"device": ["tv", "phone", "watch"], "item": [1, 2, 3], "probability": 1})
    matches = shown["item"] == np.where(shown["device"] == "tv", 1, 2)
    expected = (matches * shown["reward"] / shown["propensity"]).mean()
    assert evaluated(policy, shown)["value"]["ips"] == pytest.approx(expected)


def test_ids_names_and_spare_rows_change_nothing():
    def named(frame):
        return frame.assign(user=frame["user"].map("u{:02}".format), item=frame["item"].astype(str))

    spare = pd.concat([LISTS, LISTS.assign(user=LISTS["user"] + 30, probability=0.9)])
    shown = named(SHOWN_LISTS).rename(columns={"position": "Rank", "propensity": "probability"})
    found = evaluated(named(spare), shown, propensity="probability")
    assert_same(found, evaluated(LISTS, SHOWN_LISTS))


def test_lists_without_their_order():
    """If the position does not matter, the probabilities of being listed at all will do."""
    anywhere = LISTS.groupby(["user", "item"], as_index=False)["probability"].sum()
    shown = SHOWN_LISTS.assign(propensity=2 / ITEMS, reward=3.0)
    table = evaluated(anywhere, shown, position=False)
    weights = shown.merge(anywhere)["probability"] * ITEMS / 2
    np.testing.assert_allclose(table["value"], [3 * weights.mean(), 3, 3, 3])


def test_ranks_are_ignored_along_with_the_logs_positions():
    lists = pd.DataFrame({"item": [6, 7], "rank": [0, 1], "probability": 1})
    shown = SHOWN_LISTS.assign(propensity=2 / ITEMS).rename(columns={"position": "rank"})
    expected = (shown["item"].isin([6, 7]) * shown["reward"]).mean() * ITEMS / 2
    assert evaluated(lists, shown, position=False)["value"]["ips"] == pytest.approx(expected)


def test_propensities_of_a_whole_list_are_not_quietly_taken_for_those_of_a_position():
    shown = pd.concat([SHOWN_LISTS] * 2).assign(propensity=2 / ITEMS)
    for policy, log in [(LISTS, shown), (POLICY, shown.drop(columns="position"))]:
        with pytest.warns(UserWarning, match="weights average 0.[45].*position=False"):
            evaluated(policy.assign(probability=1 / ITEMS), log)


def test_rewards_of_any_sign_and_repeated_cells_come_whole_from_a_file(tmp_path):
    shown = SHOWN_LISTS.assign(reward=np.resize([0, -1.5, 0.25, 0, 2], len(SHOWN_LISTS)))
    shown.to_csv(tmp_path / "log.csv", index=False)
    log = pr.read(tmp_path / "log.csv", value="reward", context=["position", "propensity"])
    expected = shown.merge(LISTS).eval("reward * probability / propensity").mean()
    assert pr.evaluate_policy(LISTS, log)["value"]["ips"] == pytest.approx(expected)


@pytest.mark.parametrize("first", [0, 1])
def test_a_fit_is_the_policy_of_its_lists(first):
    fit = grid.fitted("GaussianMF", "Gibbs")
    shown = SHOWN_LISTS.assign(position=pd.Categorical(SHOWN_LISTS["position"] + first))
    shown["user"] += 5  # The fit does not know the last five, nor the log its last items.
    users = shown["user"].unique()
    greedy = fit.recommend(users, 2, seen=True).assign(probability=1)
    random = fit.top_k_probabilities(users, 2, seen=True, positions=True)
    for by, frame, name in [("mean", greedy, "rank"), ("thompson", random, "position")]:
        frame[name] += first - 1
        assert_same(evaluated(fit, shown, by=by, seen=True), evaluated(frame, shown))
    unordered = shown.drop(columns="position")
    assert_same(evaluated(fit, unordered, k=2, seen=True), evaluated(greedy, unordered, k=2))


def test_a_fit_lists_and_predicts_in_each_rows_context():
    fit = logged.fitted("student ALS")
    shown = logged.FRAME[["user", "item", *logged.CONTEXT]].assign(propensity=0.04, reward=1.0)
    lists = pd.concat(
        fit.recommend(k=5, seen=True, context=context | {"slot/page": 0}).assign(**context)
        for context in shown[["device", "client"]].drop_duplicates().to_dict("records")
    )
    lists = lists.assign(**{"slot/page": lists["rank"] - 1}, probability=1)
    table = evaluated(fit, shown, position="slot/page", seen=True, reward_model=fit)
    assert_same(table, evaluated(lists, shown, position="slot/page", reward_model=fit))
    direct = fit.predict(shown.drop(columns="item").merge(lists))["mean"].mean()
    assert table["value"]["direct"] == pytest.approx(direct)


@pytest.mark.parametrize(
    ("value", "fault"), [(0, "0 or less"), (-0.1, "0 or less"), (1.01, "above 1")]
)
def test_impossible_propensities_are_refused(value, fault):
    with pytest.raises(ValueError, match=f"1 propensities .* {fault}; the first is in row 3"):
        evaluated(shown=SHOWN.assign(propensity=SHOWN["propensity"].mask(SHOWN.index == 3, value)))


def test_logs_that_cannot_be_used_are_refused():
    events = pr.Interactions.from_frame(SHOWN, value=False, context=["propensity"])
    for log, message in [
        (as_log(SHOWN).extend(as_log(SHOWN[:2].drop(columns="propensity"))), "2 .* are missing"),
        (as_log(SHOWN.drop(columns="propensity")), r"context=\['propensity'\]"),
        (SHOWN, "log must be Interactions"),
        (events, "no rewards"),
        (as_log(SHOWN.assign(weight=2.0)), "has weights"),
        (as_log(SHOWN.assign(rank=1, slot=2)), "position could be any"),
        (as_log(SHOWN[:1]), "one list"),
    ]:
        with pytest.raises(ValueError, match=message):
            pr.evaluate_policy(POLICY, log)


@pytest.mark.parametrize(
    ("policy", "shown", "options", "message"),
    [
        (POLICY[1:], SHOWN, {}, "sum to 0.* for user 0, not to 1"),
        (POLICY.eval("probability = probability / 2"), SHOWN, {}, "sum to 0.5"),
        (POLICY.assign(probability=2 / ITEMS), SHOWN, {}, "sum to 2, but the log seems"),
        (POLICY, SHOWN, {"k": 2}, "sum to 1 for user 0, not to 2"),
        (POLICY.assign(probability=np.nan), SHOWN, {}, "missing, below 0 or above 1"),
        (POLICY.query("user != 4"), SHOWN, {}, "shows nothing for user 4"),
        (POLICY[:0], SHOWN, {}, "shows nothing for user 0"),
        (pd.concat([POLICY, POLICY[9:10]]), SHOWN, {}, "several rows for the item 1 for user 1"),
        (POLICY.astype({"item": str}), SHOWN, {}, "not of the type"),
        (POLICY.astype({"user": str}), SHOWN, {}, "not of the type"),
        (POLICY.drop(columns="probability"), SHOWN, {}, "add probability=1"),
        (POLICY[:ITEMS].rename(columns={"user": "user_id"}), SHOWN, {}, "'user_id' and no"),
        (pr.Popularity(), SHOWN, {}, "must be a Fit"),
        (LISTS, SHOWN, {}, "the log has none"),
        (POLICY.assign(probability=2 / ITEMS), SHOWN_LISTS, {}, "positions=True"),
        (LISTS.eval("position = position + 1"), SHOWN_LISTS, {}, "nothing for user 0, position 0"),
        (LISTS, SHOWN_LISTS, {"k": 2}, "Leave k= out"),
        (POLICY, SHOWN, {"by": "thompson"}, "by= is for a policy that is a Fit"),
        (POLICY, SHOWN, {"reward_model": pr.EASE()}, "model of values"),
        (POLICY, SHOWN, {"folds": 1}, "2 or more"),
    ],
)
def test_policies_and_options_that_cannot_be_used_are_refused(policy, shown, options, message):
    with pytest.raises(ValueError, match=message):
        evaluated(policy, shown, **options)


@pytest.mark.parametrize(
    ("by", "name"), [("mean", "seeen"), ("sample", "positions"), ("thompson", "tail_quota")]
)
def test_an_option_that_the_fits_lists_do_not_take_is_refused(by, name):
    with pytest.raises(ValueError, match=f"{name}= is no option.*exclude, seen"):
        evaluated(grid.fitted("Popularity", "Direct"), by=by, **{name: 1})


def test_a_fit_that_cannot_fill_the_logs_positions_is_refused():
    fit = grid.fitted("Popularity", "Direct")
    with pytest.raises(ValueError, match=r"shows nothing for user 0.*seen=True"):
        evaluated(fit)
    with pytest.raises(ValueError, match="counted from 0 or from 1"):
        evaluated(fit, SHOWN.assign(position="top"))
