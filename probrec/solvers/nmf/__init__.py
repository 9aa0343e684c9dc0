"""Solvers for non-negative factors."""
