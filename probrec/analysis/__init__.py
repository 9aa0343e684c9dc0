"""Judging and reading fits."""
