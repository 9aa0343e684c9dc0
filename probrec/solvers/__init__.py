"""Ways to fit a model, one algorithm to a file."""
