"""The content of a label, regardless of how a labeller happens to spell it."""

import html
import unicodedata
from collections.abc import Iterable, Sequence

from ucr.document import Block
from ucr.document.blocks import FIGURES, FURNITURE
from ucr.document.tables import TAG


def plain(blocks: Iterable[Block]) -> str:
    """Return the body text in reading order, without table markup and white space."""
    texts = (
        html.unescape(TAG.sub("", block.text)) if block.label == "table" else block.text
        for block in blocks
        if block.label not in FURNITURE | FIGURES
    )
    return "".join(unicodedata.normalize("NFKC", "".join(texts)).split())


def kind(blocks: Sequence[Block]) -> str:
    """Return the rarest kind of content on a page: equation, table, figure or prose."""
    labels = {"figure" if block.label in FIGURES else block.label for block in blocks}
    return next((label for label in ("equation", "table", "figure") if label in labels), "prose")


def script(text: str) -> str:
    """Return the script of most of the letters, as Unicode names it: LATIN, CJK, CYRILLIC and so on."""
    letters = filter(str.isalpha, text[:: len(text) // 100 + 1])
    scripts = [unicodedata.name(letter, "").partition(" ")[0] for letter in letters]
    return max(scripts, key=scripts.count, default="")
