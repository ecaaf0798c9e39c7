"""Ground truth in the schema of OmniDocBench (a record is a page) or MPDocBench (a record is a document)."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from PIL.Image import Image
from pydantic import Field

from data_synth.importing.pending import PendingPage
from data_synth.importing.records import Record, check, refuse
from data_synth.label.content import Category, equation, plain_table
from data_synth.label.links import GROUND_TRUTH
from data_synth.label.results import Labels, Pixel
from data_synth.official_schema import GroundTruth, PageInfo, Region
from data_synth.rows import Dropped
from ucr.document import Block
from ucr.document.blocks import FURNITURE, GRID, to_grid
from ucr.errors import InputError

KEYS = {"layout_dets", "page_info"}
OMNIDOCBENCH = "OmniDocBench ground truth, by OpenDataLab"
MPDOCBENCH = "MPDocBench ground truth, by Tongyi-Zhiwen"

_LABELS = {
    "title": "title",
    "text": "text_block equation_caption equation_explanation",
    "equation": "equation_isolated",
    "table": "table",
    "image": "figure header_image footer_image",
    "image_caption": "figure_caption table_caption code_txt_caption code_algorithm_caption",
    "image_footnote": "figure_footnote table_footnote",
    "code": "code_txt",
    "algorithm": "code_algorithm",
    "ref_text": "reference",
    **{label: label for label in (*FURNITURE, "page_footnote")},
}
_LABEL = {theirs: ours for ours, names in _LABELS.items() for theirs in names.split()}
# Decoration, and groups or parts of other blocks.
_NO_CONTENT = {"abandon", "list_group", "equation_semantic"}
_PAGE_OF = re.compile(r"(.+(?:\.pdf|[0-9a-f]{32}))_(\d{1,5})\.\w+")
_FENCED = re.compile(r"```.*\n((?s:.*?))\n?```")
_MAX_LEVEL = 6


class _Region(Region):
    """A region whose box is required, since a label needs it though the scorer does not."""

    category_type: Category
    poly: list[Pixel] = Field(min_length=8, max_length=8)


class _Truth(GroundTruth):
    layout_dets: list[_Region]  # type: ignore[assignment]


class _Placed(NamedTuple):
    """A block whose box is still in pixels, since the page's true size is that of its image."""

    region: _Region
    page: int
    block: Block


def pending_pages(record: Record) -> Iterator[PendingPage | Dropped]:
    truth = check(_Truth, record.value)
    info, name = truth.page_info, PureWindowsPath(truth.page_info.image_path).name
    placed = _link(_place(truth), truth)
    for index, written in enumerate(info.images_list or [info.image_path]):
        on_page = [part for part in placed if part.page == index + 1]
        masked = any(
            _is_masked(r) for r in truth.layout_dets if not info.images_list or r.page_id == index + 1
        )
        labels = partial(_labels, on_page, _stated_size(info, index), masked)
        if not info.images_list:
            path, page_of = record.locate("page_info.image_path", written, keep=1), _PAGE_OF.fullmatch(name)
            document, number = (page_of[1], int(page_of[2])) if page_of else (None, None)
            yield PendingPage(path, labels, name, OMNIDOCBENCH, document, number)
            continue
        try:
            path = _page_file(record, info, index)
        except InputError as error:
            yield refuse(record.address.place, error)
        else:
            yield PendingPage(path, labels, f"{name}#page={index + 1}", MPDOCBENCH, name, index + 1)


def _stated_size(info: PageInfo, index: int) -> tuple[float, float] | None:
    sides = [
        side[index : index + 1] if isinstance(side, list) else [side] for side in (info.width, info.height)
    ]
    width, height = (side[0] if side else None for side in sides)
    return (width, height) if width and height else None


def _page_file(record: Record, info: PageInfo, index: int) -> Path:
    """Locate the page's image, or else the document's PDF."""
    assert info.images_list
    try:  # every document has a page_1.jpg, so the folder must agree too
        return record.locate(f"page_info.images_list[{index}]", info.images_list[index], keep=2)
    except InputError as missing:
        try:
            return record.locate("page_info.image_path", info.image_path, keep=1)
        except InputError:
            raise missing from None


def _is_masked(region: _Region) -> bool:
    return bool(region.ignore) or region.category_type.endswith("_mask")


