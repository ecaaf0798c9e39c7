"""Pair the pieces of the ground truth with those of the prediction."""
