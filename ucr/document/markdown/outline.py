"""The depth of titles and list items, where a model writes them all at one level."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ucr.document.blocks import Block

_SECTION = re.compile(r"(\d{1,2}(?:\.\d{1,2}){0,4})\.? ++(?=[^\W\d])")
_OUTER_PART = re.compile(
    r"(?:[A-Z] )?(?:abstract|acknowledge?ments?|references|bibliography|appendix|index|contents|chapter|part"
    r"|literatur\w*+|danksagung|anhang|kapitel|\w++verzeichnis|参考文献|致谢|附录)\b",
    re.I,
)
_BULLET = re.compile(r"- (?!\(?\w{1,4}[.)] )")
_INDENT = range(20, 120)  # thousandths of the page; more is another column


def with_depths(blocks: Sequence[Block]) -> list[Block]:
    return _nest_items(_nest_titles(blocks))


def _nest_titles(blocks: Sequence[Block]) -> list[Block]:
    """Section 1.2 goes under section 1, and "Definition 3" under the section that it stands in."""
    sections = {i: b for i, b in enumerate(blocks) if b.label == "title" and b.level != 1}
    numbers = {i: match[1] for i, b in sections.items() if (match := _SECTION.match(b.text))}
    nested = list(blocks)
    if len({b.level for b in sections.values()}) == 1 and any("." in number for number in numbers.values()):
        below = None
        for index in range(min(numbers), len(blocks)):
            if index in numbers:
                level = 2 + numbers[index].count(".")
                nested[index], below = replace(blocks[index], level=level), level + 1
            elif index in sections:
                below = 3 if (outer := _OUTER_PART.match(blocks[index].text)) else below
                nested[index] = replace(blocks[index], level=2 if outer else below)
    return nested


def _nest_items(blocks: Sequence[Block]) -> list[Block]:
    """Bullets that are indented under an item belong to it. Numbers, being flush right, prove nothing."""
    nested = list(blocks)
    parents: list[int] = []  # the left edge of the last item at each depth
    for index, block in enumerate(blocks):
        if block.label != "list_item" or not block.box or (block.level or 1) > 1:
            parents = []
            continue
        while parents and not (_BULLET.match(block.text) and block.box[0] - parents[-1] >= _INDENT.start):
            parents.pop()
        if parents and block.box[0] - parents[-1] not in _INDENT:
            parents = []
        parents.append(block.box[0])
        nested[index] = replace(block, level=len(parents))
    return nested
