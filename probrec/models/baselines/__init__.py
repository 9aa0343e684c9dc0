"""Methods that are not generative models, which every model must beat."""
