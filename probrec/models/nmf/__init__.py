"""Factorizations into non-negative parts."""
