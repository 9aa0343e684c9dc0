"""Interactions and their ids, files, splits, public data sets and simulators."""

from probrec.data.ids import locate
from probrec.data.interactions import Interactions, cells_of
from probrec.data.simulate import simulate_counts, simulate_ratings
from probrec.data.splits import kfold, split

__all__ = [
    "Interactions",
    "cells_of",
    "kfold",
    "locate",
    "simulate_counts",
    "simulate_ratings",
    "split",
]
