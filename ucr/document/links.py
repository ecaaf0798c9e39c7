"""Completing the links of a dialect in which the model marks only the first half of a cut paragraph."""

from collections.abc import Sequence
from dataclasses import replace

from ucr.document.blocks import Page
from ucr.document.dialects import get_dialect
from ucr.document.markdown.furniture import label_furniture
from ucr.document.markdown.inference import paragraph_breaks, table_breaks, upright
from ucr.document.markdown.words import is_between_sentences


def complete_links(pages: Sequence[Page], dialect: str) -> tuple[Page, ...]:
    """Set `appends` on the rest of each marked block past a page or column break, and drop other marks."""
    if not get_dialect(dialect).marks_first_half:
        return tuple(pages)
    furnished = label_furniture(upright(pages))
    links = []
    for start, rest in paragraph_breaks(furnished):
        first, second = (pages[page].blocks[position] for page, position in (start, rest))
        # The model cannot see the next page, so between two sentences its mark is only a guess.
        if first.continues and not is_between_sentences(first.text, second.text):
            links.append((start, rest))
    blocks = [[replace(block, continues=False, appends=False) for block in page.blocks] for page in pages]
    for _, (page, position) in table_breaks(furnished):
        blocks[page][position] = replace(blocks[page][position], appends=pages[page].blocks[position].appends)
    for (page, position), (next_page, next_position) in links:
        blocks[page][position] = replace(blocks[page][position], continues=True)
        blocks[next_page][next_position] = replace(blocks[next_page][next_position], appends=True)
    return tuple(replace(page, blocks=tuple(linked)) for page, linked in zip(pages, blocks, strict=True))
