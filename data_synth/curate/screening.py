"""Screen a page with all the checks that need no model. This runs in worker processes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data_synth.curate.content import kind, plain, script
from data_synth.curate.duplicates import Fingerprint, fingerprint
from data_synth.curate.filters import Fault, find_fault
from data_synth.curate.links import page_links
from data_synth.curate.look import Look
from data_synth.curate.settings import Settings
from data_synth.rows import DAMAGED, Dropped, PageRow, row_blocks, row_image


class Screened(NamedTuple):
    row: PageRow  # without its image and blocks
    spared: bool
    fault: Fault | None
    fingerprint: Fingerprint | None  # None if the page is exempt from the removal of duplicates
    features: np.ndarray
    kind: str  # of its content, or the tag for which it is spared
    script: str
    goes_on: bool  # whether it continues an item from the page before


def screen(settings: Settings, rows: Sequence[PageRow]) -> list[Screened | Dropped]:
    return [_screen(row, settings) for row in rows]


def _screen(row: PageRow, settings: Settings) -> Screened | Dropped:
    try:
        look = Look(row_image(row))
    except DAMAGED:
        return Dropped(row["source"], "damaged image", "its image cannot be decoded", failed=True)
    blocks, spared = row_blocks(row), settings.spares(row)
    text = plain(blocks)
    empty = look.is_blank and not text  # books have many, and models must learn to write nothing
    return Screened(
        {key: value for key, value in row.items() if key not in ("image", "blocks")},
        bool(spared),
        None if spared else settings.disagreement(row) or find_fault(blocks, look, settings.filters(row)),
        None if spared or empty else fingerprint(row["image"]["bytes"], text, look),
        look.features(),
        spared or ("blank" if empty else kind(blocks)),
        script(text),
        any(end.side == "appends" for end, _ in page_links(blocks)),
    )
