"""What a user's picking an item says of the item, and so of that user's rating of it.

The hierarchical prior regresses an item's row on its history x, the sum of its n raters' basis
vectors V_u over sqrt(n). A training cell is inside its own history, and a cell that is asked for is
not. To treat them alike, the user joins the history, which adds V_u / sqrt(n + 1) to x. With the
coefficients B and the user's factors p_u, followed by a 1, the predictor gains

    p_u . B' V_u / (sqrt(n + 1) (1 + n l))

Here l is one entry's precision over the prior's, averaged over the directions of a row, so the last
factor is the prior's share in the row. An item with no entries had a typical item's history, which
the user's then replaces. The like change in the user's own, far longer history is negligible.

The gain is the inner product of two numbers for the user, `user_own_pick`, and two for the item.
"""

import numpy as np

from probrec.core import Params, described
from probrec.data import Interactions
from probrec.data.inclusion import chosen

_DRAWS = 50
"""Their mean has a seventh of the posterior's error, in what is itself a small correction."""


def learn(draws: Params, extras: Params, data: Interactions, precision: float) -> Params:
    """The extras, from the posterior's draws. `precision` is that of a typical entry's noise."""
    vectors, origin = extras["basis_of_items"], extras["origin_of_items"]
    counts, count = chosen(data).user_counts, len(draws["user_rows"])
    numbers = range(0, count, 1 | count // _DRAWS)  # odd, as neighbours err in opposite directions
    gains, information = np.zeros((data.n_users, 2)), 0.0
    for number in numbers:
        users = np.column_stack([draws["user_rows"][number, :, :-1], np.ones(data.n_users)])
        slopes = draws["coefficients_of_items"][number, 1 : 1 + len(origin)]
        gains += np.column_stack([(vectors @ slopes * users).sum(1), users @ (origin @ slopes)])
        moment = precision * (users.T * (counts / counts.sum())) @ users
        information += (
            np.linalg.solve(draws["precision_of_items"][number], moment).diagonal().mean()
        )
    # An item that training lacks is a rare one, unless whole items or later times were held out.
    is_rare, part = True, data.part
    while part is not None:
        is_rare, part = is_rare and part.by not in ("item", "time"), part.parent
    learned = {
        "user_own_pick": (counts > 0)[:, None] * gains / len(numbers),
        "information_of_an_entry": information / len(numbers),
        "own_pick_of_unknown_items": is_rare * np.array([1.0, -1.0]),
    }
    return extended(learned | {"item_traits": extras["item_traits"]}, data)


def extended(extras: Params, data: Interactions) -> Params:
    """`extras` for the catalogues of `data`. A new user has no basis vector, and so no gain.

    An item with features and no entries is taken for a new one, whose features say what it is like.
    """
    if (users := extras.get("user_own_pick")) is None:
        return extras
    counts = chosen(data).item_counts
    shares = 1 / (np.sqrt(counts + 1) * (1 + counts * extras["information_of_an_entry"]))
    items = np.column_stack([shares, 0 * shares])
    unrated = np.outer(~described(extras, data, "item"), extras["own_pick_of_unknown_items"])
    return extras | {
        "user_own_pick": np.pad(users, ((0, data.n_users - len(users)), (0, 0))),
        "item_own_pick": np.where(counts[:, None] > 0, items, unrated),
    }
