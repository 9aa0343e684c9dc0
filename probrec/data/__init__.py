"""Interactions and their ids, files, splits, public data sets and simulators."""

from probrec.data import datasets
from probrec.data.archive import from_arrays, to_arrays
from probrec.data.cells import cells_of, columns_of
from probrec.data.content import feature_rows, later_rows
from probrec.data.features import encode_features
from probrec.data.files.reader import read
from probrec.data.ids import locate
from probrec.data.interactions import Interactions, as_interactions, require_entries
from probrec.data.kfolds import kfold
from probrec.data.simulation.entries import simulate_counts, simulate_ratings
from probrec.data.simulation.films import simulate_films
from probrec.data.simulation.population import Population, simulate_selection
from probrec.data.splits import split
from probrec.data.user_splits import split_users

__all__ = [
    "Interactions",
    "Population",
    "as_interactions",
    "cells_of",
    "columns_of",
    "datasets",
    "encode_features",
    "feature_rows",
    "from_arrays",
    "kfold",
    "later_rows",
    "locate",
    "read",
    "require_entries",
    "simulate_counts",
    "simulate_films",
    "simulate_ratings",
    "simulate_selection",
    "split",
    "split_users",
    "to_arrays",
]
