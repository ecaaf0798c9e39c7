"""Metrics for matched rows, and for the structure of a whole unit."""
