"""Probabilistic recommendation on JAX."""
