"""Models and baselines."""
