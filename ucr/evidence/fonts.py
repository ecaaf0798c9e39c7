"""A PDF's font may map its shapes to the wrong characters, so OCR reads a sample of each."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from PIL.Image import Image
from rapidfuzz import fuzz

from ucr.document.readers.base import Glyph
from ucr.evidence.ink import around, corners_of, grown
from ucr.evidence.ocr import Ocr
from ucr.evidence.words import Word, written

_FONTS_TRIED = 8  # fonts tested on a page, the most used first
_SAMPLE, _LEAST = 24, 6  # characters
_RUNS, _KNOWN = 8, 0.6  # a font is not read again if this share of its first samples is proven


Shape = tuple[str, str, int]  # a font, a character, and its width in twentieths of the font's size


def wrong_fonts(rows: Sequence[Sequence[Word]], image: Image, ocr: Ocr, proven: set[Shape]) -> set[str]:
    """Return the fonts whose characters OCR does not see on the page.

    `proven` holds the characters of the fonts that passed on the document's other pages, and grows. A name
    alone proves nothing, since a file that was merged from several may have two fonts of one name.
    """
    runs: dict[str, list[list[Word]]] = defaultdict(list)
    for row in rows:
        for last, word in pairwise([None, *row]):
            if (
                not word
                or not word.confidence
                or word.is_maths
                or word.is_field
                or word.is_struck
                or word.script
            ):
                continue
            own = runs[word.font]
            if own and own[-1][-1] is last and len(written(own[-1])) < _SAMPLE:
                own[-1].append(word)
            else:
                own.append([word])
    wrong = set()
    for font in sorted(runs, key=lambda font: -len(runs[font]))[:_FONTS_TRIED]:
        shapes = [_shape(glyph) for run in runs[font][:_RUNS] for word in run for glyph in word.glyphs]
        if sum(shape in proven for shape in shapes) >= _KNOWN * len(shapes):
            continue
        longest = sorted(runs[font], key=lambda words: -len(written(words)))[:2]
        samples = [x for x in longest if len(_plain(written(x))) >= _LEAST and ocr.knows(written(x))]
        if samples and not any(_is_seen(words, image, ocr) for words in samples):
            wrong.add(font)
        elif samples:
            proven.update(_shape(glyph) for run in runs[font] for word in run for glyph in word.glyphs)
    return wrong


def has_wrong_heights(glyphs: Iterable[Glyph]) -> bool:
    """Test fonts roughly and without OCR: a Latin "a" must be short, and a capital must be tall."""
    fits: dict[str, list[bool]] = defaultdict(list)
    for glyph in glyphs:
        above, below = ((glyph.origin[1] - glyph.box[edge]) / max(glyph.size, 1) for edge in (1, 3))
        if glyph.text in "acemnorsuvwx" and not glyph.angle:
            fits[glyph.font].append(above < 0.6 and below > -0.1)
        elif "A" <= glyph.text <= "Z" and not glyph.angle:
            fits[glyph.font].append(above > 0.54)
    # In a font that has only capitals, no short letter fits.
    return any(len(found) > 30 and 0.2 < sum(found) / len(found) < 0.85 for found in fits.values())


def _shape(glyph: Glyph) -> Shape:
    return glyph.font, glyph.text, round(20 * (glyph.box[2] - glyph.box[0]) / max(glyph.size, 1))


def _is_seen(words: Sequence[Word], image: Image, ocr: Ocr) -> bool:
    read = ocr.read(image, corners_of(grown(around(word.box for word in words), 2)))
    return fuzz.ratio(_plain("".join(character.text for character in read)), _plain(written(words))) >= 70


def _plain(text: str) -> str:
    """Return text in lower case, without spaces or the dots that lead to a page number."""
    return "".join(text.casefold().replace(".", "").split())
