"""Find the wrong characters of two aligned streams, and charge each to a block."""

from collections.abc import Iterator, Sequence

import numpy as np

from eval.strict.align import Alignment, align
from eval.strict.characters import BULLET, CURRENCIES, LINE_END_HYPHEN
from eval.strict.content import Item
from eval.strict.moves import find_moves
from eval.strict.stream import COMMA, DIGIT, LETTER, SPACE, Indices, Mask, Stream

PASSAGE = 20  # so many inserted characters in a row are invented text, and no slip within a block
HOME = 0.3  # an item belongs with the one that holds the partners of at least this share of its characters
_BULLET_SPELLINGS = [ord(character) for character in " -*+•·●○■"]


class Comparison:
    """Two documents, aligned. Blocks that stand in another place come last in both streams."""

    def __init__(self, reference: Stream, prediction: Stream) -> None:
        alignment = align(reference, prediction)
        moves = find_moves(reference, prediction, alignment)
        self.moved: set[int] = set()
        if moves:
            wanted, written = [move.reference for move in moves], [move.prediction for move in moves]
            streams = reference.rearranged(wanted, wanted), prediction.rearranged(written, written)
            other = align(*streams)
            if _cost(*streams, other) < _cost(reference, prediction, alignment):
                (reference, prediction), alignment = streams, other
                self.moved = {move.item for move in moves}
        self.reference, self.prediction, self.approximated = reference, prediction, alignment.approximated

        partners = _slid(reference, alignment.partners)
        # The partners of the prediction's characters, and those of the reference's.
        self.sources = _slid(prediction, _inverse(partners, len(prediction)))
        self.partners = _inverse(self.sources, len(reference))
        self.wrong, self.inserted = _errors(reference, prediction, self.partners)
        # What may be left out is no part of the length, or leaving it out would change a score.
        is_optional = np.isin(reference.codes, (ord(BULLET), ord(LINE_END_HYPHEN)))
        self.counted = self.wrong | ~(is_optional | _spacing_of_maths(reference, prediction, self.partners))

    def numbers(self) -> tuple[list[str], list[str]]:
        """Return the numbers in the reference, and those in the prediction."""
        return (
            self.reference.numbers(_spacing_of_maths(self.reference, self.prediction, self.partners)),
            self.prediction.numbers(_spacing_of_maths(self.prediction, self.reference, self.sources)),
        )

    def insertions(self) -> Iterator[tuple[int, int, int]]:
        """Yield the start and end of each unpaired run of the prediction, and the reference's next index."""
        unpaired = self.sources < 0
        joined = np.pad(unpaired[:-1] & unpaired[1:] & (np.diff(self.prediction.items) == 0), 1)
        starts = np.flatnonzero(unpaired & ~joined[: len(unpaired)])
        ends = np.flatnonzero(unpaired & ~joined[1 : len(unpaired) + 1]) + 1
        places = np.maximum.accumulate(self.sources)[starts] + 1
        return zip(starts.tolist(), ends.tolist(), places.tolist(), strict=True)

    def homes(self) -> tuple[dict[int, int], dict[int, int]]:
        """Map the reference's items to their counterparts in the prediction, and the other way round."""
        return (
            _homes(self.reference, self.prediction, self.partners),
            _homes(self.prediction, self.reference, self.sources),
        )


def charge_insertions(
    comparison: Comparison, reference: Sequence[Item], prediction: Sequence[Item], homes: dict[int, int]
) -> Iterator[tuple[int, int, int | None, int | None]]:
    """Yield each inserted run's start and end, the item that it is a slip in, and the item that it follows.

    A run that is no slip in any item of the reference is invented.
    """
    items = comparison.reference.items
    runs = list(comparison.insertions())
    lengths = np.bincount([place for *_, place in runs], [end - start for start, end, _ in runs])
    for start, end, place in runs:
        around = [int(items[index]) for index in (place - 1, place) if 0 <= index < len(items)]
        written = int(comparison.prediction.items[start])
        owner: int | None = None
        if prediction[written].kind != "text":
            owner = homes.get(written)
        elif lengths[place] < PASSAGE:
            is_inside = around == [homes.get(written)] * 2  # as in a table that was read as text
            owner = next((item for item in around if is_inside or reference[item].kind == "text"), None)
        yield start, end, owner, around[0] if around else None


