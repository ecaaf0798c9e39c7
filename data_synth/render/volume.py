"""A whole typeset document, including its blank, repeated, rotated and scanned pages."""

import atexit
import math
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from random import Random

import pypdfium2 as pdfium
from PIL import Image

from data_synth.render import chapters, chinese, measuring
from data_synth.render.checking import linked_blocks
from data_synth.render.design import Design, Printing, draw_design
from data_synth.render.items import Item, Span, flatten
from data_synth.render.markup import Chapter, Entry
from data_synth.render.scanning import MAX_SKEW, Scan
from ucr.document import Block
from ucr.document.blocks import FURNITURE, GRID, Box
from ucr.document.markdown.words import compounds_in
from ucr.document.readers.pdf import PDFIUM_LOCK
from ucr.evidence.structure import Bounds

SCALE = 2  # pixels to a point: 144 dpi, at which ucr renders PDFs
REPEATED_SHARE = 0.03

_SCRIPTS = {"japanese": "[ぁ-ヿ]", "korean": "[가-힣]", "chinese": "[㐀-鿿]"}
_ENGLISH = re.compile(r"\b(?:the|and|of|to|is|that|with|for|this|are)\b", re.I)


@dataclass(frozen=True)
class Sheet:
    """A typeset page. Its pixels cost far more than its labels, so they wait until `render` is called."""

    blocks: tuple[Block, ...]
    paper: tuple[int, int]  # in pixels
    source: tuple[bytes, int] | None = None  # a PDF and the index of the page in it, unless it is blank
    coloured: bool = False
    scan: Scan = Scan()  # noqa: RUF009 (it is frozen)
    tags: tuple[str, ...] = ()
    problem: str = ""  # why its labels cannot be trusted

    @property
    def size(self) -> tuple[int, int]:
        return self.scan.size(self.paper)

    def render(self) -> tuple[Image.Image, bytes | None]:
        """Return the image, and its file if that is not to be a PNG."""
        if self.source is None:
            return self.scan.apply(Image.new("L", self.paper, "white"))
        grey = not self.coloured or self.scan.noise_seed is not None
        with PDFIUM_LOCK, closing(_opened(self.source[0])[self.source[1]]) as page:
            image = page.render(scale=SCALE, grayscale=grey, rev_byteorder=True).to_pil()
        return self.scan.apply(image)


_open_chapter: dict[bytes, pdfium.PdfDocument] = {}  # its fonts are slower to load than a page is to draw


def _opened(pdf: bytes) -> pdfium.PdfDocument:
    if pdf not in _open_chapter:
        _close_chapter()
        _open_chapter[pdf] = pdfium.PdfDocument(pdf)
    return _open_chapter[pdf]


@atexit.register
def _close_chapter() -> None:
    while _open_chapter:
        _open_chapter.popitem()[1].close()


@dataclass(frozen=True)
class _Printed:
    """A page before it is rotated or scanned."""

    proof: chapters.Proof
    index: int
    blocks: list[Block]
    tags: tuple[str, ...] = ()


