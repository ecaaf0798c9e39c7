"""Scores of one prediction against one reference."""

from rapidfuzz.distance import Levenshtein


def edit_distance(prediction: str, reference: str) -> float:
    """Return the Levenshtein distance over the longer length, from 0 (equal) to 1.

    Any run of whitespace counts as one space.
    """
    a, b = " ".join(prediction.split()), " ".join(reference.split())
    return Levenshtein.distance(a, b, score_hint=64) / max(len(a), len(b), 1)  # a hint makes near texts quick
