"""The lines that are matched, and the rows that matching makes of them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Generic, NamedTuple, TypeVar

from eval.scorer.cut.elements import Element
from eval.scorer.cut.rows import element_rows, formula_rows
from eval.scorer.limits import Limits
from eval.scorer.match.distances import ned
from eval.scorer.normalise.formulas import normalise_formula
from eval.scorer.normalise.text import TextNormaliser
from eval.scorer.profiles import FORMULA, Profile
from eval.scorer.records import TrueBlock
from eval.scorer.scan import peel

T = TypeVar("T", TrueBlock, Element)


@dataclass(frozen=True)
class MatchLine(Generic[T]):
    text: str  # normalised
    source: T
    # The item from which the official scorers take this line's order, offset and kind. Quirk: they drop empty
    # lines from the strings but not from the items, so after a "---" this is an earlier item.
    slot: T


class MatchRow(NamedTuple):
    """Lines of the ground truth and the predicted lines that they were matched to, if any."""

    truths: list[MatchLine[TrueBlock]]
    lines: list[MatchLine[Element]]
    indices: list[int]  # of those lines in the prediction
    reference: str  # normalised, as it is scored
    prediction: str
    cost: float  # the working distance: to the lines joined by spaces, or 1 for a pair of leftovers

    @classmethod
    def of(
        cls,
        truths: list[MatchLine[TrueBlock]],
        lines: list[MatchLine[Element]],
        indices: Iterable[int],
        leftover: bool = False,
    ) -> "MatchRow":
        indices = list(indices)
        chosen = [lines[index] for index in indices]
        reference, texts = "".join(line.text for line in truths), [line.text for line in chosen]
        cost = 1.0 if leftover else ned(reference, " ".join(texts))
        return cls(truths, chosen, indices, reference, "".join(texts), cost)

    @property
    def category(self) -> str:
        return Counter(line.source.category for line in self.truths).most_common(1)[0][0]

    @property
    def predicted_kind(self) -> str | None:
        return self.lines[0].slot.kind if self.lines else None

    @property
    def raw_reference(self) -> str:
        return _join([line.source.content for line in self.truths], self.category == FORMULA)

    @property
    def raw_prediction(self) -> str:
        return _join(
            [line.source.content for line in self.lines], self.predicted_kind not in ("text", "table")
        )


def _join(contents: list[str], formulas: bool) -> str:
    if len(contents) < 2 or not formulas:
        return "".join(contents)
    return (
        r"\begin{array}{l} " + r" \\ ".join(f"{{{peel(content)}}}" for content in contents) + r" \end{array}"
    )


class Normaliser:
    """Makes the lines of one unit, and normalises each string once."""

    def __init__(self, profile: Profile, limits: Limits) -> None:
        self.profile, self.limits = profile, limits
        self.texts = TextNormaliser(profile, limits)
        self.text = cache(self.texts)
        self.formula = cache(lambda latex: normalise_formula(latex, profile, limits))

    def truth_lines(self, blocks: Iterable[TrueBlock]) -> list[MatchLine[TrueBlock]]:
        blocks = [row for block in blocks for row in self._rows(block)]
        texts = [(self.formula if b.category == FORMULA else self.text)(b.content) for b in blocks]
        return _lines(texts, blocks, shifted=True)

    def predicted_lines(self, elements: Iterable[Element], cut: bool = True) -> list[MatchLine[Element]]:
        elements = [row for e in elements for row in (element_rows(e, self.profile) if cut else [e])]
        elements = self.limits.clip("prediction_lines", elements)
        texts = [(self.text if e.kind == "text" else self.formula)(e.content) for e in elements]
        return _lines(texts, elements, shifted=not self.profile.documents)

    def _rows(self, block: TrueBlock) -> list[TrueBlock]:
        rows = formula_rows(block.content, self.profile) if block.category == FORMULA else []
        digits = 3 if self.profile.revised else 1
        return [
            replace(block, content=row, order=round((block.order or 0) + number / 10**digits, digits))
            for number, (_, row) in enumerate(rows, 1)
        ] or [block]


def _lines(texts: list[str], items: list[T], shifted: bool) -> list[MatchLine[T]]:
    kept = [(text, item) for text, item in zip(texts, items, strict=True) if text]
    return [
        MatchLine(text, item, items[index] if shifted else item) for index, (text, item) in enumerate(kept)
    ]


def inline_last(elements: Iterable[Element]) -> list[Element]:
    return sorted(elements, key=lambda element: (element.inline, element.start))
