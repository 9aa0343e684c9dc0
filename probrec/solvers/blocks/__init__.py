"""The block engine: ALS takes the mode of each step, and Gibbs a draw."""
