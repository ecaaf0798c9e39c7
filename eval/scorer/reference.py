"""Build ground truth from a user's own reference Markdown."""

import re
from collections.abc import Sequence
from dataclasses import replace

from eval.scorer.cut.markdown import cut
from eval.scorer.limits import Limits
from eval.scorer.measure.figures import predicted_figures
from eval.scorer.measure.headings import ROOT, parents, read_heading
from eval.scorer.profiles import FORMULA, PROFILES, TABLE
from eval.scorer.records import TrueBlock, Unit
from ucr.errors import InputError

CATEGORIES = {"text": "text_block", "formula": FORMULA, "table": TABLE}


def unit_from_markdown(name: str, markdown: str | Sequence[str], images: Sequence[str] = ()) -> Unit:
    """Build the unit that `<name>.md` predicts. Given one string a page, its blocks get page numbers.

    The reference is cut as MPDocBench cuts a prediction, so under that profile it scores itself perfectly.
    """
    limits, blocks, headings = Limits(), list[TrueBlock](), {}
    pages = [(None, markdown)] if isinstance(markdown, str) else enumerate(page + "\n\n" for page in markdown)
    for index, text in pages:
        text, page = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")), None if index is None else index + 1
        for element in cut(text, PROFILES["mpdocbench"], limits):
            if element.kind == "latex_table":
                raise InputError(
                    f"{name}: the reference has a LaTeX table; write it as an HTML or pipe table"
                )
            if element.inline:
                continue
            block = TrueBlock(len(blocks), CATEGORIES[element.kind], element.content, len(blocks) + 1, page)
            if heading := read_heading(element.content):
                headings[block.id] = heading
                block = replace(block, category="title", content=heading.label)
            blocks.append(block)
        for number, box in predicted_figures(text):
            blocks.append(TrueBlock(len(blocks), "figure", page=number, box=box))
    if limits.reached:
        raise InputError(
            f"{name}: the reference has too many blocks to score; split it into several documents"
        )
    ids = list(headings)
    above = [ROOT if parent is None else ids[parent] for parent in parents(headings.values())]
    return Unit(f"{name}.pdf", tuple(blocks), tuple(images), outline=tuple(zip(above, ids, strict=True)))
