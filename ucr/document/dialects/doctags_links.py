"""DocTags with links across page and column breaks. The extension is ours."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from ucr.document.blocks import Block
from ucr.document.dialects.doctags import END_OF_TEXT, DocTags
from ucr.document.dialects.doctags_blocks import read_blocks
from ucr.document.dialects.doctags_tree import read_tree

CONTINUES, TABLE_APPENDS = "<continues>", "<otsl_appends>"
_MARK = re.compile(f"({CONTINUES}|{TABLE_APPENDS})")


class LinkedDocTags(DocTags):
    """A paragraph that goes on is followed by `<continues>`, and the rest of a table opens `<otsl_appends>`.

    Each mark stands where the model has its evidence: an unfinished sentence, or a table in the window.
    Each takes the place of a plain token, so a wrong one leaves the text as it is.
    """

    name = "doctags-links"
    marks_first_half = True
    variants: ClassVar[Mapping[str, str]] = {CONTINUES: "\n", TABLE_APPENDS: "<otsl>"}
    tokens = tuple(variants)

    def _parse_page(self, body: str) -> tuple[Block, ...]:
        plain, offset = [], 0
        marks: dict[int | None, str] = {}  # by their offset in the plain DocTags
        for piece in _MARK.split(body.replace(END_OF_TEXT, "")):
            if piece in self.variants:
                marks[offset] = piece
            plain.append(self.variants.get(piece, piece))
            offset += len(plain[-1])
        return tuple(
            replace(
                block,
                continues=block.label in ("text", "list_item") and marks.get(element.end) == CONTINUES,
                appends=block.label == "table" and marks.get(element.start) == TABLE_APPENDS,
            )
            for block, element in read_blocks(read_tree("".join(plain)))
        )

    def _line(self, block: Block, caption: Block | None) -> str:
        line = super()._line(block, caption)
        if block.label == "table" and block.appends:
            return TABLE_APPENDS + line.removeprefix("<otsl>")
        if block.label in ("text", "list_item") and block.continues:
            return line.removesuffix("\n") + CONTINUES
        return line
