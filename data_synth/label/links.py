"""Add links to paragraphs and tables that a column or page break cut, where the labels have none."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from data_synth.rows import Dropped, PageRow, row_blocks
from ucr.document import Block
from ucr.document.markdown.inference import FLOATS, cut_table, is_next_column
from ucr.document.markdown.words import LETTERED_ITEM, is_spaced, runs_on

GROUND_TRUTH = "ground truth"  # the tag of pages whose links are known, and are not to be guessed

_LONG = 120  # letters; no label, byline or line of a list is as long


def link_columns(blocks: Sequence[Block]) -> tuple[Block, ...]:
    """Link the paragraphs that a column break cut.

    Adjacent halves get `merges`. Halves with a figure between them are linked as across pages.
    """
    linked, last = list(blocks), None
    for index, block in enumerate(blocks):
        if last is not None and is_next_column(blocks[last].box, block.box) and _is_cut(blocks[last], block):
            if last == index - 1 and blocks[last].label == block.label:
                linked[index] = replace(block, merges=True)
            else:
                linked[last] = replace(linked[last], continues=True)
                linked[index] = replace(block, appends=True)
        if block.label not in FLOATS:
            last = index
    return tuple(linked)


def link_pages(items: Iterable[PageRow | Dropped]) -> Iterator[PageRow | Dropped]:
    """Link each page to the next, if that follows it in the document. One page is held back for this."""
    held: PageRow | None = None
    for item in items:
        if held is not None:
            following = held["document"], held["number"] + 1
            if isinstance(item, dict) and (item["document"], item["number"]) == following:
                _link(held, item)
            else:
                _link(held, None)
            yield held
        held = item if isinstance(item, dict) else None
        if held is None:
            yield item
    if held is not None:
        _link(held, None)
        yield held


def _link(before: PageRow, after: PageRow | None) -> None:
    tags = before["tags"] + (after["tags"] if after else [])
    if GROUND_TRUTH in tags:
        return
    first, second = row_blocks(before), row_blocks(after) if after else ()
    ends, starts = ([i for i, b in enumerate(page) if b.label not in FLOATS] for page in (first, second))
    links = [cut_table(first, second, upright="rotated" not in tags)]
    if ends and starts and _is_cut(first[ends[-1]], second[starts[0]]):
        links.append((ends[-1], starts[0]))
    elif ends and not starts and _is_unfinished(first[ends[-1]]):
        # Its rest lies past a page of figures, or outside the set.
        before["blocks"][ends[-1]]["continues"] = True
    for end, start in filter(None, links):
        assert after
        before["blocks"][end]["continues"] = after["blocks"][start]["appends"] = True


def _is_cut(start: Block, rest: Block) -> bool:
    if not (start.label in ("text", "list_item") and rest.label == "text" and start.text and rest.text):
        return False
    # A name or a Chinese word may begin the second half too, so then only the first gives evidence.
    return runs_on(start.text, rest.text) or (_is_unfinished(start) and not LETTERED_ITEM.match(rest.text))


def _is_unfinished(block: Block) -> bool:
    if block.label not in ("text", "list_item") or not (line := block.text.rpartition("\n")[2]):
        return False
    is_long = len(line) >= (_LONG if is_spaced(line[-1]) else _LONG // 4)
    return is_long and (line[-1].isalpha() or line[-1] in ",-")
