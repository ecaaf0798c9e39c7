"""Sweeps: variants of one experiment, trained and evaluated in processes of their own, and a report."""
