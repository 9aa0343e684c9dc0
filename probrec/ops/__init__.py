"""Array kernels that know nothing of recommenders."""
