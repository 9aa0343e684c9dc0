"""Simulated data, for examples, tests and studies."""