def _slid(stream: Stream, partners: Indices) -> Indices:
    """Of the places where a gap costs the same, choose the one that ends at the start of an item.

    Where "The cat." is missing before "The dog.", the gap is otherwise "cat. The".
    """
    partners, unpaired = partners.copy(), np.pad(partners < 0, 1)
    edges = np.flatnonzero(unpaired[1:] != unpaired[:-1]).reshape(-1, 2)
    firsts = np.maximum.accumulate(np.arange(len(stream)) * (np.diff(stream.items, prepend=-1) != 0))
    for start, end in edges[firsts[edges[:, 1] - 1] > edges[:, 0]].tolist():
        shift = end - int(firsts[end - 1])
        behind = slice(start - shift, start)
        if shift <= start and end < len(stream) and stream.items[end] == stream.items[end - 1]:
            is_same = stream.text[behind] == stream.text[end - shift : end]
            if is_same and (partners[behind] >= 0).all():
                partners[end - shift : end], partners[behind] = partners[behind].copy(), -1
    return partners


def _inverse(partners: Indices, length: int) -> Indices:
    inverse = np.full(length, -1)
    inverse[partners[partners >= 0]] = np.flatnonzero(partners >= 0)
    return inverse


def _cost(reference: Stream, prediction: Stream, alignment: Alignment) -> int:
    return sum(int(errors.sum()) for errors in _errors(reference, prediction, alignment.partners))


def _errors(reference: Stream, prediction: Stream, partners: Indices) -> tuple[Mask, Mask]:
    """Return masks of the reference's wrong or missing characters and the prediction's inserted ones."""
    sources, theirs = _inverse(partners, len(prediction)), np.append(prediction.codes, -1)[partners]
    wrong = (reference.codes != theirs) & ~_excused(reference, prediction, partners)
    excused = _excused(prediction, reference, sources)
    wrong[sources[excused & (sources >= 0)]] = False
    return wrong, (sources < 0) & ~excused


def _excused(stream: Stream, other: Stream, partners: Indices) -> Mask:
    """Mask the bullets, line-end hyphens and spaces that the other side spells differently or leaves out."""
    theirs = np.append(other.codes, 0)[partners]
    opens_number = (other.classes == DIGIT) | np.isin(other.codes, [ord(sign) for sign in CURRENCIES])
    around = np.pad(stream.classes, 1)
    parts_two = (around[:-2] == around[2:]) & np.isin(around[2:], (LETTER, DIGIT))
    is_sign = np.isin(theirs, (ord("-"), ord("+"))) & np.append(opens_number, False)[partners + 1]
    bullets = np.where(partners < 0, ~parts_two, np.isin(theirs, _BULLET_SPELLINGS) & ~is_sign)
    hyphens = (partners < 0) | (theirs == ord("-"))
    marks = (stream.codes == ord(BULLET)) & bullets | (stream.codes == ord(LINE_END_HYPHEN)) & hyphens
    return marks | _spacing_of_maths(stream, other, partners)


def _spacing_of_maths(stream: Stream, other: Stream, partners: Indices) -> Mask:
    """Mask spaces as in `sin x` and `(1, 2)` where the other side has a formula, which TeX spaces itself."""
    classes, drawn = np.pad(stream.classes, 1), np.pad(np.append(other.in_maths, False)[partners], 1)
    is_optional = (classes[:-2] == COMMA) | (classes[2:] == LETTER)
    return (stream.classes == SPACE) & (partners < 0) & is_optional & drawn[:-2] & drawn[2:]


def _homes(stream: Stream, other: Stream, partners: Indices) -> dict[int, int]:
    paired, sizes = partners >= 0, np.bincount(stream.items)
    base = int(other.items.max(initial=0)) + 1
    links, counts = np.unique(stream.items[paired] * base + other.items[partners[paired]], return_counts=True)
    shares = np.bincount(stream.items[paired], minlength=len(sizes)) / sizes.clip(min=1)
    by_count = (divmod(link, base) for link in links[np.argsort(counts, kind="stable")].tolist())
    return {item: home for item, home in by_count if shares[item] >= HOME}  # the last is the largest
