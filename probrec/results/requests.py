"""A fit as some users' histories see it."""

import dataclasses
from typing import Any, TypeVar

import numpy as np

from probrec.data.ids import append_ids, as_ids, match
from probrec.models.base import Context, side_of
from probrec.results import folding
from probrec.results.arrivals import accepted
from probrec.results.fitted import Fitted, Origin, in_its_precision

F = TypeVar("F", bound=Fitted)


@in_its_precision
def given(fit: F, history: Any, users: Any = None) -> F:
    """A fit that answers for the users with entries in `history`, and for `users` (default: all).

    It is for predictions, densities, lists and explanations alone: its `data` may hold only those
    users' entries, so ask `fit` about the training data. With no history it is `fit`.
    """
    if history is None:
        return fit
    new, data = accepted(fit, history, "history"), fit.data
    users = data.users if users is None else as_ids(users, "user").unique()
    ids = append_ids(new.users[np.unique(new.user_index)], users, "user")
    new = new.take(fit.positions(new.items, "item")[new.item_index] >= 0).reindex(ids, data.items)
    whole = data.extend(new)
    fields = {"data": whole, "context": Context.of(whole, fit.context.extras), "params": fit.params}
    if fit.scorer is None and any(side_of(name) == "user" for name in fit.params):
        fields = folding.fold_in(fit, new, "user")
    own = {
        n: a for n, a in vars(fields["context"]).items() if side_of(n) == "user" or n == "extras"
    }
    fields["context"] = fit.context.replace(**own)
    changed = new.reindex(whole.users, whole.items).user_counts > 0
    origin = Origin(fit, match(data.users, whole.users, "user"), changed, ids)
    part = dataclasses.replace(fit, **fields)  # type: ignore[arg-type]
    vars(part)["origin"] = origin
    return part
