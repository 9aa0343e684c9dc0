"""Methods with no generative story, which every model must beat."""
