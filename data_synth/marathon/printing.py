"""Typeset the suite's pages with typst: those of a real work, and generated A4 ones."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from data_synth.marathon.styles import Printed
from data_synth.marathon.works import Work
from data_synth.render import Printing, Sheet, Volume, render_seeded
from data_synth.render.items import Item, Text, plain
from data_synth.render.sources import read_file
from ucr.errors import InputError

log = logging.getLogger(__name__)

PICTURES = ("*.png", "*.jpg", "*.svg", "*.gif")
ATTEMPTS = 4  # designs to try, if the typesetter cannot vouch for some page
A4 = Printing(blank_share=0.01, repeated_share=0.02, rotated_share=0.01, scanned_share=0.2, chinese_share=0.4)


def print_work(work: Work, seed: str, pages: int | None, signs: bool, packages: Path | None) -> list[Sheet]:
    """Typeset the work, or its first `pages`."""
    printing = Printing(papers=(work.paper,), columns=(work.columns,), scanned_share=float(work.scanned))
    with TemporaryDirectory() as root:
        work.package.unpack([f"{work.folder}/{x}" for x in (*work.files, *PICTURES)], Path(root), packages)
        items = [item if signs else _scorable(item) for item in _read_items(work, Path(root, work.folder))]
        volumes = (Volume(f"{seed}/{design}", items, printing) for design in count(work.design))
        return _first_exact(volumes, pages, work.title)[1]


def print_a4(seed: str, pages: int) -> Printed:
    volumes = (render_seeded(f"{seed}/{attempt}", pages, A4) for attempt in count())
    volume, sheets = _first_exact(volumes, pages, seed)
    return Printed({"language": volume.language, "layout": f"{volume.design.columns}_columns"}, sheets)


def _first_exact(volumes: Iterator[Volume], pages: int | None, title: str) -> tuple[Volume, list[Sheet]]:
    """Return the first volume whose pages all pass the typesetter's check, with those pages.

    A data set can drop a page that fails, but a whole document has to be typeset again.
    """
    for volume in islice(volumes, ATTEMPTS):
        sheets = list(islice(volume, pages))
        if not (problems := [sheet.problem for sheet in sheets if sheet.problem]):
            for what, why in volume.refused:
                log.debug("%s: left out %s: %s", title, what, why)
            return volume, sheets
    raise InputError(f"{title} cannot be typeset exactly ({problems[0]}); choose another seed")


def _read_items(work: Work, folder: Path) -> Iterator[Item]:
    """Yield the title, the credit and then the chapters, whose headings all move under that title."""
    yield Item("title", plain(work.title), level=1)
    yield Item(
        "text", plain(f"{work.credit}. Licence: {work.licence}. Adapted from {work.source['package']}.")
    )
    for pattern in work.files:
        for path in sorted(folder.glob(pattern)):
            for item in read_file(path, folder):
                if item.label == "title":
                    item = replace(item, level=min((item.level or 1) + 1, 6))
                yield item


def _scorable(item: Item) -> Item:
    """Change what the official rules misread even in a perfect prediction.

    They take two dollar signs for a formula and a leading # for a heading, and a blank line ends a block.
    Both signs become %, which is as usual for a shell's prompt and for a comment.
    """
    if item.label == "equation":
        return item
    rows = tuple(tuple(replace(cell, text=_without_dollars(cell.text)) for cell in row) for row in item.rows)
    text = tuple(replace(x, text=re.sub(r"\n\s*\n", "\n", x.text)) for x in _without_dollars(item.text))
    if text:
        text = (replace(text[0], text=re.sub(r"^(\s*)#", r"\1%", text[0].text)), *text[1:])
    return replace(item, text=text, rows=rows)


def _without_dollars(text: Text) -> Text:
    return tuple(
        x if x.kind == "maths" else replace(x, text=x.text.replace("$", "%"), note=_without_dollars(x.note))
        for x in text
    )
