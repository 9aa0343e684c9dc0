"""Choosing the hyperparameters that were left out, from the training data alone."""

from probrec.autotune.search import choose, guessed

__all__ = ["choose", "guessed"]