def _place(truth: _Truth) -> list[_Placed]:
    """Convert the regions to blocks, sorted in reading order.

    A block without an order, such as a page number, goes above or below the rest, according to its place.
    """
    placed, images = [], truth.page_info.images_list
    for index, region in enumerate(truth.layout_dets):
        page = region.page_id if images else 1
        if page is None or not 1 <= page <= len(images or [1]):
            raise InputError(
                f"layout_dets[{index}].page_id should be from 1 to {len(images or [1])}, but is {page}"
            )
        if block := _block(region, f"layout_dets[{index}]"):
            placed.append(_Placed(region, page, block))
    tops: dict[int, float] = {}
    for part in placed:
        if part.region.order is not None:
            tops[part.page] = min(tops.get(part.page, part.region.poly[5]), part.region.poly[5])

    def position(part: _Placed) -> tuple[float, ...]:
        if part.region.order is not None:
            return part.page, 1, part.region.order
        left, top = part.region.poly[:2]
        above = part.block.label == "header" or top < tops.get(part.page, 0)
        return part.page, 0 if above else 2, part.block.label != "page_footnote", left, top

    return sorted(placed, key=position)


def _block(region: _Region, key: str) -> Block | None:
    category = region.category_type
    label = _LABEL.get(category, "text")
    if label == "image":
        return Block(label)
    field = {"equation": "latex", "table": "html"}.get(label, "text")
    content = getattr(region, field) or region.text  # where MarathonDocBench is reported to keep its tables
    if content is None and getattr(region, field) is None and category in _LABEL and not region.ignore:
        raise InputError(f"{key}.{field} is missing; a block of the category {category} needs it")
    if category in _NO_CONTENT or not (text := (content or "").strip()):
        return None
    if label in ("code", "algorithm") and (fenced := _FENCED.fullmatch(text)):
        text = fenced[1]
    return Block(
        label, equation(text) if label == "equation" else plain_table(text) if label == "table" else text
    )


def _link(placed: list[_Placed], truth: _Truth) -> list[_Placed]:
    """Turn `truncated` relations into links, and each title's depth in the outline into its level."""
    blocks, known = [part.block for part in placed], {region.anno_id for region in truth.layout_dets}
    places = {part.region.anno_id: index for index, part in enumerate(placed)}
    parents: dict[object, object] = {}
    chains = {index: {index} for index in range(len(placed))}
    for number, relation in enumerate(truth.extra.relation if truth.extra else []):
        source, target = relation.source_anno_id, relation.target_anno_id
        kind = relation.relation_type.strip().lower()
        if kind == "parent_son":
            parents[target] = source
        elif kind == "truncated":
            for field, end in (("source_anno_id", source), ("target_anno_id", target)):
                if end not in known:
                    raise InputError(
                        f"extra.relation[{number}].{field}: no block has the anno_id {end}; correct it"
                    )
            if source in places and target in places:
                chain = chains[places[source]] | chains[places[target]]
                chains |= dict.fromkeys(chain, chain)

    titles = {part.region.anno_id for part in placed if part.block.label == "title"}
    outlined = titles & {*parents, *parents.values()} if truth.page_info.images_list else set()
    for title in outlined:
        level, above = 1, parents.get(title)
        while above in titles and level < _MAX_LEVEL:
            level, above = level + 1, parents.get(above)
        blocks[places[title]] = replace(blocks[places[title]], level=level)

    for first in (index for index, chain in chains.items() if index == min(chain)):
        for a, b in pairwise(sorted(chains[first])):
            blocks[b] = replace(blocks[b], level=blocks[a].level) if blocks[b].label == "title" else blocks[b]
            beside = b == a + 1 and placed[a].page == placed[b].page
            if beside and {blocks[a].label, blocks[b].label} <= {"text", "title"}:
                blocks[b] = replace(blocks[b], merges=True)
            else:
                blocks[a], blocks[b] = replace(blocks[a], continues=True), replace(blocks[b], appends=True)
    return [part._replace(block=block) for part, block in zip(placed, blocks, strict=True)]


def _labels(placed: list[_Placed], stated: tuple[float, float] | None, masked: bool, image: Image) -> Labels:
    # The stated size tells an image that was scaled since, but OmniDocBench often has its sides swapped.
    sizes = [stated, stated[::-1]] if stated else []
    size = next((s for s in sizes if abs(s[0] * image.height / (s[1] * image.width) - 1) < 0.01), image.size)
    blocks = tuple(replace(part.block, box=to_grid(part.region.poly, size)) for part in placed)
    tags = {
        GROUND_TRUTH: True,
        "partly labelled": masked,
        "boxes off the page": any(block.box and GRID in block.box[:2] for block in blocks),
    }
    return Labels(blocks, tuple(tag for tag, holds in tags.items() if holds))
