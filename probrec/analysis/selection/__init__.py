"""Correcting for self-selection."""
