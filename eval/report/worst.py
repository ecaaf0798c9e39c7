"""Show the worst pages, each with its image and a diff of its reference and prediction."""

import base64
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from rapidfuzz.distance import Levenshtein

from eval.inputs import Input
from eval.results import CONTENT, CaseResult
from eval.scorer import Pair
from ucr.errors import InputError

PAGES = 6  # ranked by their text, which is what the report plots
OTHER_PAGES = 3  # ranked by their tables and formulas
PAIRS = 30  # of a page
CHARACTERS = 3000  # of each side of a pair
PIXELS = 1000  # of an image's longer side

_PIECE = re.compile(r"[A-Za-z0-9]+|\s+|.")


def worst_pages(results: Sequence[CaseResult]) -> Iterator[dict[str, Any]]:
    """Yield the worst pages for the report.

    A document whose blocks have no page numbers counts as one page, and has no image.
    """
    pages: dict[tuple[int, int | None], list[Pair]] = defaultdict(list)
    for index, result in enumerate(results):
        for pair in result.score.pairs:
            if pair.kind in CONTENT and not result.details["missing"]:
                pages[index, pair.page].append(pair)

    shown: set[tuple[int, int | None]] = set()
    for name, kinds, count in (("text", ["text"], PAGES), ("table and formula", CONTENT[1:], OTHER_PAGES)):
        edits = {key: _edit(pairs, kinds) for key, pairs in pages.items() if key not in shown}
        for index, page in sorted(filter(edits.get, edits), key=lambda key: -edits[key])[:count]:
            shown.add((index, page))
            case, pairs = results[index].case, pages[index, page]
            wrong = [pair for pair in pairs if pair.edits]
            yield {
                "title": case.input.name + (f", page {page}" if page and case.pages > 1 else ""),
                "of": name,
                "edit": edits[index, page],
                "image": _image(case.input, page) if page else None,
                "pairs": [_diff(pair) for pair in wrong[:PAIRS]],
                "further": len(wrong[PAIRS:]),
                "right": len(pairs) - len(wrong),
            }


def _edit(pairs: list[Pair], kinds: Sequence[str]) -> float:
    chosen = [pair for pair in pairs if pair.kind in kinds]
    return sum(pair.edits for pair in chosen) / max(sum(pair.length for pair in chosen), 1)


def _diff(pair: Pair) -> dict[str, Any]:
    wanted, written = (_PIECE.findall(side[:CHARACTERS]) for side in (pair.reference, pair.prediction))
    return {
        "category": pair.category,
        "edit": pair.edits / max(pair.length, 1),
        "cut": max(len(pair.reference), len(pair.prediction)) > CHARACTERS,
        "spans": [
            (tag == "equal", "".join(wanted[a:b]), "".join(written[c:d]))
            for tag, a, b, c, d in Levenshtein.opcodes(wanted, written).as_list()
        ],
    }


def _image(source: Input, page: int) -> str | None:
    try:
        image = source.preview(page, PIXELS)
    except InputError:  # scoring needs no images
        return None
    file = io.BytesIO()
    kind = "jpeg" if max(image.size) > PIXELS / 2 else "png"  # JPEG would blur the glyphs of a tiny page
    image.save(file, format=kind)
    return f"data:image/{kind};base64," + base64.b64encode(file.getvalue()).decode()
