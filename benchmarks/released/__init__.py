"""Whole jobs at the released size, on random weights, for a GPU that cannot download the real ones."""
