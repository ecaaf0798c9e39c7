"""Edit distances between all the strings of two lists, and assignments on them."""

from collections import Counter
from collections.abc import Iterator, Sequence, Sized

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist
from scipy.optimize import linear_sum_assignment

Matrix = NDArray[np.float64]

ned = Levenshtein.normalized_distance


def lengths(items: Sequence[Sized]) -> NDArray[np.int64]:
    return np.array([len(item) for item in items], dtype=np.int64)


def distinct(strings: Sequence[str]) -> tuple[list[str], list[int]]:
    """Each string once, and where each of the input's is in that list."""
    places: dict[str, int] = {}
    indices = [places.setdefault(string, len(places)) for string in strings]
    return list(places), indices


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype=np.uint32)


def ned_matrix(rows: Sequence[str], columns: Sequence[str]) -> Matrix:
    """Levenshtein distance over the longer length, [rows, columns]."""
    (a, a_indices), (b, b_indices) = distinct(rows), distinct(columns)
    longer = np.maximum(np.maximum.outer(lengths(a), lengths(b)), 1)
    return (_edit_matrix(a, b) / longer)[np.ix_(a_indices, b_indices)]


def assign(costs: Matrix) -> dict[int, int]:
    """The cheapest column for each row that gets one. SciPy's way of breaking ties is part of the score."""
    rows, columns = linear_sum_assignment(costs)
    return dict(zip(rows.tolist(), columns.tolist(), strict=True))


def _edit_matrix(rows: list[str], columns: list[str]) -> NDArray[np.int32]:
    text = "".join(columns)
    if len(text) < 20_000 or text.isascii():
        return cdist(rows, columns, scorer=Levenshtein.distance, dtype=np.int32)
    # RapidFuzz is three times as fast on code points below 256. A distance depends only on which characters
    # are equal, so those of a few rows are numbered by frequency, and all others become 0.
    edits = np.empty((len(rows), len(columns)), dtype=np.int32)
    points, ends = code_points(text), np.cumsum(lengths(columns)).tolist()
    for batch, alphabet in _batches(rows):
        numbers = {ord(character): number for number, (character, _) in enumerate(alphabet.most_common(), 1)}
        table = np.zeros(0x110000, dtype=np.uint32)
        table[list(numbers)] = list(numbers.values())
        recoded = table.take(points).tobytes().decode("utf-32-le", "surrogatepass")
        edits[batch] = cdist(
            [row.translate(numbers) for row in rows[batch]],
            [recoded[start:end] for start, end in zip([0, *ends], ends, strict=False)],
            scorer=Levenshtein.distance,
        )
    return edits


def _batches(rows: list[str]) -> Iterator[tuple[slice, Counter[str]]]:
    """Stretches of rows that have few different characters between them, and the counts of those."""
    start, alphabet = 0, Counter[str]()
    for end, row in enumerate(rows, 1):
        alphabet.update(row)
        if len(alphabet) > 255 or end == len(rows):
            yield slice(start, end), alphabet
            start, alphabet = end, Counter()
