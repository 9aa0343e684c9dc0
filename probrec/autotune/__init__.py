"""Choosing the settings that a model leaves open, from the training data alone."""

from probrec.autotune.search import choose, guessed

__all__ = ["choose", "guessed"]
