"""`Fit`, which users hold, and its export to ArviZ."""
