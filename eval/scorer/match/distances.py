"""Edit distances between all the strings of two lists, and assignments on them."""

from collections import Counter
from collections.abc import Sequence, Sized
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist
from scipy.optimize import linear_sum_assignment

Matrix = NDArray[np.float64]

ned = Levenshtein.normalized_distance


def lengths(items: Sequence[Sized]) -> NDArray[np.int64]:
    return np.fromiter(map(len, items), dtype=np.int64)


def distinct(strings: Sequence[str]) -> tuple[list[str], list[int]]:
    """Return the distinct strings, and the index of each input string among them."""
    places: dict[str, int] = {}
    indices = [places.setdefault(string, len(places)) for string in strings]
    return list(places), indices


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype=np.uint32)


def ned_matrix(rows: Sequence[str], columns: Sequence[str]) -> Matrix:
    """Return the Levenshtein distances [rows, columns], each divided by the longer string's length."""
    (a, a_indices), (b, b_indices) = distinct(rows), distinct(columns)
    longer = np.maximum(np.maximum.outer(lengths(a), lengths(b)), 1)
    return (_edit_matrix(a, b) / longer)[np.ix_(a_indices, b_indices)]


def assign(costs: Matrix) -> dict[int, int]:
    """Solve the cheapest assignment of rows to columns. SciPy's way of breaking ties is part of the score."""
    rows, columns = linear_sum_assignment(costs)
    return dict(zip(rows.tolist(), columns.tolist(), strict=True))


def _edit_matrix(rows: list[str], columns: list[str]) -> NDArray[np.int32]:
    text = "".join(columns)
    if len(text) < 20_000 or text.isascii():
        return cdist(rows, columns, scorer=Levenshtein.distance, dtype=np.int32)
    # RapidFuzz is three times as fast on code points below 256. A distance depends only on which characters
    # are equal, so those of a few rows are numbered by frequency, and all others become 0.
    edits = np.empty((len(rows), len(columns)), dtype=np.int32)
    (alphabet, letters), ends = np.unique(code_points(text), return_inverse=True), np.cumsum(lengths(columns))
    places = list(map(slice, [0, *ends.tolist()], ends.tolist()))
    for batch in _batches(rows):
        counts = Counter(chain.from_iterable(rows[row] for row in batch))
        numbers = {ord(letter): number for number, (letter, _) in enumerate(counts.most_common(), 1)}
        table = np.zeros(0x110000, dtype=np.uint8 if len(numbers) < 256 else np.uint32)
        table[list(numbers)] = list(numbers.values())
        recoded = table[alphabet].take(letters).tobytes()
        text = recoded.decode("latin-1" if len(numbers) < 256 else "utf-32-le", "surrogatepass")
        choices = [rows[row].translate(numbers) for row in batch]
        edits[batch] = cdist([text[place] for place in places], choices, scorer=Levenshtein.distance).T
    return edits


def _batches(rows: list[str]) -> list[list[int]]:
    """Batch rows of similar length, with at most 255 distinct characters a batch unless one row has more."""
    batches, alphabet = list[list[int]](), set[str]()
    for row in np.argsort(lengths(rows), kind="stable").tolist():
        alphabet.update(rows[row])
        if not batches or len(alphabet) > 255:
            batches.append([])
            alphabet = set(rows[row])
        batches[-1].append(row)
    return batches
