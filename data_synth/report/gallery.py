"""A varied handful of pages, with their blocks to draw on them and their labels to show beside them."""

import base64
import io
from dataclasses import dataclass
from random import Random

from PIL import Image

from data_synth.report.census import Census, Trait
from data_synth.rows import DAMAGED, PageRow, row_blocks, row_image
from ucr.dataset.format import DISAGREES
from ucr.dataset.table import PageTable
from ucr.document import Block
from ucr.document.drawing import colour_of

PAGES = 8
MAX_DISAGREEING = 8  # further pages, one for each reason to disagree
MAX_CANDIDATES = 200
MAX_SIDE = 1000  # pixels
_REASON = f"{DISAGREES}: "


@dataclass(frozen=True)
class Overlay:
    row: int
    page: PageRow
    image: str | None  # a data URL, unless the image is damaged
    blocks: list[tuple[Block, str]]  # with their colours

    @property
    def reasons(self) -> list[str]:
        """Why its labels disagree with the page, if they do."""
        return [tag.removeprefix(_REASON) for tag in self.page["tags"] if tag.startswith(_REASON)]

    @property
    def other_tags(self) -> list[str]:
        return [tag for tag in self.page["tags"] if not tag.startswith(_REASON)]


def overlays(table: PageTable, census: Census, rng: Random) -> list[Overlay]:
    chosen = _choose(table, census, rng)
    rows = {row: table.row(row, image=True) for row in chosen}
    return [
        Overlay(
            row,
            rows[row],
            _picture(rows[row]),
            [(block, colour_of(block)) for block in row_blocks(rows[row])],
        )
        for row in chosen
    ]


def _choose(table: PageTable, census: Census, rng: Random) -> list[int]:
    """Choose pages to show: both sides of up to two cuts, the most varied, and each kind of disagreement."""
    pairs = list(census.before.items())[:2]
    chosen = list(dict.fromkeys(row for after, before in pairs for row in (before, after)))
    drawn = rng.sample(range(census.pages), min(census.pages, 4 * PAGES))
    candidates = list(dict.fromkeys([*chosen, *drawn, *census.examples.values()]))[:MAX_CANDIDATES]
    traits = {row: _traits(table.row(row)) for row in candidates}
    while len(chosen) < min(PAGES, len(candidates)):
        shown = {trait for row in chosen for trait in traits[row]}
        chosen.append(
            max((row for row in candidates if row not in chosen), key=lambda x: len(traits[x] - shown))
        )
    shown = {trait for row in chosen for trait in traits[row]}
    reasons = [(kind, name) for kind, name in census.examples if kind == "tag" and name.startswith(_REASON)]
    unseen = [census.examples[reason] for reason in reasons if reason not in shown]
    return list(dict.fromkeys([*chosen, *unseen[:MAX_DISAGREEING]]))


def _traits(page: PageRow) -> set[Trait]:
    traits = {("block", block["label"]) for block in page["blocks"]} | {("tag", tag) for tag in page["tags"]}
    return traits | {("labeller", page["labeller"]), ("document", page["document"])}


def _picture(page: PageRow) -> str | None:
    try:
        image = row_image(page)
    except DAMAGED:
        return None
    image.thumbnail((MAX_SIDE, MAX_SIDE), Image.Resampling.BILINEAR)
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=75)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
