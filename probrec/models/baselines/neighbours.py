"""Nearest neighbours, among users or among items."""

import inspect

from probrec.models.baselines import voting
from probrec.models.baselines.knn_settings import KNN
from probrec.serving.fitted import Fitted

_SETTINGS = inspect.getdoc(KNN)


class UserKNN(KNN):
    __doc__ = f"Predicts from similar users who rated the item. A row is a user.\n\n{_SETTINGS}"

    side = "user"

    def scorer(self, fit: Fitted) -> voting.ByUsers:
        return voting.ByUsers(fit)


class ItemKNN(KNN):
    __doc__ = f"Predicts from similar items that the user rated. A row is an item.\n\n{_SETTINGS}"

    side = "item"

    def scorer(self, fit: Fitted) -> voting.ByItems:
        return voting.ByItems(fit)
