"""A PDF page's characters and form fields with their places, and the page as it looks without its text."""

import ctypes
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from math import atan2, ceil, degrees, hypot
from typing import Any, NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

from ucr.document.boxes import area
from ucr.document.readers.base import Field, Glyph, TextLayer

MAX_GLYPHS = 200_000  # a page with more is checked as if it had no text layer
MAX_DEPTH = 30  # the deepest nesting of forms within forms
_LINE_END_HYPHENS = (0x02, 0xAD, 0xFFFE)
_SPACES = " \r\n\t\xa0\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000"
_WIDTHLESS = "\u200b\u2060\u2061\u2062\u2063\ufe0e\ufe0f\ufeff"
_UNNAMED = "#"
_TEX_LIGATURES = dict(zip("\x1b\x1c\x1d\x1e\x1f", "ﬀﬁﬂﬃﬄ", strict=True))  # in the encoding T1
_TEX_SIGNS = dict(zip("\x10\x11\x15\x16", "“”–—", strict=True))
_UNPAINTED = (raw.FPDF_TEXTRENDERMODE_INVISIBLE, raw.FPDF_TEXTRENDERMODE_CLIP)
_TICKED = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_WRITTEN = (raw.FPDF_FORMFIELD_TEXTFIELD, raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX)
_PASSWORD = 1 << 13  # among a text field's flags

ToPixels = Callable[[float, float], tuple[float, float]]


class _Style(NamedTuple):
    size: float
    angle: int
    font: str


def read_layer(page: pdfium.PdfPage, scale: float) -> TextLayer | None:
    """Read a page's text layer. This hides the text in `page`, which must not be rendered afterwards."""
    to_pixels = _transform(page, scale)
    with closing(page.get_textpage()) as text:
        glyphs = list(_glyphs(text, to_pixels)) if text.count_chars() <= MAX_GLYPHS else []
    fields = list(_fields(page, to_pixels)) if page.formenv else []
    if not (glyphs or fields):
        return None
    is_on_scan = False
    for item in page.get_objects([raw.FPDF_PAGEOBJ_TEXT, raw.FPDF_PAGEOBJ_IMAGE], max_depth=MAX_DEPTH):
        if item.type == raw.FPDF_PAGEOBJ_TEXT:
            raw.FPDFPageObj_SetIsActive(item, False)
        else:
            is_on_scan |= area(item.get_bounds()) > 0.7 * page.get_width() * page.get_height()
    # A field's border is no rule of a table.
    background = page.render(scale=scale, may_draw_forms=False, grayscale=True)
    return TextLayer(glyphs, fields, background.to_pil().convert("L"), is_on_scan)


def _transform(page: pdfium.PdfPage, scale: float) -> ToPixels:
    """Return the map from page coordinates to pixels, through the crop box and the rotation flag."""
    fine, span = 16, 1000  # PDFium answers in whole pixels, so it is asked about a finer picture
    width, height = (fine * ceil(side * scale) for side in page.get_size())
    convert = pdfium.PdfPosConv(page, (0, 0, width, height, 0)).to_bitmap
    (x0, y0), (x1, y1), (x2, y2) = convert(0, 0), convert(span, 0), convert(0, span)
    a, b, c, d = ((end - start) / span / fine for start, end in ((x0, x1), (x0, x2), (y0, y1), (y0, y2)))
    left, top = x0 / fine, y0 / fine
    return lambda x, y: (left + a * x + b * y, top + c * x + d * y)


def _box(to_pixels: ToPixels, *edges: float) -> tuple[float, float, float, float]:
    (x0, y0), (x1, y1) = to_pixels(edges[0], edges[1]), to_pixels(edges[2], edges[3])
    (left, right), (top, bottom) = (x0, x1) if x0 < x1 else (x1, x0), (y0, y1) if y0 < y1 else (y1, y0)
    return left, top, right, bottom


def _glyphs(text: pdfium.PdfTextPage, to_pixels: ToPixels) -> Iterator[Glyph]:
    styles: dict[int, _Style | None] = {}  # by the address of the text object
    unnamed: dict[int, str] = {}  # a name for each bitmap font, by its address
    x, y, left, right, bottom, top = (ctypes.c_double() for _ in range(6))
    handle, is_after_space = text.raw, True
    for index in range(text.count_chars()):
        code = raw.FPDFText_GetUnicode(handle, index)
        character = "-" if code in _LINE_END_HYPHENS else chr(code) if code < 0x110000 else "\ufffd"
        if character in _WIDTHLESS:
            continue
        if character in _SPACES or not (item := raw.FPDFText_GetTextObject(handle, index)):
            is_after_space = True
            continue
        if 0xDC00 <= code < 0xE000 and 0xD800 <= raw.FPDFText_GetUnicode(handle, index - 1) < 0xDC00:
            continue
        if 0xD800 <= code < 0xDC00:  # a character beyond the first plane comes in two halves
            halves = character + chr(raw.FPDFText_GetUnicode(handle, index + 1) & 0xFFFF)
            character = halves.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")[0]
        if (address := ctypes.addressof(item.contents)) not in styles:
            styles[address] = _style(text, index, item, to_pixels, unnamed)
        if style := styles[address]:
            raw.FPDFText_GetCharOrigin(handle, index, x, y)
            raw.FPDFText_GetCharBox(handle, index, left, right, bottom, top)
            box = _box(to_pixels, left.value, bottom.value, right.value, top.value)
            glyph = Glyph(character, box, to_pixels(x.value, y.value), *style, is_after_space)
            is_unmapped = not " " < character <= "~" and raw.FPDFText_HasUnicodeMapError(handle, index)
            yield glyph._replace(text=_unmapped(glyph)) if is_unmapped else glyph
        is_after_space = False


