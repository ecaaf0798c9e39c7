"""A whole typeset document: its pages, with running heads, and with blank, repeated and turned ones."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from random import Random
from typing import Literal

from PIL import Image

from data_synth.typeset import chinese
from data_synth.typeset.content import A4Content, Language, nano_content
from data_synth.typeset.design import NANO, Design, a4_design
from data_synth.typeset.flow import Piece, paginate
from data_synth.typeset.lines import set_lines
from data_synth.typeset.marks import Mark, extent_of, shifted
from data_synth.typeset.scanning import MAX_SKEW, Scan
from ucr.bounds import Share
from ucr.document import Block
from ucr.document.blocks import GRID, Box

REPEATED_SHARE = 0.03


@dataclass(frozen=True, kw_only=True)
class Printing:
    # prose and notes are single nano pages, of a few paragraphs or of six or seven short ones. nano and a4
    # are documents that flow across pages.
    style: Literal["prose", "notes", "nano", "a4"] = "prose"
    blank_share: Share = 0.0  # of the pages, so that a model learns to write nothing
    repeated_share: Share | None = (
        None  # followed by a near copy; null is 0.03 of seeded pages, none of yours
    )
    rotated_share: Share = 0.0  # of the pages
    # For a4 only.
    scanned_share: Share = 0.0  # of the documents, which get skew, blur, grain and JPEG artefacts
    chinese_share: Share = 0.0  # of the seeded documents
    columns: tuple[Literal[1, 2, 3], ...] = (1, 1, 2, 2, 3)  # each document draws one
    fonts: tuple[Path, ...] = ()  # files to use before the bundled ones, as for another script


@dataclass(frozen=True)
class Sheet:
    """A page. Its truth costs a fraction of its pixels, which wait for `render`."""

    design: Design
    pieces: list[Piece]
    scan: Scan
    tags: tuple[str, ...]

    @property
    def size(self) -> tuple[int, int]:
        return self.scan.size(self.design.size)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(replace(piece.block, box=self._box(piece)) for piece in self.pieces)

    def _box(self, piece: Piece) -> Box:
        """Rounded outwards, except on nano's grid, whose coordinates are tokens."""
        left, top, right, bottom = self.scan.extent(extent_of(piece.marks), self.design.size)
        width, height = self.size
        end = math.ceil if self.design.unit == 1 else math.floor
        return (
            GRID * left // width,
            GRID * top // height,
            end(GRID * right / width),
            end(GRID * bottom / height),
        )

    def render(self) -> tuple[Image.Image, bytes | None]:
        """The image, and its file if that is not to be a PNG."""
        coloured = self.design.colour and any(piece.block.label == "image" for piece in self.pieces)
        canvas = Image.new("RGB" if coloured else "L", self.design.size, "white")
        for piece in self.pieces:
            for x, y, stamp in piece.marks:
                stamp.paint(canvas, x, y)
        return self.scan.apply(canvas)


@dataclass
class Volume:
    """Iterating lays out the pages, and fills `refused` with the blocks that could not be drawn and why."""

    name: str  # seeds every choice
    blocks: Iterable[Block]
    design: Design
    printing: Printing
    language: Language | None = None
    pages: int | None = None  # where `blocks` has no end
    head: str = ""  # runs above the pages
    refused: list[tuple[Block, str]] = field(default_factory=list)

    def __iter__(self) -> Iterator[Sheet]:
        rng, printing = Random(f"{self.name}/scan"), self.printing
        scanned = rng.random() < printing.scanned_share
        for number, (pieces, tags) in enumerate(islice(self._bodies(), self.pages), start=1):
            scan = Scan()
            if pieces:
                if number == self.pages:
                    pieces = [*pieces[:-1], pieces[-1].relinked(continues=False)]
                pieces = self._furnish(pieces, number)
                scan = Scan(quarter_turns=rng.randint(1, 3) * (rng.random() < printing.rotated_share))
            if scanned:
                scan = replace(scan, angle=rng.uniform(-MAX_SKEW, MAX_SKEW), noise_seed=rng.getrandbits(64))
            tags += ("rotated",) * bool(scan.quarter_turns) + ("scanned",) * scanned
            yield Sheet(self.design, pieces, scan, tags)

    def _bodies(self) -> Iterator[tuple[list[Piece], tuple[str, ...]]]:
        """A blank or repeated page waits for a break that cuts nothing."""
        rng, printing = Random(f"{self.name}/pages"), self.printing
        if (repeated_share := printing.repeated_share) is None:
            repeated_share = REPEATED_SHARE if self.pages else 0
        blanks = repeats = 0
        for pieces in paginate(self.blocks, self.design, rng, lambda *refusal: self.refused.append(refusal)):
            yield pieces, ()
            repeats += rng.random() < repeated_share
            blanks += rng.random() < printing.blank_share
            if not pieces[-1].block.continues:
                yield from ((_nearly(pieces, rng), ("repeated",)) for _ in range(repeats))
                yield from (([], ("blank",)) for _ in range(blanks))
                blanks = repeats = 0

    def _furnish(self, pieces: list[Piece], number: int) -> list[Piece]:
        design = self.design
        (left, top), width = design.margins, design.text_width
        if self.head and design.running_head and number > 1:
            line = set_lines(self.head, design.small, width, design.running_head)[0]
            marks = shifted(line.marks, left, top // 2 - line.height // 2)
            pieces = [Piece(Block("header", line.text), marks), *pieces]
        if design.folio:
            (line,) = set_lines(str(number), design.small, width, design.folio)
            marks = shifted(line.marks, left, design.size[1] - top * 2 // 3)
            pieces = [*pieces, Piece(Block("page_number", line.text), marks)]
        return pieces


def seeded_volume(name: str, pages: int, printing: Printing) -> Volume:
    """No two names share their text."""
    volume, rng = volume_of(name, (), printing), Random(f"{name}/text")
    if printing.style == "nano":
        return replace(volume, blocks=nano_content(rng), language="english", pages=pages)
    language: Language = "chinese" if rng.random() < printing.chinese_share else "english"
    content = A4Content(rng, language, volume.design.columns)
    return replace(volume, blocks=content, language=language, pages=pages, head=content.phrase(24, 50))


def volume_of(name: str, blocks: Iterable[Block], printing: Printing) -> Volume:
    rng = Random(f"{name}/design")
    design = (
        NANO if printing.style == "nano" else a4_design(rng, rng.choice(printing.columns), printing.fonts)
    )
    return Volume(name, blocks, design, printing)


def _nearly(pieces: list[Piece], rng: Random) -> list[Piece]:
    """The same page with a word changed in most paragraphs, and without its link to the page before."""
    first = pieces[0].relinked(appends=False)
    return [_misspelt(piece, rng) if rng.random() < 0.6 else piece for piece in [first, *pieces[1:]]]


def _misspelt(piece: Piece, rng: Random) -> Piece:
    """Shuffling a word's letters keeps its width, and so does another Chinese character."""
    text = piece.block.text
    unique = [
        i for i, m in enumerate(piece.marks) if m.stamp.word.isalnum() and text.count(m.stamp.word) == 1
    ]
    if not (piece.face and unique):
        return piece
    x, y, stamp = piece.marks[index := rng.choice(unique)]
    word = "".join(rng.sample(stamp.word, len(stamp.word)))
    if len(word) == 1 and word in chinese.CHARACTERS:
        word = rng.choice(chinese.CHARACTERS)
    marks = piece.marks.copy()
    marks[index] = Mark(x, y, piece.face.words(word)[0])
    return replace(piece, block=replace(piece.block, text=text.replace(stamp.word, word)), marks=marks)
