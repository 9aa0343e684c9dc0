import numpy as np
import pandas as pd
import pytest

import probrec as pr
from probrec.models import covariates


def test_history_is_the_svd_of_the_centred_indicator_matrix(ratings):
    train = ratings[0]
    listed = (train.to_sparse().toarray() != 0) / np.sqrt(train.user_counts)[:, None]
    left, values, _ = np.linalg.svd(listed - listed.mean(0))
    basis = covariates.learn_basis(train, "user", 5)
    history = covariates.covariates(train, "user", basis, train)["user_history"]
    np.testing.assert_allclose(train.user_counts @ history, 0, atol=1e-9)
    np.testing.assert_allclose(
        np.abs(history - history.mean(0)), np.abs(left[:, :5] * values[:5]), atol=1e-5
    )


@pytest.mark.slow
def test_side_features_give_unrated_items_personal_predictions():
    random = np.random.default_rng(0)
    items = pd.DataFrame(
        {"genre": random.choice(list("abc"), 60), "year": random.normal(1990, 9, 60)}
    )
    traits = np.column_stack([pd.get_dummies(items["genre"]), (items["year"] - 1990) / 9])
    values = (
        3
        + random.normal(0, 0.7, (80, 4)) @ traits.T.astype(float)
        + random.normal(0, 0.3, (80, 60))
    )
    data = pr.Interactions.from_matrix(np.where(random.random((80, 60)) < 0.5, values, np.nan))
    train, test = pr.split(data, by="item")
    model = pr.HierarchicalMF(rank=4, directions=4)
    blind = pr.fit(model, train, progress=False)
    informed = pr.fit(model, train.with_features(items=items), progress=False)
    assert not informed.predict(test)["known"].any()
    assert pr.evaluate(informed, test)["rmse"] < 0.5 * pr.evaluate(blind, test)["rmse"]
