"""The strict rules against a PDF's text layer, which has no tables, formulas, headings or reliable order."""

import re
import unicodedata
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from eval.scorer import Rules, Unit, UnitScore
from eval.strict.characters import CLOSE, FRACTION, NEXT_COLUMN, NEXT_ROW, OPEN, fold, with_bullets
from eval.strict.content import Item, read_items
from eval.strict.edits import Comparison
from eval.strict.score import score_items
from eval.strict.stream import Stream

TEXT_LAYER = Rules("text_layer", ("text_edit", "number_error_rate"), documents=True, scores_missing=True)

# A text layer has the characters of a formula, and not their places.
_FLAT = str.maketrans({OPEN: "", CLOSE: "", "^": "", "_": "", FRACTION: " ", NEXT_COLUMN: " ", NEXT_ROW: " "})
_LEADER = re.compile(r"(?:[.·] ?){4,}")  # in a table of contents. Few parsers write it.


def layer_items(pages: Iterable[Iterable[str]]) -> list[Item]:
    """Make an item of each line, so that lines which the file stores in another order are still found."""
    lines = ((number, line) for number, page in enumerate(pages, 1) for line in page)
    return _flat(Item("text", with_bullets(fold(line)), line, number) for number, line in lines)


def score_against_layer(
    unit: Unit, reference: Sequence[Item], pictured: Container[int], pages: int, markdown: str = ""
) -> UnitScore:
    """Score Markdown against a text layer. `pictured` holds the pages that have ink but no text layer."""
    prediction = _flat(read_items(markdown))
    if pictured:
        prediction = _without_pages(reference, prediction, pictured, pages)
    score = score_items(reference, prediction, ordered=False)
    totals = {key: total for key, total in score.totals.items() if key in ("overall", *TEXT_LAYER.metrics)}
    return replace(score, name=unit.name, totals=totals)


def _flat(items: Iterable[Item]) -> list[Item]:
    def plain(text: str) -> str:
        return " ".join(_LEADER.sub(" ", unicodedata.normalize("NFKC", text).translate(_FLAT)).split())

    flat = (Item("text", plain(x.text), x.source, x.page, maths=tuple(map(plain, x.maths))) for x in items)
    return [item for item in flat if item.text]


def _without_pages(
    reference: Sequence[Item], prediction: Sequence[Item], pictured: Container[int], pages: int
) -> list[Item]:
    """Remove the predicted items that fall on `pictured` pages, since nothing says whether they are right."""
    homes = Comparison(
        *(Stream.of([item.text for item in side]) for side in (reference, prediction))
    ).homes()[1]
    page_of = {-1: 0} | {index: reference[homes[index]].page or 0 for index in sorted(homes)}
    page_of[len(prediction)] = pages + 1
    unknown: set[int] = set()
    for before, after in pairwise(page_of):
        if any(number in pictured for number in range(page_of[before] + 1, page_of[after])):
            unknown.update(range(before + 1, after))
    return [item for index, item in enumerate(prediction) if index not in unknown]
