"""Write a document as a record of MPDocBench's and MarathonDocBench's ground truth."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, pairwise
from typing import Any

from ucr.document import Block, Page
from ucr.document.blocks import FURNITURE, to_pixels
from ucr.document.markdown.grouping import group_blocks
from ucr.document.tables import join_rows, read_table

_CATEGORIES = {
    "text": "text_block",
    "list_item": "text_block",
    "code": "code_txt",
    "image": "figure",
    "image_caption": "figure_caption",
    "equation": "equation_isolated",
}
_CONTENT = {"table": "html", "equation": "latex"}


def official_record(
    name: str, pages: Sequence[Page], sizes: Sequence[tuple[int, int]], attributes: Mapping[str, str]
) -> dict[str, Any]:
    """Build a document's ground truth record, with blocks numbered through the whole document.

    Its images are named `images/<name>/page_<n>.png`.
    """
    placed = [(page, size, block) for page, size in zip(pages, sizes, strict=True) for block in page.blocks]
    body = {block.text for *_, block in placed if block.label not in FURNITURE}
    order, entries = count(1), []
    for index, (page, size, block) in enumerate(placed):
        assert block.box
        left, top, right, bottom = (round(x, 1) for x in to_pixels(block.box, size))
        category = _CATEGORIES.get(block.label, block.label)
        if [b.label for *_, b in placed[index : index + 2]] == ["image_caption", "table"]:
            category = "table_caption"
        elif block.label in FURNITURE and block.text in body:
            # The official matcher would pair a title's prediction with the running head that repeats it.
            category = "abandon"
        entry = {
            "category_type": category,
            "poly": [left, top, right, top, right, bottom, left, bottom],
            "anno_id": index + 1,
            "order": None if block.label in FURNITURE else next(order),
            "ignore": False,
            "page_id": page.number,
        }
        entries.append(entry | ({_CONTENT.get(block.label, "text"): _content(block)} if block.text else {}))

    relations = list(_outline([block for *_, block in placed]))
    for group in group_blocks(pages, join_titles=False):
        relations += [_relation(a + 1, b + 1, "truncated") for a, b in pairwise(group.members)]
        if group.first.label == "table" and len(group.members) > 1:
            rows = join_rows([read_table(text) for text in group.texts])
            for member in group.members:
                entries[member]["merged_html"] = f"<table>{''.join(row.source for row in rows)}</table>"
    return {
        "page_info": {
            "page_attribute": dict(attributes),
            "images_list": [f"images/{name}/page_{page.number}.png" for page in pages],
            "image_path": f"{name}.pdf",
            "height": [height for _, height in sizes],
            "width": [width for width, _ in sizes],
        },
        "layout_dets": entries,
        "extra": {"relation": relations},
    }


def _content(block: Block) -> str:
    """Return a block's text, with formulas in the official spelling.

    The scorers strip a newline inside the $$, but not a space.
    """
    return f"$$\n{block.text.strip('$ ')}\n$$" if block.label == "equation" else block.text


def _outline(blocks: Sequence[Block]) -> Iterator[dict[str, Any]]:
    """Yield the relations that make each block a child of the last title above it."""
    open_titles: list[tuple[int, int]] = []  # level and id
    for anno_id, block in enumerate(blocks, start=1):
        if block.label == "title":
            open_titles = [title for title in open_titles if title[0] < (block.level or 1)]
        if block.label not in FURNITURE:
            yield _relation(open_titles[-1][1] if open_titles else "root", anno_id, "parent_son")
        if block.label == "title":
            open_titles.append((block.level or 1, anno_id))


def _relation(source: int | str, target: int, kind: str) -> dict[str, Any]:
    return {"source_anno_id": source, "target_anno_id": target, "relation_type": kind}
