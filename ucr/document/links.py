"""Completing the links of a dialect in which the model marks only the first half of a cut paragraph."""

from collections.abc import Sequence
from dataclasses import replace

from ucr.document.blocks import Page
from ucr.document.dialects import get_dialect
from ucr.document.markdown.inference import label_furniture, paragraph_breaks


def complete_links(pages: Sequence[Page], dialect: str) -> tuple[Page, ...]:
    """The paragraph after a marked block's page or column break `appends`. Any other mark is dropped."""
    if not get_dialect(dialect).marks_first_half:
        return tuple(pages)
    links = [
        (start, rest)
        for start, rest in paragraph_breaks(label_furniture(pages))
        if pages[start[0]].blocks[start[1]].continues
    ]
    blocks = [[replace(block, continues=False) for block in page.blocks] for page in pages]
    for (page, position), (next_page, next_position) in links:
        blocks[page][position] = replace(blocks[page][position], continues=True)
        blocks[next_page][next_position] = replace(blocks[next_page][next_position], appends=True)
    return tuple(replace(page, blocks=tuple(linked)) for page, linked in zip(pages, blocks, strict=True))
