"""Fits against test data."""