def _unmapped(glyph: Glyph) -> str:
    """Guess a glyph that has no Unicode value.

    TeX's bitmap fonts do not say what their codes mean, but a few are known, if the shape bears them out.
    """
    top, bottom = ((glyph.origin[1] - glyph.box[edge]) / max(glyph.size, 1) for edge in (1, 3))
    if glyph.font.startswith(_UNNAMED) and bottom > -0.05:
        if top > 0.62 and bottom < 0.05:
            return _TEX_LIGATURES.get(glyph.text, "\ufffd")
        if bottom > 0.15 and (top - bottom < 0.1 or bottom > 0.35):
            return _TEX_SIGNS.get(glyph.text, "\ufffd")
    return "\ufffd"


def _style(
    text: pdfium.PdfTextPage, index: int, item: Any, to_pixels: ToPixels, unnamed: dict[int, str]
) -> _Style | None:
    """Return a text object's size, angle and font, or None if it is invisible, like a scan's OCR layer."""
    if raw.FPDFTextObj_GetTextRenderMode(item) in _UNPAINTED:
        return None
    matrix, name = raw.FS_MATRIX(), ctypes.create_string_buffer(256)
    raw.FPDFText_GetMatrix(text, index, matrix)
    raw.FPDFText_GetFontInfo(text, index, name, len(name), None)
    corners = ((0, 0), (matrix.a, matrix.b), (matrix.c, matrix.d))
    (x0, y0), (x1, y1), (x2, y2) = (to_pixels(*corner) for corner in corners)
    size = abs(raw.FPDFText_GetFontSize(text, index)) * hypot(x2 - x0, y2 - y0)
    if not (font := name.value.decode("latin-1")) and (handle := raw.FPDFTextObj_GetFont(item)):
        font = unnamed.setdefault(ctypes.addressof(handle.contents), f"{_UNNAMED}{len(unnamed)}")
    if subset := re.fullmatch(r"([A-Z]{6})\+(.*)", font):
        # These random letters may spell the name of a maths font. A number tells subsets apart.
        font = f"{subset[2]} {int(subset[1], 36)}"
    return _Style(size, round(degrees(atan2(y0 - y1, x1 - x0))) % 360, font)


def _fields(page: pdfium.PdfPage, to_pixels: ToPixels) -> Iterator[Field]:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        widget, edges = raw.FPDFPage_GetAnnot(page, index), raw.FS_RECTF()
        is_hidden = raw.FPDFAnnot_GetFlags(widget) & (raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW)
        if not is_hidden and raw.FPDFAnnot_GetRect(widget, edges) and (value := _value(page.formenv, widget)):
            yield Field(value, _box(to_pixels, edges.left, edges.bottom, edges.right, edges.top))
        raw.FPDFPage_CloseAnnot(widget)


def _value(form: Any, widget: Any) -> str:
    kind = raw.FPDFAnnot_GetFormFieldType(form, widget)
    if kind in _TICKED:
        return "☑" if raw.FPDFAnnot_IsChecked(form, widget) else "☐"
    if kind not in _WRITTEN or raw.FPDFAnnot_GetFormFieldFlags(form, widget) & _PASSWORD:
        return ""
    # A choice shows its label, and stores another value.
    options = range(max(raw.FPDFAnnot_GetOptionCount(form, widget), 0))
    chosen = [index for index in options if raw.FPDFAnnot_IsOptionSelected(form, widget, index)]
    labels = [_string(raw.FPDFAnnot_GetOptionLabel, form, widget, index) for index in chosen]
    return ", ".join(labels) or _string(raw.FPDFAnnot_GetFormFieldValue, form, widget)


def _string(getter: Callable[..., int], *arguments: Any) -> str:
    buffer = ctypes.create_string_buffer(size := getter(*arguments, None, 0))
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(ctypes.c_ushort)), size)
    return " ".join(buffer.raw[:-2].decode("utf-16-le", "replace").split())
