"""What only a whole document shows: its body type, its headings' levels, its running heads and spellings.

It is taken from a fixed sample of pages, so a page gets the same labels whichever process reads it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from ctypes import c_double, create_string_buffer
from dataclasses import dataclass
from math import hypot
from typing import NamedTuple, Self

import pypdfium2 as pdfium
from pypdfium2 import raw

from data_synth.label.text.faces import LARGER, Face
from ucr.document import Pages
from ucr.document.markdown.outline import OUTER_PART
from ucr.document.markdown.words import compounds_in
from ucr.evidence.layout.paragraphs import LEADER, title_level
from ucr.evidence.text_layer import TYPEWRITER

_SAMPLE = 24  # pages. One more for every ten is taken, up to _MOST.
_MOST = 100
_DEEPEST = 6
_NUMBERED = re.compile(r"^\W*+(?:\d++|[ivxlc]++\b)|(?:\d|\b[ivxlc]++)\W*+$")


class _Line(NamedTuple):
    text: str
    size: float  # in pixels
    font: str
    baseline: int  # in pixels from the top


@dataclass(frozen=True)
class Typography:
    size: float  # of the body's type, in pixels
    is_typewritten: bool  # so that a typewriter font does not mean code
    levels: dict[float, int]  # of the headings of each size above the body's
    margins: dict[int, bool]  # the baselines of many pages' first or last line, and whether that is furniture
    compounds: set[str]
    is_tagged: bool  # it has a structure tree

    @classmethod
    def of(cls, pages: Pages) -> Self:
        count = min(len(pages), _SAMPLE + len(pages) // 10, _MOST)
        sample = [_lines(pages, index * len(pages) // count) for index in range(count)]
        lines = [line for page in sample for line in page]
        prose = [line for line in lines if not TYPEWRITER.search(line.font)]
        is_typewritten = sum(len(x.text) for x in prose) < 0.1 * sum(len(x.text) for x in lines)
        sizes = Counter[float]()
        for line in lines if is_typewritten else prose:
            sizes[line.size] += sum(map(str.isalpha, line.text)) if len(line.text) < 40 else len(line.text)
        size = max(sizes, key=sizes.__getitem__, default=0)
        compounds = compounds_in(line.text for line in lines)
        inspect = pages.source(0).inspect
        is_tagged = bool(inspect and inspect(lambda page: raw.FPDFCatalog_IsTagged(page.pdf)))
        return cls(size, is_typewritten, _levels(sample, size), _margins(sample), compounds, is_tagged)

    def level_of(self, text: str, face: Face) -> int:
        """Return a heading's level, where 1 is the document's title. Its number outweighs its type size."""
        if OUTER_PART.fullmatch(text):
            return 2
        sizes = [size for size in self.levels if size * 1.03 > face.size]
        nearest = min(sizes, default=0)
        is_known = face.size * 1.03 > nearest > 0
        numbered = title_level(text)
        if numbered and (numbered > 2 or not is_known):
            return numbered
        if is_known:
            # Unnumbered italics often have the size of the numbered headings above them.
            is_lesser = self.levels[nearest] > 2 and face.is_italic and not face.is_bold
            return min(self.levels[nearest] + is_lesser, _DEEPEST)
        return min(self.levels[nearest] + 1, _DEEPEST) if nearest else 2

    def is_furniture(self, baseline: float) -> bool | None:
        """Return whether a first or last line at this height is a running head or foot, if known."""
        return next((found for y, found in self.margins.items() if abs(y - baseline) < 2), None)


def _levels(sample: Sequence[Sequence[_Line]], body: float) -> dict[float, int]:
    """Map type sizes to heading levels. Numbered headings fix their size's level, and others fit between."""
    numbers: dict[float, list[int | None]] = defaultdict(list)
    later = set()  # the sizes that are not only on the first page
    for index, page in enumerate(sample):
        for line in page:
            is_words = sum(map(str.isalpha, line.text)) > max(len(line.text) / 2, 1)
            if line.size > LARGER * body and is_words and not LEADER.search(line.text):
                numbers[line.size].append(title_level(line.text))
                later |= {line.size} if index else set()
    counts = {size: Counter(filter(None, found)) for size, found in numbers.items()}
    fixed = {size: x.most_common(1)[0][0] for size, x in counts.items() if 3 * x.total() > len(numbers[size])}
    levels, above = {}, 1
    for rank, size in enumerate(sorted(numbers, reverse=True)):
        is_front_matter = len(sample) > 2 and size not in later
        if size in fixed:
            levels[size] = above = fixed[size]
        elif rank == 0 and size not in later and len(numbers[size]) <= 3:
            levels[size] = 1
        else:
            below = min((level for other, level in fixed.items() if other < size), default=_DEEPEST + 1)
            levels[size] = max(min(above + 1, below - 1), 2)
            above = above if is_front_matter else levels[size]
    return levels


def _margins(sample: Sequence[Sequence[_Line]]) -> dict[int, bool]:
    """Decide for each common first or last baseline whether it holds a running head or foot.

    A running head repeats, or begins or ends with the page's number. A line of the body does not.
    """
    texts: dict[int, list[str]] = defaultdict(list)
    for page in filter(None, sample):
        for y in {min(line.baseline for line in page), max(line.baseline for line in page)}:
            texts[y].append(" ".join(line.text for line in page if abs(line.baseline - y) < 2))
    margins = {}
    for y, found in texts.items():
        if len(found) >= max(3, len(sample) / 5):
            starts = [re.sub(r"\d", "", text)[:9] for text in found]
            running = [
                x
                for x, start in zip(found, starts, strict=True)
                if starts.count(start) > 1 or _NUMBERED.search(x)
            ]
            margins[y] = len(running) > 0.7 * len(found)
    return margins


def _lines(pages: Pages, index: int) -> list[_Line]:
    source = pages.source(index)
    width = source.size()[0]
    return (source.inspect and source.inspect(lambda page: _read_lines(page, width / page.get_width()))) or []


def _read_lines(page: pdfium.PdfPage, scale: float) -> list[_Line]:
    """Read each line's font from its middle character, which takes a tenth of the time of reading all."""
    lines, top = [], page.get_bbox()[3]
    x, y, matrix, font = c_double(), c_double(), raw.FS_MATRIX(), create_string_buffer(256)
    with closing(page.get_textpage()) as layer:
        for line in re.finditer(r"\S[^\r\n\ufffe]*+", layer.get_text_range(errors="replace")):
            text = line[0].rstrip()
            middle = line.start() + len(text[: len(text) // 2 + 1].rstrip()) - 1
            index = raw.FPDFText_GetCharIndexFromTextIndex(layer.raw, middle)
            raw.FPDFText_GetMatrix(layer.raw, index, matrix)
            raw.FPDFText_GetCharOrigin(layer.raw, index, x, y)
            raw.FPDFText_GetFontInfo(layer.raw, index, font, len(font), None)
            size = abs(raw.FPDFText_GetFontSize(layer.raw, index)) * hypot(matrix.c, matrix.d) * scale
            lines.append(
                _Line(text, round(size, 1), font.value.decode("latin-1"), round((top - y.value) * scale))
            )
    return lines
