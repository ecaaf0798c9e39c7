"""The depth of titles and list items, where a model writes them all at one level."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ucr.document.blocks import Block
from ucr.document.markdown.grouping import Group
from ucr.document.markdown.inference import MARGINAL
from ucr.document.markers import Marker, read_marker

_SECTION = re.compile(r"(\d{1,2}(?:\.\d{1,2}){0,4})\.? ++(?=[^\W\d])")
OUTER_PART = re.compile(
    r"(?:[A-Z] )?(?:abstract|acknowledge?ments?|references|bibliography|appendix|index|contents|chapter|part"
    r"|literatur\w*+|danksagung|anhang|kapitel|\w++verzeichnis|参考文献|致谢|附录)\b",
    re.I,
)
_INDENT = range(15, 120)  # thousandths of the page; less is noise, and more is another column
_MAX_DEPTH = 9


@dataclass(frozen=True)
class _Item:
    marker: Marker | None  # None for a bullet
    left: int | None
    page: int


def with_depths(groups: Sequence[Group]) -> list[Group]:
    blocks = nest_items(_nest_titles([group.first for group in groups]), [group.page for group in groups])
    return [replace(group, first=block) for group, block in zip(groups, blocks, strict=True)]


def _nest_titles(blocks: Sequence[Block]) -> list[Block]:
    """Nest titles, so that section 1.2 is under section 1, and "Definition 3" under its section."""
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
                below = 3 if (outer := OUTER_PART.match(blocks[index].text)) else below
                nested[index] = replace(blocks[index], level=2 if outer else below)
    return nested


def nest_items(blocks: Sequence[Block], pages: Sequence[int]) -> list[Block]:
    """Nest list items by their markers and their indent, unless the model nested them itself."""
    nested = list(blocks)
    parents: list[_Item] = []  # the last item at each depth
    for index, (block, page) in enumerate(zip(blocks, pages, strict=True)):
        if block.label in MARGINAL:
            continue
        if block.label != "list_item" or (block.level or 1) > 1:
            parents = []
            continue
        item = _Item(read_marker(block.text), block.box[0] if block.box else None, page)
        if parents and not _is_comparable(item, parents):
            parents = [replace(parent, left=None) for parent in parents]
        parents[min(_depth(item, parents), _MAX_DEPTH) :] = [item]
        nested[index] = replace(block, level=len(parents))
    return nested


def _indent(item: _Item, other: _Item) -> int | None:
    return None if item.left is None or other.left is None else item.left - other.left


def _is_comparable(item: _Item, parents: Sequence[_Item]) -> bool:
    """Whether an item shares its parents' margin.

    Facing pages do not, so on a new page it must line up with one of them.
    """
    reach = _INDENT.stop if item.page == parents[-1].page else _INDENT.start
    return any(indent is not None and abs(indent) < reach for indent in (_indent(item, x) for x in parents))


def _depth(item: _Item, parents: Sequence[_Item]) -> int:
    """Return how many of `parents` the item is nested under."""
    if not parents:
        return 0
    marker = item.marker
    is_indented = (_indent(item, parents[-1]) or 0) in _INDENT
    # Numbers may be set flush right, and boxes are rough, so the count says more than the indent.
    if marker and not (marker.is_first and is_indented):
        counted = [depth for depth, x in enumerate(parents) if x.marker and marker.follows(x.marker)]
        if counted:
            return min(reversed(counted), key=lambda depth: abs(_indent(item, parents[depth]) or 0))
        for depth, parent in enumerate(parents):
            if parent.marker and parent.marker.path == marker.parent:
                return depth + 1
    depth = len(parents) - 1
    while depth and (_indent(item, parents[depth]) or 0) <= -_INDENT.start:
        depth -= 1
    above, indent = parents[depth].marker, _indent(item, parents[depth])
    if (indent or 0) in _INDENT:
        is_sibling = marker and above and marker.is_like(above) and not _restarts(marker, above)
        return depth if is_sibling else depth + 1
    # Without an indent, it joins an open list of its kind, or opens one of a lower rank.
    for at, parent in enumerate(parents[: depth + 1]):
        is_alike = marker.is_like(parent.marker) if marker and parent.marker else marker is parent.marker
        if is_alike and abs(_indent(item, parent) or 0) < _INDENT.start:
            return at
    if marker and above and marker.is_first and marker.rank > above.rank:
        return depth + 1
    return 0 if indent is None and item.left is not None else depth


def _restarts(marker: Marker, above: Marker) -> bool:
    """Whether a marker starts a new list.

    Roman numerals set flush right differ by as much as an indent, so (i) under (ii) shows nothing.
    """
    return marker.is_first and (marker.name.lower() != "i" or marker.name == above.name)
