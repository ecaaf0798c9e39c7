"""What a worker does at a time: a seeded document, a Markdown file, or some single pages of prose."""

from collections.abc import Iterable
from functools import partial
from hashlib import sha256
from random import Random

from data_synth.inputs import File
from data_synth.rows import Dropped, PageRow, page_row
from data_synth.typeset.volume import Printing, Volume, seeded_volume, volume_of
from ucr.document.markdown.reading import read_markdown
from ucr.nano import pages as nano

LABELLER = "typesetter"
MAX_MARKDOWN_BYTES = 2 * 10**6  # about 700 pages, which a worker holds at once

Batch = list[PageRow | Dropped]


def prose_pages(printing: Printing, seed: int, indices: Iterable[int]) -> Batch:
    name, compose = ("notes", nano.compose_notes) if printing.style == "notes" else ("nano", nano.compose)
    rows: Batch = []
    for index in indices:
        rng = Random(source := f"{name}/{seed}/{index}")
        blocks = () if rng.random() < printing.blank_share else compose(rng)
        rows.append(page_row(nano.render(blocks), blocks, source, LABELLER, tags=() if blocks else ["blank"]))
    return rows


def seeded_document(printing: Printing, seed: int, document: tuple[int, int]) -> Batch:
    """Its name seeds it, and no benchmark's name begins so, which keeps their texts apart."""
    index, pages = document
    name = f"typeset/{printing.style}/{seed}/{index}"
    return _rows(seeded_volume(name, pages, printing), name, name)


def markdown_document(printing: Printing, seed: int, file: File) -> Batch:
    path, name = file.path, file.name
    try:
        if path.stat().st_size > MAX_MARKDOWN_BYTES:
            problem = f"it is over the limit of {MAX_MARKDOWN_BYTES:,} bytes; split it"
            return [Dropped(name, "unreadable file", problem, failed=True)]
        content = path.read_bytes()
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8")
    except (OSError, UnicodeError) as error:
        problem = (
            f"{error.strerror}; check it" if isinstance(error, OSError) else "not UTF-8; save it as that"
        )
        return [Dropped(name, "unreadable file", problem, failed=True)]
    if not (blocks := read_markdown(text)):
        return [Dropped(name, "empty file")]
    # By content, so that a copy of the file falls into the same split.
    document = sha256(repr(blocks).encode()).hexdigest()[:16]
    return _rows(volume_of(f"markdown/{seed}/{document}", blocks, printing), name, document)


def _rows(volume: Volume, name: str, document: str) -> Batch:
    rows: Batch = []
    for number, sheet in enumerate(volume, start=1):
        image, encoded = sheet.render()
        tags = [*sheet.tags, f"columns:{volume.design.columns}"]
        tags += [f"language:{volume.language}"] if volume.language else []
        row = partial(page_row, document=document, number=number, tags=tags, encoded=encoded)
        rows.append(row(image, sheet.blocks, f"{name}#page={number}", LABELLER))
    for block, reason in volume.refused:
        rows.append(Dropped(name, "block cannot be typeset", f"{block.label} {block.text!r:.60}: {reason}"))
    return rows
