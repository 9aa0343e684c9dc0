"""Solvers that follow gradients."""
