"""A worker's units of work for nano: a seeded document, a Markdown file, or single pages of prose."""

from collections.abc import Iterable, Iterator
from functools import partial
from hashlib import sha256
from random import Random

from data_synth.inputs import File
from data_synth.render.sources import read_text
from data_synth.render.task import LABELLER
from data_synth.rows import Dropped, PageRow, page_row
from data_synth.typeset.volume import Printing, Volume, seeded_volume
from ucr.document.markdown.reading import read_markdown, without_front_matter
from ucr.errors import InputError
from ucr.nano import pages as nano


def prose_pages(printing: Printing, seed: int, indices: Iterable[int]) -> Iterator[PageRow]:
    name, compose = ("notes", nano.compose_notes) if printing.style == "notes" else ("nano", nano.compose)
    for index in indices:
        rng = Random(source := f"{name}/{seed}/{index}")
        blocks = () if rng.random() < printing.blank_share else compose(rng)
        yield page_row(nano.render(blocks), blocks, source, LABELLER, tags=() if blocks else ["blank"])


def nano_document(printing: Printing, name: str, pages: int) -> Iterator[PageRow | Dropped]:
    return _rows(seeded_volume(name, pages, printing), name, name)


def markdown_document(printing: Printing, seed: int, file: File) -> Iterable[PageRow | Dropped]:
    try:
        blocks = read_markdown(without_front_matter(read_text(file.path)))
    except InputError as error:
        return [Dropped(file.name, "unreadable file", str(error), failed=True)]
    if not blocks:
        return [Dropped(file.name, "empty file")]
    # It is named by its content, so that a copy of the file falls into the same split.
    document = sha256(repr(blocks).encode()).hexdigest()[:16]
    return _rows(Volume(f"markdown/{seed}/{document}", blocks, printing), file.name, document)


def _rows(volume: Volume, name: str, document: str) -> Iterator[PageRow | Dropped]:
    for number, sheet in enumerate(volume, start=1):
        tags = [*sheet.tags, "columns:1"] + [f"language:{volume.language}"] * bool(volume.language)
        row = partial(page_row, document=document, number=number, tags=tags)
        yield row(sheet.render()[0], sheet.blocks, f"{name}#page={number}", LABELLER)
    for block, reason in volume.refused:
        yield Dropped(name, "block cannot be typeset", f"{block.label} {block.text!r:.60}: {reason}")
