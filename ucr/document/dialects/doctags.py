"""DocTags, the dialect of granite-docling: `<text><loc_60><loc_160><loc_253><loc_174>Text</text>`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ucr.document.blocks import FIGURES, GRID, Block
from ucr.document.dialects import otsl
from ucr.document.dialects.base import Dialect
from ucr.document.dialects.doctags_blocks import LABELS, LOC_GRID, SECTION, is_above, read_blocks
from ucr.document.dialects.doctags_tree import TAG, read_tree
from ucr.document.dialects.quoting import mentions_of, quote
from ucr.document.maths import bare

END_OF_TEXT = "<|end_of_text|>"

_TAGS = (
    dict.fromkeys(FIGURES, "picture")
    | {"page_number": "page_footer", "image_footnote": "footnote", "algorithm": "code"}
    | {label: tag for tag, label in LABELS.items()}
)
_OTHER_MARKERS = re.compile(
    r"<(?:(?:loc|link|/?rec)_\d++|[felux]cel|[cr]hed|srow|nl|page_break|continues|otsl_appends|\|end_of_text\|)>"
)
_CAPTIONED = FIGURES | {"table"}


class DocTags(Dialect):
    """The DocTags dialect. It keeps boxes to a 500th of the page, and no links between blocks.

    `<title>` is level 1 and `<section_header_level_N>` level N + 1. A list item's text starts with its
    Markdown marker. A caption that is nested in a figure or table becomes the block before or after it.
    """

    name = "doctags"
    page_marker = None
    writes_markdown = False
    markers = (TAG, _OTHER_MARKERS)
    mentions = mentions_of(r"<loc_\d++>|<page_break>")

    def write(self, pages: Sequence[Sequence[Block]]) -> str:
        return "\n".join(self.write_page(blocks) for blocks in pages)

    def split(self, raw: str) -> list[str]:
        # The model writes one <doctag> a page; Docling saves a whole document as one, with <page_break>.
        first, *others = re.split("(?=<doctag>)", quote(raw.replace(END_OF_TEXT, ""), self.mentions))
        outputs = [first + "".join(others[:1]), *others[1:]] if raw.strip() else []
        return [body.strip() for output in outputs for body in output.split("<page_break>")]

    def _parse_page(self, body: str) -> tuple[Block, ...]:
        return tuple(block for block, _ in read_blocks(read_tree(body.replace(END_OF_TEXT, ""))))

    def write_page(self, blocks: Sequence[Block]) -> str:
        """Write a page. As the model does, write each list as `<unordered_list>`, keeping item numbers."""
        parts, depth = ["<doctag>"], 0
        for block, caption in _with_captions(blocks):
            level = (block.level or 1) if block.label == "list_item" else 0
            parts += ["</unordered_list>\n"] * (depth - level) + ["<unordered_list>"] * (level - depth)
            depth = level
            if level:
                block = replace(block, text=block.text.removeprefix("- "))
            parts.append(self._line(block, caption))
        return "".join([*parts, *["</unordered_list>\n"] * depth, "</doctag>"])

    def _line(self, block: Block, caption: Block | None) -> str:
        return self._element(block, self._element(caption) if caption else "") + "\n"

    def _element(self, block: Block, nested: str = "") -> str:
        tag = _TAGS.get(block.label, "text")
        if tag == "otsl":
            text = otsl.from_html(block.text, self.quoted)
        else:
            text = self.quoted(bare(block.text) if tag == "formula" else block.text)
        if tag == "title" and block.level != 1:
            tag = f"{SECTION}{min(max((block.level or 2) - 1, 1), 6)}"
        elif tag == "code":
            text = f"<_{block.language or 'unknown'}_>{text}"
        location = "".join(f"<loc_{edge * LOC_GRID // GRID}>" for edge in block.box or ())
        return f"<{tag}>{location}{text}{nested}</{tag}>"


def _with_captions(blocks: Sequence[Block]) -> Iterator[tuple[Block, Block | None]]:
    """Pair each figure and table with the neighbouring caption that the model would nest in it."""
    index = 0
    while index < len(blocks):
        first, *rest = blocks[index : index + 2]
        pair: tuple[Block, Block | None] = (first, None)
        for second in rest:
            if first.label == "image_caption" and second.label in _CAPTIONED and is_above(first, second):
                pair = (second, first)
            if first.label in _CAPTIONED and second.label == "image_caption" and not is_above(second, first):
                pair = (first, second)
        yield pair
        index += 2 if pair[1] else 1
