"""Ratings that are missing not at random."""
