"""Sweeps: variants of one experiment, each trained and evaluated in processes of its own."""

from train.sweeps.command import sweep

__all__ = ["sweep"]
