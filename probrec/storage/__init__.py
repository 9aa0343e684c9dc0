"""Saving a fit to one file, and reading files of every format version."""
