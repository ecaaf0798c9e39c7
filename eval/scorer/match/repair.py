"""What each profile does about quick match's rows of mixed kinds, and v1.6's repair of its poor rows."""

import re
from collections.abc import Iterator

from eval.scorer.cut.elements import Element
from eval.scorer.limits import comparison_cost
from eval.scorer.match.distances import ned
from eval.scorer.match.lines import MatchLine, MatchRow, Normaliser
from eval.scorer.profiles import FORMULA
from eval.scorer.scan import INLINE_MATHS, peel, rewrite, spans

_POOR_ABOVE = 0.45
_MIN_GAIN = 0.2
_REACH = 8  # elements on each side of the row's own


def formula_as_text(row: MatchRow, normaliser: Normaliser) -> MatchRow:
    """Score a formula that was matched to text as text, as the scorers before v1.6 do."""
    text = normaliser.texts.unicode(row.raw_reference)
    return row._replace(reference=normaliser.texts.letters(row.raw_reference if text is None else text))


def same_kind(row: MatchRow, normaliser: Normaliser) -> MatchRow:
    """Normalise both sides as text if only one of them is a formula, as v1.6 does."""
    is_formula = row.category == FORMULA
    # Quirk: a rescued formula passes for text here, and keeps its LaTeX.
    if not row.lines or is_formula == (row.predicted_kind == "formula" and not row.lines[0].slot.rescued):
        return row
    reference = normaliser.text(peel(row.raw_reference) if is_formula else row.raw_reference)
    prediction = normaliser.text(row.raw_prediction if is_formula else peel(row.raw_prediction))
    return row._replace(reference=reference, prediction=prediction, cost=ned(reference, prediction))


def repair(
    rows: list[MatchRow], absorbed: set[int], elements: list[Element], normaliser: Normaliser
) -> list[MatchRow]:
    """Give a poorly matched title or long paragraph a better stretch of the elements near its own.

    Quirk: the rows' indices count lines, after cutting and without empty ones, but are applied to elements.
    """
    repairs = []
    for number, row in enumerate(rows):
        hint = _has_maths(row.raw_reference)
        eligible = row.category == "title" or (
            row.category == "text_block" and (hint or len(row.reference) >= 80)
        )
        if row.cost <= _POOR_ABOVE or not eligible:
            continue
        owned = absorbed.union(*(other.indices for other in rows if other is not row))
        best = min(_stretches(row, hint, owned, elements, normaliser), default=None)
        if best and row.cost - best[0] > _MIN_GAIN and best[0] <= (0.45 if hint else 0.35):
            repairs.append((best[0] - row.cost, number, best))

    rows, taken = list(rows), set[int]()
    for _, number, (cost, size, _, start, text) in sorted(repairs):
        if taken.isdisjoint(indices := list(range(start, start + size))):
            taken.update(indices)
            lines = [MatchLine(text, elements[index], elements[index]) for index in indices]
            rows[number] = rows[number]._replace(lines=lines, indices=indices, prediction=text, cost=cost)
    return rows


def _has_maths(text: str) -> bool:
    return bool(
        any(spans(text, INLINE_MATHS, one_line=True))
        or re.search(r"\\(?:frac|sum|int|sqrt|left|right)", text)
        or (re.search(r"[\^_]", text) and re.search(r"[$\\]", text))
    )


def _stretches(
    row: MatchRow, hint: bool, owned: set[int], elements: list[Element], normaliser: Normaliser
) -> Iterator[tuple[float, int, int, int, str]]:
    """Yield the distance, length, remoteness, start and text of each stretch that the row may take."""
    reference = row.reference
    if hint:
        raw = row.raw_reference
        maths = spans(raw, INLINE_MATHS, one_line=True)
        reference = normaliser.text(rewrite(raw, maths, lambda span: f"${normaliser.formula(span.body)}$"))
    first, end = 0, len(elements)
    if row.indices:
        first, end = max(min(row.indices) - _REACH, 0), min(max(row.indices) + _REACH + 1, end)
    for start in range(first, end):
        text = ""
        for index in range(start, min(start + (8 if hint else 4), end)):
            element = elements[index]
            if index in owned or not (hint or element.kind == "text"):
                break
            text += normaliser.text(element.content if element.kind == "text" else peel(element.content))
            if not normaliser.limits.afford("local_repair", comparison_cost(len(reference), len(text))):
                return
            remoteness = abs(start - row.indices[0]) if row.indices else 0
            yield ned(reference, text), index + 1 - start, remoteness, start, text
