"""The sources of evidence that `Choice` weighs, and what the author of another needs."""

from probrec.models.sources.history import History, Weighing
from probrec.models.sources.item_field import ItemField
from probrec.models.sources.low_rank import LowRank
from probrec.models.sources.popularity import Popularity
from probrec.models.sources.repeat_picks import Repeats
from probrec.models.sources.side_features import Content
from probrec.models.sources.source import Source
from probrec.models.sources.transitions import Transitions

__all__ = [
    "Content",
    "History",
    "ItemField",
    "LowRank",
    "Popularity",
    "Repeats",
    "Source",
    "Transitions",
    "Weighing",
]
