"""Page numbers and running headers and footers, which the clean style leaves out."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from ucr.document.blocks import FURNITURE, GRID, Block, Page
from ucr.document.markdown.grouping import Place, places_of
from ucr.document.markdown.mending import mend_text
from ucr.document.markers import ROMAN

_MARGIN = 120  # thousandths of the page, at its top and bottom
_TALLEST_HEAD = 30  # thousandths of the page
_MIN_REPEATS = 3
_MAX_HEADER_LENGTH = 120
_PAGE_NUMBER = re.compile(r"[^\w#]*+(?:page|p\.|seite|s\.|第)? ?#\W*+(?:(?:of|von)? ?\d++|页)?\W*+")
_NUMERAL = r"(?:\d{1,5}|(?=[ivxl])(?:xl|l?x{0,3})(?:ix|iv|v?i{0,3}))"
_DECORATION = r"[-–—~·•|/.,()\[\] ]*+"
_FOLIO = re.compile(
    rf"{_DECORATION}(?:page|pg\.?|p\.|seite|s\.|p[aá]gina|p[aá]g\.|стр\.|第)? ?"
    rf"(?:[a-z][-–]|\d\d?[-–]|s)?{_NUMERAL}"
    rf" ?[页頁]?(?:(?:/|{_DECORATION}(?:of|von|de|sur|di|共)) ?\d{{1,5}} ?[页頁]?)?{_DECORATION}"
)
_ACCENT = re.compile("[\u0300-\u0335]")
_YEAR = re.compile(r"\W*+(?:19|20)\d\d\W*+")
_NUMBER = re.compile(r"(?<!\d)\d{1,6}(?!\d)")


def find_furniture(pages: Sequence[Page]) -> set[Place]:
    """Find the header and footer blocks that are a page number, or that another page or a title repeats.

    A model gives the label to anything in the margin, and what stands there once is content.
    """
    placed = {(page, at): pages[page].blocks[at] for page, at in places_of(pages)}
    keys = {
        place: set(_keys(block.text, pages[place[0]].number, numbered=block.label != "title"))
        for place, block in placed.items()
        if block.label in FURNITURE or block.label == "title"
    }
    # A running head may repeat a title, on any page, so a title counts as a page of its own.
    seen_on: defaultdict[tuple[str, int | None], set[int | None]] = defaultdict(set)
    for place, found in keys.items():
        for key in found:
            seen_on[key].add(None if placed[place].label == "title" else place[0])
    return {
        place
        for place, found in keys.items()
        if placed[place].label in FURNITURE
        and (_is_page_number(placed[place]) or any(len(seen_on[key]) > 1 for key in found))
    }


def _is_page_number(block: Block) -> bool:
    text = " ".join(block.text.casefold().split())
    if not text or (block.label == "page_number" and len(text) <= 6):
        return True
    return bool(_FOLIO.fullmatch(text)) and not _YEAR.fullmatch(text)


def _keys(text: str, page_number: int, *, numbered: bool) -> Iterator[tuple[str, int | None]]:
    """Yield a text's words, and its words without each possible page number, with that number's offset."""

    def words(text: str) -> str:
        return " ".join(re.findall(r"\d++|[^\W\d]++", text)) or text.strip()

    # A model may spell an accent in several ways.
    text = _ACCENT.sub("", unicodedata.normalize("NFD", mend_text(text))).casefold()
    yield words(text), None
    if not numbered:
        return
    numbers = list(_NUMBER.finditer(text))
    for number in numbers[:3] + numbers[3:][-3:]:
        yield words(text[: number.start()] + " " + text[number.end() :]), int(number[0]) - page_number
    # The pages of a preface are counted in Roman numerals.
    first, _, rest = words(text).partition(" ")
    start, _, last = words(text).rpartition(" ")
    for numeral, other in ((first, rest), (last, start)):
        if numeral in ROMAN:
            yield other, ROMAN[numeral] - page_number


def label_furniture(pages: Sequence[Page]) -> list[Page]:
    """Relabel a line that stands apart in the margin, at one height, on every page or every other one."""
    found: defaultdict[str, list[tuple[int, int, Place]]] = defaultdict(list)
    for index, page in enumerate(pages):
        for position, height in _outermost(page.blocks):
            for key in _wordings(page.blocks[position], page.number):
                found[key].append((page.number, height, (index, position)))
    blocks = [list(page.blocks) for page in pages]
    for seen in found.values():
        runs = [seen[:1]]
        for before, after in pairwise(seen):
            if not (0 < after[0] - before[0] <= 2 and abs(after[1] - before[1]) <= 15):
                runs.append([])
            runs[-1].append(after)
        for run in (run for run in runs if len(run) >= _MIN_REPEATS):
            for repeat, (_, height, (index, position)) in enumerate(run):
                block = blocks[index][position]
                # Slides may share a title, and no running head is as tall as a page's own.
                is_small = block.box is not None and block.box[3] - block.box[1] <= _TALLEST_HEAD
                if block.label == "text" or (block.label == "title" and repeat and is_small):
                    blocks[index][position] = replace(
                        block, label="header" if height < GRID / 2 else "footer"
                    )
    return [replace(page, blocks=tuple(labelled)) for page, labelled in zip(pages, blocks, strict=True)]


def _outermost(blocks: Sequence[Block]) -> Iterator[tuple[int, int]]:
    """Yield the position and top of each block in a page's first and last line, if that stands apart."""
    down = [(b.box[1], b.box[3], position, b.box[1]) for position, b in enumerate(blocks) if b.box]
    up = [(GRID - bottom, GRID - top, position, top) for top, bottom, position, _ in down]
    for spans in map(sorted, (down, up)):
        line = [span for span in spans if span[0] < spans[0][1]]
        end = max((span[1] for span in line), default=GRID)
        if end <= _MARGIN and len(line) <= 3 and all(span[0] >= end + 8 for span in spans[len(line) :]):
            yield from (span[2:] for span in line)


def _wordings(block: Block, number: int) -> Iterator[str]:
    """Yield a block's text, and variants with a number written as its distance from the page number."""
    text = " ".join(block.text.casefold().split())
    if not 0 < len(text) <= _MAX_HEADER_LENGTH or block.continues or block.appends or block.merges:
        return
    yield text
    for digits in re.finditer(r"\d++", text):
        blanked = f"{text[: digits.start()]}#{text[digits.end() :]}"
        # "Question 2" may follow "Question 1" too, so words must be many, and the number at one end.
        beside_words = "#" in (blanked[0], blanked[-1]) and text.count(" ") >= 3
        if block.label != "title" and (beside_words or _PAGE_NUMBER.fullmatch(blanked)):
            yield f"{blanked}\n{int(digits[0]) - number}"
