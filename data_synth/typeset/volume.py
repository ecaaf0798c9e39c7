"""A whole document of nano's pages, including blank, repeated and rotated ones."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from random import Random
from typing import Literal

from PIL import Image

from data_synth import render
from data_synth.render.scanning import Scan
from data_synth.render.volume import REPEATED_SHARE
from data_synth.typeset.content import nano_content
from data_synth.typeset.flow import Piece, paginate
from ucr.document import Block
from ucr.document.blocks import GRID, Box
from ucr.nano import pages as nano

SIZE = (nano.COLUMNS * nano.GLYPH_WIDTH, nano.ROWS * nano.GLYPH_HEIGHT)


@dataclass(frozen=True, kw_only=True)
class Printing(render.Printing):
    # The kind of page. `prose` and `notes` are single toy pages, with a few paragraphs or with six or seven
    # short ones. `nano` and `a4` are documents that flow across toy pages or A4 pages. Only `a4` has scans,
    # columns and fonts.
    style: Literal["prose", "notes", "nano", "a4"] = "prose"


@dataclass(frozen=True)
class Sheet:
    """A nano page. Its pixels cost far more than its labels, so they wait until `render` is called."""

    pieces: list[Piece]
    scan: Scan
    tags: tuple[str, ...]
    size = SIZE

    @property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(replace(piece.block, box=self._box(piece)) for piece in self.pieces)

    def _box(self, piece: Piece) -> Box:
        """Return a piece's box, rounded down to the coordinates that nano has tokens for."""
        corners = ((m.x, m.y, m.x + m.width, m.y + m.height) for m in piece.marks)
        lefts, tops, rights, bottoms = zip(*corners, strict=True)
        left, top, right, bottom = self.scan.extent((min(lefts), min(tops), max(rights), max(bottoms)), SIZE)
        return (
            GRID * left // SIZE[0],
            GRID * top // SIZE[1],
            GRID * right // SIZE[0],
            GRID * bottom // SIZE[1],
        )

    def render(self) -> tuple[Image.Image, bytes | None]:
        canvas = Image.new("L", SIZE, "white")
        for piece in self.pieces:
            for mark in piece.marks:
                mark.paint(canvas)
        return self.scan.apply(canvas)


@dataclass
class Volume:
    """A document that lays out its pages as it is iterated over.

    `refused` collects the blocks that could not be drawn, with the reasons.
    """

    name: str  # seeds every choice
    blocks: Iterable[Block]
    printing: render.Printing
    language: str | None = None
    pages: int | None = None  # where `blocks` has no end
    refused: list[tuple[Block, str]] = field(default_factory=list)

    def __iter__(self) -> Iterator[Sheet]:
        rng = Random(f"{self.name}/scan")
        rng.random()  # stored suites and the committed model's pages come from the numbers after this one
        for number, (pieces, tags) in enumerate(islice(self._bodies(), self.pages), start=1):
            turns = rng.randint(1, 3) * (rng.random() < self.printing.rotated_share) if pieces else 0
            if pieces and number == self.pages:
                pieces = [*pieces[:-1], pieces[-1].relinked(continues=False)]
            yield Sheet(pieces, Scan(quarter_turns=turns), tags + ("rotated",) * bool(turns))

    def _bodies(self) -> Iterator[tuple[list[Piece], tuple[str, ...]]]:
        """Yield each page's pieces and tags, adding blank and repeated pages at breaks that cut nothing."""
        rng, printing = Random(f"{self.name}/pages"), self.printing
        if (repeated_share := printing.repeated_share) is None:
            repeated_share = REPEATED_SHARE if self.pages else 0
        blanks = repeats = 0
        for pieces in paginate(self.blocks, rng, lambda *refusal: self.refused.append(refusal)):
            yield pieces, ()
            repeats += rng.random() < repeated_share
            blanks += rng.random() < printing.blank_share
            if not pieces[-1].block.continues:
                yield from ((_nearly(pieces, rng), ("repeated",)) for _ in range(repeats))
                yield from (([], ("blank",)) for _ in range(blanks))
                blanks = repeats = 0


def seeded_volume(name: str, pages: int, printing: render.Printing) -> Volume:
    """Return a volume of seeded content. No two names share their text."""
    return Volume(name, nano_content(Random(f"{name}/text")), printing, "english", pages)


def _nearly(pieces: list[Piece], rng: Random) -> list[Piece]:
    """Copy a page with a word changed in most paragraphs, and without its link to the page before."""
    first = pieces[0].relinked(appends=False)
    return [_misspelt(piece, rng) if rng.random() < 0.6 else piece for piece in [first, *pieces[1:]]]


def _misspelt(piece: Piece, rng: Random) -> Piece:
    """Shuffle the letters of one word, which keeps its width."""
    text = piece.block.text
    unique = [i for i, mark in enumerate(piece.marks) if mark.word.isalnum() and text.count(mark.word) == 1]
    if piece.block.label != "text" or not unique:
        return piece
    marks = piece.marks.copy()
    mark = marks[index := rng.choice(unique)]
    marks[index] = replace(mark, word="".join(rng.sample(mark.word, len(mark.word))))
    return Piece(replace(piece.block, text=text.replace(mark.word, marks[index].word)), marks)
