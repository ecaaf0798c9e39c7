"""Detecting that greedy decoding has fallen into a repetition loop."""

import re
from collections.abc import Callable, Sequence

from ucr.document import Block
from ucr.document.blocks import FIGURES
from ucr.document.boxes import area, shared_area
from ucr.document.cycles import is_cycle, period_at

SPAN = 256  # tokens that must repeat exactly
CYCLES = 6  # the fewest cycles that make a loop
LONGEST_PERIOD = 256
TABLE_SPAN, TABLE_CYCLES = 1536, 120  # the same in a table: more equal cells or rows than a page has room for
REPEATED = 8  # cycles of blocks with the same text
REPEATED_TEXT = 1024  # characters that they must hold, so that a form's equal lines pass
LONGEST_BLOCK_PERIOD = 8
RETRACED = 8  # this many consecutive blocks on earlier ones make a loop

_CELL = re.compile(r"<t[dhr][ >]|<[a-z]cel>|<nl>")  # in HTML or OTSL
_CONTAINERS = FIGURES | {"list", "image_block"}


def is_looping(tokens: Sequence[int], spell: Callable[[Sequence[int]], str]) -> bool:
    """Whether the tokens end in a cycle. Real tables repeat too, so a cycle in a table must be long."""
    backwards = "".join(map(chr, reversed(tokens)))
    if not (period := period_at(backwards, 0, SPAN, LONGEST_PERIOD)):
        return False
    span = max(TABLE_SPAN, TABLE_CYCLES * period) if _CELL.search(spell(tokens[-SPAN:])) else CYCLES * period
    return is_cycle(backwards, 0, span, period)


def looped_blocks(blocks: Sequence[Block]) -> int:
    """Count the final blocks that belong to a loop whose coordinates change, so that no tokens repeat."""
    on_others = retraced(blocks)
    return max(repeated(blocks), on_others if on_others >= RETRACED else 0)


def may_begin_loop(blocks: Sequence[Block]) -> bool:
    """Whether the last block says what a recent one said, or lies on an earlier one."""
    recent = blocks[-1 - LONGEST_BLOCK_PERIOD : -1]
    return any(block.text == blocks[-1].text for block in recent) or retraced(blocks) > 0


def repeated(blocks: Sequence[Block]) -> int:
    """Count the final blocks that repeat the text of earlier ones, or return 0 if they are plausibly few."""
    texts = [block.text for block in reversed(blocks)]
    for period in range(1, LONGEST_BLOCK_PERIOD + 1):
        pairs = list(zip(texts, texts[period:], strict=False))
        count = next((index for index, (a, b) in enumerate(pairs) if a != b), len(pairs))
        if count >= REPEATED * period and sum(map(len, texts[:count])) >= REPEATED_TEXT:
            return count
    return 0


def retraced(blocks: Sequence[Block]) -> int:
    """Count the final blocks whose boxes lie at least half on an earlier block."""
    count = 0
    for index in reversed(range(len(blocks))):
        box = blocks[index].box
        earlier = (block.box for block in blocks[:index] if block.box and block.label not in _CONTAINERS)
        if box is None or not any(2 * shared_area(box, other) >= area(box) for other in earlier):
            break
        count += 1
    return count


def has_empty_table(blocks: Sequence[Block]) -> bool:
    """Whether the model saw a table and wrote none of it. An empty one that wraps another is a container."""
    tables = [block for block in blocks if block.label == "table"]
    written = [table.box for table in tables if table.text and table.box]
    return any(not (x.text or (x.box and any(shared_area(x.box, box) for box in written))) for x in tables)