class Volume:
    """A document that typesets its pages as it is iterated over. `name` seeds every choice.

    `items` may be endless if `pages` says where to stop, and then `design` must be given too.
    """

    def __init__(
        self,
        name: str,
        items: Iterable[Item],
        printing: Printing,
        *,
        pages: int | None = None,
        design: Design | None = None,
    ) -> None:
        self.name, self.printing, self.pages = name, printing, pages
        self.refused: list[tuple[str, str]] = []  # what was left out, and why
        self.chapters: list[Chapter] = []  # those that have been set
        # its spellings, which decide whether a broken word keeps its hyphen
        self._compounds: set[str] = set()
        if design is None:
            items = list(items)
            design = draw_design(Random(f"{name}/design"), printing, language_of(items), _most_columns(items))
            self._compounds = compounds_in(item.written for item in items)
        self._items, self.design = items, design

    @property
    def language(self) -> str:
        return self.design.language

    def pdf(self) -> bytes:
        """Return the chapters that have been set as one tagged PDF, without odd pages or scan damage."""
        return chapters.compile_pdf(self.chapters, self.design)

    def __iter__(self) -> Iterator[Sheet]:
        rng, printing = Random(f"{self.name}/scan"), self.printing
        scanned = rng.random() < printing.scanned_share
        paper = (math.ceil(SCALE * self.design.paper[0]), math.ceil(SCALE * self.design.paper[1]))
        for number, page in enumerate(islice(self._with_odd_pages(), self.pages), start=1):
            scan = Scan(
                quarter_turns=rng.randint(1, 3) * (rng.random() < printing.rotated_share) * bool(page)
            )
            if scanned:
                scan = replace(scan, angle=rng.uniform(-MAX_SKEW, MAX_SKEW), noise_seed=rng.getrandbits(64))
            tags = ("rotated",) * bool(scan.quarter_turns) + ("scanned",) * scanned
            if page is None:
                yield Sheet((), paper, scan=scan, tags=("blank", *tags))
                continue
            pieces = page.proof.pagination.pages[page.index]
            blocks = [
                replace(b, box=_box(x.box, paper, scan)) for b, x in zip(page.blocks, pieces, strict=True)
            ]
            if number == self.pages:
                blocks = _without_open_end(blocks)
            coloured = bool(self.design.accent) or any(piece.item.picture for piece in pieces)
            problem = page.proof.pagination.problems.get(page.index, "")
            source = (page.proof.pdf, page.index)
            yield Sheet(tuple(blocks), paper, source, coloured, scan, page.tags + tags, problem)

    def _with_odd_pages(self) -> Iterator[_Printed | None]:
        """Yield the pages, adding blank (None) and repeated ones only at breaks that cut nothing."""
        rng, printing = Random(f"{self.name}/pages"), self.printing
        if (repeated_share := printing.repeated_share) is None:
            repeated_share = REPEATED_SHARE if self.pages else 0
        blanks = repeats = 0
        for proof in self._proofs():
            for index, blocks in enumerate(linked_blocks(proof.pagination)):
                yield _Printed(proof, index, blocks)
                repeats += rng.random() < repeated_share
                blanks += rng.random() < printing.blank_share
                if blocks == _without_open_end(blocks):
                    yield from filter(None, (self._near_copy(proof, index, rng) for _ in range(repeats)))
                    yield from [None] * blanks
                    blanks = repeats = 0

    def _proofs(self) -> Iterator[chapters.Proof]:
        self.chapters, earlier = [], set(self.refused)

        def refuse(what: str, why: str) -> None:
            if (what, why) not in earlier:
                self.refused.append((what, why))

        entries = chapters.entries_of(self._items, self.design, Random(f"{self.name}/figures"), refuse)
        held: list[Entry] = []
        number, head = 1, ""
        while True:
            wanted = 1.25 * (self.pages - number + 1) + 0.5 if self.pages else math.inf
            if not (taken := chapters.next_chapter(entries, held, self.design, wanted)):
                return
            head = _running_head(taken, self.design, head)
            chapter = Chapter(tuple(taken), number, head)
            if proof := chapters.set_chapter(chapter, self.design, self._spellings(taken), refuse):
                self.chapters.append(proof.chapter)
                number += len(proof.pagination.pages)
                yield proof

    def _spellings(self, entries: Sequence[Entry]) -> Container[str]:
        if self.pages:  # only the text so far is known
            self._compounds |= compounds_in(entry.item.written for entry in entries)
        return self._compounds

    def _near_copy(self, proof: chapters.Proof, index: int, rng: Random) -> _Printed | None:
        """Set a page again, with a word changed in most paragraphs."""
        entries = [
            replace(proof.chapter.entries[piece.entry], item=_misspelt(piece.item, rng))
            for piece in proof.pagination.pages[index]
            if piece.entry is not None and piece.item.label != "page_footnote"
        ]
        chapter = replace(proof.chapter, entries=tuple(entries), first_page=proof.chapter.first_page + index)
        copy = chapters.set_chapter(chapter, self.design, self._spellings(entries), lambda *_: None)
        if copy is None or 0 in copy.pagination.problems:
            return None
        return _Printed(copy, 0, _without_open_end(linked_blocks(copy.pagination)[0]), ("repeated",))


def language_of(items: Sequence[Item]) -> str:
    prose = (text for item in items if item.label != "code" for text in item.texts)
    sample = " ".join(map(flatten, islice(prose, 5000)))
    for language, script in _SCRIPTS.items():
        if len(re.findall(script, sample)) > 0.05 * len(sample):
            return language
    return "english" if len(_ENGLISH.findall(sample)) > 0.04 * len(sample.split()) else "other"


def _most_columns(items: Sequence[Item]) -> int:
    """Keep a document with wide tables out of narrow columns."""
    widest = max((sum(cell.colspan for cell in item.rows[0]) for item in items if item.rows), default=0)
    return 3 if widest <= 3 else 2 if widest <= 5 else 1


def _running_head(entries: Sequence[Entry], design: Design, before: str) -> str:
    """Return the chapter's title, cut to fit its place in the margin, or else the head that ran before."""
    first = entries[0].item
    if first.label != "title" or (before and first.level != 1):
        return before
    head = " ".join("".join(span.text for span in first.text if span.kind == "text").split())[:200]
    while measuring.ems(head, design) * design.size > design.text_width * (
        0.45 if design.head_is_footer else 1
    ):
        head = head.rpartition(" ")[0] or head[:-1]
    return head


def _without_open_end(blocks: list[Block]) -> list[Block]:
    body = [index for index, block in enumerate(blocks) if block.label not in (*FURNITURE, "page_footnote")]
    return [
        replace(block, continues=False) if [index] == body[-1:] else block
        for index, block in enumerate(blocks)
    ]


def _box(bounds: Bounds, paper: tuple[int, int], scan: Scan) -> Box:
    """Return where a box in points ends up on the grid, rounded outwards."""
    left, top = (math.floor(SCALE * edge - 0.5) for edge in bounds[:2])
    right, bottom = (math.ceil(SCALE * edge) + 1 for edge in bounds[2:])  # the image is up to a pixel larger
    left, top, right, bottom = scan.extent((left, top, right, bottom), paper)
    width, height = scan.size(paper)
    return GRID * left // width, GRID * top // height, -(-GRID * right // width), -(-GRID * bottom // height)


def _misspelt(item: Item, rng: Random) -> Item:
    """Shuffle the letters of a word, or exchange a Chinese character, either of which keeps the width."""
    if item.label != "text" or not item.text or item.text[0].kind != "text" or rng.random() > 0.6:
        return item
    text = item.text[0].text
    if not (words := list(re.finditer("[a-z]{4,}|[一-鿿]", text))):
        return item
    word = rng.choice(words)
    changed = (
        "".join(rng.sample(word[0], len(word[0]))) if word[0].isascii() else rng.choice(chinese.CHARACTERS)
    )
    first = Span(text[: word.start()] + changed + text[word.end() :], styles=item.text[0].styles)
    return replace(item, text=(first, *item.text[1:]))
