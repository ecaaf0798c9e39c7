"""Links across page breaks. A labeller sees one page and cannot find them, so a new label inherits them."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from data_synth.join import link_kind, sample_blocks
from ucr.document import Block
from ucr.document.boxes import iou

SIDES = {"appends": -1, "continues": 1}  # each with the offset of the page that holds the link's other end


class End(NamedTuple):
    side: str
    label: str


def page_links(blocks: Sequence[Block]) -> Iterator[tuple[End, int]]:
    """Yield the links that leave the page, each with the index of its block."""
    for index, (block, alone) in enumerate(zip(blocks, _alone(blocks), strict=True)):
        for side in SIDES:
            if getattr(block, side) and not getattr(alone, side):
                yield End(side, link_kind(block)), index


def carry_links(old: Sequence[Block], new: Sequence[Block]) -> list[Block]:
    """Return `new` with the links of `old`, each on the block of the same kind in the same place."""
    blocks = _alone(new)
    for (side, label), index in page_links(old):
        kin = [place for place, block in enumerate(blocks) if link_kind(block) == label]
        boxes = [box for place in kin if (box := blocks[place].box)]
        if kin and (box := old[index].box) and len(boxes) == len(kin):
            kin = [at for at, other in zip(kin, boxes, strict=True) if iou(box, other) > 0.1] or kin
        if kin:  # of a paragraph that was read in pieces, the piece at the break
            place = kin[0 if side == "appends" else -1]
            blocks[place] = _set(blocks[place], side, True)
    return blocks


def lost_links(old: Sequence[Block], new: Sequence[Block]) -> Iterator[tuple[int, End]]:
    """Yield the link ends that now lead nowhere, each with its page's offset: -1 or 1."""
    for side, label in {end for end, _ in page_links(old)} - {end for end, _ in page_links(new)}:
        yield SIDES[side], End("continues" if side == "appends" else "appends", label)


def cut_links(blocks: Sequence[Block], ends: Container[End]) -> list[Block]:
    cut = list(blocks)
    for end, index in page_links(blocks):
        if end in ends:
            cut[index] = _set(cut[index], end.side, False)
    return cut


def _alone(blocks: Sequence[Block]) -> list[Block]:
    return sample_blocks([{"blocks": [block.to_dict() for block in blocks]}])[0]


def _set(block: Block, side: str, value: Any) -> Block:
    return replace(block, **{side: value})
