"""Scores of one prediction against one reference."""

from rapidfuzz.distance import Levenshtein


def edit_distance(prediction: str, reference: str) -> float:
    """Levenshtein distance over the longer length, from 0 (equal) to 1. Any whitespace is one space."""
    return Levenshtein.normalized_distance(" ".join(prediction.split()), " ".join(reference.split()))
