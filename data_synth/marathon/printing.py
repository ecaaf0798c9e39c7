"""From a work's package to its pages."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from data_synth.marathon.works import Work
from data_synth.render import Printing, Sheet, Volume
from data_synth.render.items import Item, Text, plain
from data_synth.render.sources import read_file
from ucr.errors import InputError

log = logging.getLogger(__name__)

PICTURES = ("*.png", "*.jpg", "*.svg", "*.gif")
ATTEMPTS = 4  # designs to try, if the typesetter cannot vouch for some page


def print_work(work: Work, seed: str, pages: int | None, signs: bool, packages: Path | None) -> list[Sheet]:
    """Typeset the work, or its first `pages`."""
    printing = Printing(columns=(work.columns,), scanned_share=float(work.scanned))
    with TemporaryDirectory() as root:
        work.package.unpack([f"{work.folder}/{x}" for x in (*work.files, *PICTURES)], Path(root), packages)
        items = [item if signs else _scorable(item) for item in _read_items(work, Path(root, work.folder))]
        for design in range(work.design, work.design + ATTEMPTS):
            volume = Volume(f"{seed}/{design}", items, printing)
            sheets = list(islice(volume, pages))
            if not (problems := [sheet.problem for sheet in sheets if sheet.problem]):
                for what, why in volume.refused:
                    log.debug("%s: left out %s: %s", work.title, what, why)
                return sheets
    raise InputError(f"{work.title} cannot be typeset exactly ({problems[0]}); choose another seed")


def _read_items(work: Work, folder: Path) -> Iterator[Item]:
    """The title and the credit, and then the chapters, whose headings all come under that title."""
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
