"""The structure tree of a tagged PDF, one page at a time, with the text and graphics that it points to.

PDFium gives only the part of the tree that has content on the page, but every child keeps its index. So an
element's `path` names it in the whole document, and an element that a page break cuts has the same path on
both pages. PDFium is not thread-safe: the caller holds whatever lock its document needs.
"""

import ctypes
import sys
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import pypdfium2 as pdfium
from pypdfium2 import raw

Bounds = tuple[float, float, float, float]

_KINDS = {raw.FPDF_PAGEOBJ_TEXT: "text", raw.FPDF_PAGEOBJ_IMAGE: "image"}
_LINE_END_HYPHEN = 2  # PDFium's code for it, whether it is the word's own or the typesetter's
_UNMARKED = -1


@dataclass
class Run:
    """One object of the page: a stretch of text in one font, an image or a path."""

    kind: str  # text, image or path
    box: Bounds  # left, top, right and bottom in points, from the top left corner of the unrotated page
    text: str = ""  # without the spaces and line breaks that PDFium guesses
    characters: list[int] = field(default_factory=list)  # their indices on PDFium's text page


@dataclass
class Element:
    tag: str  # such as P, H2, L, LI, Table, TR, TD, Figure, Formula, Code or Note
    path: tuple[int, ...]  # the index of each ancestor among its siblings, and then its own
    children: list["Element | Run"]  # those on this page, in reading order; an empty cell is missing
    child_count: int = 0  # in the whole document
    alt: str = ""
    rowspan: int = 1
    colspan: int = 1

    def runs(self) -> Iterator[Run]:
        for child in self.children:
            if isinstance(child, Run):
                yield child
            else:
                yield from child.runs()

    def find(self, tags: Container[str]) -> Iterator["Element"]:
        """Yield the outermost descendants that have one of these tags."""
        for child in self.children:
            if isinstance(child, Element):
                yield from [child] if child.tag in tags else child.find(tags)


@dataclass
class Structure:
    root: Element  # it has no children if the page is not tagged
    outside: list[Run]  # what no element points to: running heads, rules and repeated table headers


def read_structure(page: pdfium.PdfPage) -> Structure:
    marked = _marked_runs(page)
    root = Element("", (), [])
    if tree := raw.FPDF_StructTree_GetForPage(page):
        try:
            root.child_count = raw.FPDF_StructTree_CountChildren(tree)
            for index in range(root.child_count):
                if handle := raw.FPDF_StructTree_GetChildAtIndex(tree, index):
                    root.children.append(_element(handle, (index,), marked))
        finally:
            raw.FPDF_StructTree_Close(tree)
    return Structure(root, [run for runs in marked.values() for run in runs])


def _element(handle: Any, path: tuple[int, ...], marked: dict[int, list[Run]]) -> Element:
    """Read an element, and take the runs that it points to out of `marked`."""
    tag = _string(raw.FPDF_StructElement_GetType, handle)
    element = Element(tag, path, [], raw.FPDF_StructElement_CountChildren(handle))
    if tag in ("Figure", "Formula"):
        element.alt = _string(raw.FPDF_StructElement_GetAltText, handle)
    elif tag in ("TD", "TH"):
        element.rowspan, element.colspan = _span(handle, b"RowSpan"), _span(handle, b"ColSpan")
    for index in range(element.child_count):
        if child := raw.FPDF_StructElement_GetChildAtIndex(handle, index):
            element.children.append(_element(child, (*path, index), marked))
        elif (mark := raw.FPDF_StructElement_GetChildMarkedContentID(handle, index)) != _UNMARKED:
            element.children += marked.pop(mark, [])
    return element


def _string(getter: Callable[..., int], handle: Any) -> str:
    size = getter(handle, None, 0)
    buffer = ctypes.create_string_buffer(size)
    getter(handle, buffer, size)
    return buffer.raw[:-2].decode("utf-16-le", "replace")


def _span(handle: Any, name: bytes) -> int:
    number = ctypes.c_float()
    for index in range(raw.FPDF_StructElement_GetAttributeCount(handle)):
        attributes = raw.FPDF_StructElement_GetAttributeAtIndex(handle, index)
        value = raw.FPDF_StructElement_Attr_GetValue(attributes, name)
        if value and raw.FPDF_StructElement_Attr_GetNumberValue(value, number) and 1 <= number.value < 2**16:
            return int(number.value)
    return 1


def _marked_runs(page: pdfium.PdfPage) -> dict[int, list[Run]]:
    """Return the page's objects by their marked-content id, in the order in which they are painted."""
    left, _, _, top = page.get_bbox()
    marked: dict[int, list[Run]] = defaultdict(list)
    by_address: dict[bytes, Run] = {}
    handles = (raw.FPDFPage_GetObject(page, index) for index in range(raw.FPDFPage_CountObjects(page)))
    for handle, mark, run in _runs(handles, pdfium.PdfMatrix(1, 0, 0, -1, -left, top), _UNMARKED):
        marked[mark].append(run)
        by_address[bytes(handle)] = run

    with closing(page.get_textpage()) as layer:
        text_page, get_object, get_code = layer.raw, raw.FPDFText_GetTextObject, raw.FPDFText_GetUnicode
        for index in range(layer.count_chars()):
            handle, code = get_object(text_page, index), get_code(text_page, index)
            if not handle or (code <= 32 and raw.FPDFText_IsGenerated(text_page, index)):
                continue
            if code <= sys.maxunicode and (owner := by_address.get(bytes(handle))):
                owner.text += "-" if code == _LINE_END_HYPHEN else chr(code)
                owner.characters.append(index)
    for run in by_address.values():
        # After a line that ends in a hyphen, PDFium omits a hyphen that is an object by itself.
        width, height = run.box[2] - run.box[0], run.box[3] - run.box[1]
        if run.kind == "text" and not run.characters and 0 < 1.5 * height < width < 12 * height:
            run.text = "-"
        if not run.text.isascii():  # letters beyond the first plane, as in formulas, come in two halves
            run.text = run.text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return marked


def _runs(handles: Iterator[Any], matrix: pdfium.PdfMatrix, inherited: int) -> Iterator[tuple[Any, int, Run]]:
    """Yield each object with its marked-content id. A form is replaced by the objects in it."""
    left, bottom, right, top = (ctypes.c_float() for _ in range(4))
    a, b, c, d, e, f = matrix.get()
    is_flip = (a, b, c, d) == (1, 0, 0, -1)  # as for all but the objects in forms, and much quicker to apply
    for handle in handles:
        kind, mark = raw.FPDFPageObj_GetType(handle), raw.FPDFPageObj_GetMarkedContentID(handle)
        mark = mark if inherited == _UNMARKED else inherited
        if kind == raw.FPDF_PAGEOBJ_FORM:
            own = raw.FS_MATRIX()
            raw.FPDFPageObj_GetMatrix(handle, own)
            count = raw.FPDFFormObj_CountObjects(handle)
            inside = iter([raw.FPDFFormObj_GetObject(handle, index) for index in range(count)])
            yield from _runs(inside, pdfium.PdfMatrix.from_raw(own).multiply(matrix), mark)
        elif raw.FPDFPageObj_GetBounds(handle, left, bottom, right, top):
            if is_flip:
                box = (e + left.value, f - top.value, e + right.value, f - bottom.value)
            else:
                box = matrix.on_rect(left.value, bottom.value, right.value, top.value)
            yield handle, mark, Run(_KINDS.get(kind, "path"), box)
