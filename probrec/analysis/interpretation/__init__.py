"""What a model assumes, and what a fit has learned."""
