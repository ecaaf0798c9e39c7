"""Markdown as the converter released with HPD-Parsing writes it, up to its rewriting of formulas.

That rewriting can change their meaning, so it is left out, though the published scores presumably include it.
"""

import re
from collections.abc import Sequence

from ucr.document.blocks import Block, Page
from ucr.document.dialects.hpd import CHILD
from ucr.document.dialects.unlimited import BLOCK, FORK

_DISCARDED = ("chart", "seal")
_STRAY_MARKER = re.compile(rf"{BLOCK}|{FORK}|{CHILD}", re.I)
# Only the opening words of these replies are known, so a reply is taken to end with its line.
_CANNED_REPLY = re.compile(r"The image (?:is too blurry|contains no text or characters)[^\n]*+")


def write_hpd(pages: Sequence[Page]) -> str:
    return "\n\n".join(filter(None, (_content(block) for page in pages for block in page.blocks)))


def _content(block: Block) -> str:
    text = _CANNED_REPLY.sub("", _STRAY_MARKER.split(block.text, maxsplit=1)[0]).strip()
    if block.label in _DISCARDED or text == "[Non-Text]":
        return ""
    if text.startswith("\\[") and "\\]" not in text:
        return text + "\n\\]"
    return text + "</table>" * (text.rfind("<table") > text.rfind("</table>"))
