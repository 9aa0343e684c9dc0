"""Models, one generative story to a file, and baselines."""
