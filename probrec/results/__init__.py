"""`Fit`, and what it delegates to."""
