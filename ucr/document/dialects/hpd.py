"""The dialect of HPD-Parsing. Quantifiers are possessive where backtracking would be slower than linear."""

import re
from collections.abc import Sequence

from ucr.document.blocks import Block
from ucr.document.dialects.base import Dialect, clamp, read_box
from ucr.document.dialects.quoting import mentions_of, quote
from ucr.document.dialects.unlimited import (
    BLOCK,
    BOX,
    FORK,
    LEVEL,
    LONE_BLOCK,
    MAX_LEVEL,
    MERGE,
    PAGE,
    STRAY_MARKER,
    bracketed_text,
    link_prefix,
    split_link,
)

CHILD = r"<\s*+CHILD\s*+>"

# No list of the released model's labels is published. These are the synonyms that its users have met.
_SYNONYMS = {
    "title": "doc_title paragraph_title",
    "text": "content abstract phonetic index",
    "page_number": "number",
    "ref_text": "reference reference_content",
    "equation": "formula",
    "image": "image_block",
    "header": "header_image",
    "footer": "footer_image",
    "page_footnote": "footnote",
    "image_footnote": "vision_footnote table_footnote chart_footnote",
    "image_caption": "figure_caption table_caption chart_caption formula_caption code_caption "
    "figure_title table_title chart_title figure_table_title",
}
_OUR_LABEL = {theirs: ours for ours, synonyms in _SYNONYMS.items() for theirs in synonyms.split()}
_HEADER = re.compile(
    rf"{BLOCK}\s*+([a-z_]*+)\s*+({LEVEL})?\s*+({BOX})?\s*+({MERGE})?\s*+(?:{FORK}\s*+)?(?:{CHILD})?",
    re.I,
)
_CONTENT = re.compile(r"<CHILD>(.*?)(?=<BLOCK>|<PAGE>|\Z)", re.S)
_NUMBER = re.compile(r"-?\d+")


class Hpd(Dialect):
    """HPD-Parsing's dialect, as in `<BLOCK>text [114, 583, 368, 602]<CHILD>Text`.

    A block without content has no <CHILD>. The rest is our extension, from Unlimited-OCR-2: <PAGE>, and in
    the header of a block that has them, a prefix for a link, a level and a merge, as in
    `<BLOCK>append_title<LEVEL2> [1, 2, 3, 4]<MERGE><CHILD>`.
    """

    name = "hpd"
    page_marker = "<PAGE>"
    tokens = ("<PAGE>", "<BLOCK>", "<FORK>", "<CHILD>")
    markers = (STRAY_MARKER, re.compile(CHILD, re.I))
    mentions = mentions_of(f"{PAGE}|{LONE_BLOCK}")

    def __init__(self, before_box: str = " ") -> None:
        self._before_box = before_box

    def write_page(self, blocks: Sequence[Block]) -> str:
        return "".join(self._write_block(block) for block in blocks)

    def write(self, pages: Sequence[Sequence[Block]]) -> str:
        return "".join(f"{self.page_marker}{self.write_page(blocks)}" for blocks in pages)

    def split(self, raw: str) -> list[str]:
        raw = quote(raw.replace("<|im_end|>", ""), self.mentions)
        bodies = [body.strip() for body in re.split(PAGE, raw, flags=re.I)]
        return bodies if bodies[0] else bodies[1:]

    def _parse_page(self, body: str) -> tuple[Block, ...]:
        lead, *fields = _HEADER.split(body)
        blocks = [Block("text", lead.strip())] if lead.strip() else []
        for start in range(0, len(fields), 5):
            name, level, box, merge, content = fields[start : start + 5]
            link, label = split_link(name or "text")
            depth = _NUMBER.search(level or ("1" if label == "doc_title" else ""))
            blocks.append(
                Block(
                    label=_OUR_LABEL.get(label, label),
                    text=content.strip(),
                    box=read_box(_NUMBER.findall(box)[:4]) if box else None,
                    level=clamp(depth[0], MAX_LEVEL) if depth else None,
                    continues=link == "cross",
                    appends=link == "append",
                    merges=bool(merge),
                )
            )
        return tuple(blocks)

    def _write_block(self, block: Block) -> str:
        prefix, text = link_prefix(block), self.quoted(bracketed_text(block))
        level = "" if block.level is None else f"<LEVEL{block.level}>"
        box = f"{self._before_box}{list(block.box)}" if block.box else ""
        return f"<BLOCK>{prefix}{block.label}{level}{box}{'<MERGE>' * block.merges}{text and '<CHILD>'}{text}"


def branches(text: str) -> list[str]:
    """Split what `Hpd` wrote into the layout branch, and then each child from its <CHILD> on."""
    return [_CONTENT.sub("<FORK>", text), *(child[0] for child in _CONTENT.finditer(text))]
