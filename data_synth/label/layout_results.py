"""Convert the results of PP-StructureV3 and PaddleOCR-VL to blocks, whether fresh or read from a file."""

import re
from collections.abc import Container, Iterator, Sequence
from typing import Any, Self

from PIL.Image import Image
from pydantic import BaseModel, Field, model_validator

from data_synth.label.content import Category, equation, plain_table
from data_synth.label.links import link_columns
from data_synth.label.results import MAX_LINES, Labels, PaddleResult, Pixel, in_pixels
from ucr.bounds import PositiveInt
from ucr.document import Block
from ucr.document.blocks import FIGURES, to_grid
from ucr.document.markdown.words import compounds_in, join_lines
from ucr.errors import InputError
from ucr.evidence.layout.paragraphs import title_level

Corners = tuple[Pixel, Pixel, Pixel, Pixel]  # left, top, right, bottom

_LABELS = {
    "title": "doc_title paragraph_title abstract_title reference_title content_title",
    "text": "abstract content ocr vertical_text formula_number spotting inline_formula",
    "equation": "formula display_formula",
    "image": "figure flowchart header_image footer_image",
    "image_caption": "figure_title table_title chart_title figure_table_chart_title",
    "image_footnote": "vision_footnote",
    "page_footnote": "footnote",
    "page_number": "number",
    "ref_text": "reference reference_content",
}
_LABEL = {theirs: ours for ours, names in _LABELS.items() for theirs in names.split()}
_NOT_PROSE = ("table", "equation", *FIGURES)

# What format_block_content puts around a block's text, which it does not escape.
_CENTRED = re.compile(r'<div style="text-align: center;">(.*)</div>', re.S)
_PICTURE = re.compile(r'<img src="imgs/[^<>]*+>|!\[\]\(imgs/[^()]*+\)')
_HASHES = re.compile(r"\A#++ ")
_SURE = 8  # so many characters of a line show where it is in a block


class _Region(BaseModel):
    block_label: Category
    block_content: str | None
    block_bbox: Corners
    group_id: int | None = None
    # restructure_pages numbers the blocks through the document.
    global_block_id: int | None = None
    global_group_id: int | None = None


class _Lines(BaseModel):
    """All that PP-StructureV3's OCR read on the page."""

    rec_texts: list[str] = Field(default=[], max_length=MAX_LINES)
    rec_boxes: list[Corners] = []

    def within(self, box: Corners) -> list[str]:
        return [
            text.strip()
            for text, (left, top, right, bottom) in zip(self.rec_texts, self.rec_boxes, strict=False)
            if text.strip()
            and box[0] <= (left + right) / 2 <= box[2]
            and box[1] <= (top + bottom) / 2 <= box[3]
        ]


class LayoutResult(PaddleResult):
    """A layout pipeline's result for one page, whose blocks are listed in reading order."""

    parsing_res_list: list[_Region]
    overall_ocr_res: _Lines = _Lines()
    page_count: int | None = None
    width: PositiveInt | None = None
    height: PositiveInt | None = None

    @model_validator(mode="before")
    @classmethod
    def _first_page(cls, value: Any) -> Any:
        """Unwrap `doc_preprocessor_res`, which concatenate_pages makes a list even for one page."""
        if isinstance(value, dict) and isinstance(pages := value.get("doc_preprocessor_res"), list) and pages:
            return value | {"doc_preprocessor_res": pages[0]}
        return value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.page_index is None and (self.page_count or 1) > 1:
            raise ValueError(
                f"it holds the blocks of {self.page_count} pages, and does not say which page has which; "
                "save the results without restructure_pages, or with concatenate_pages=False and "
                "merge_tables=False"
            )
        return self

    def table_ids(self) -> tuple[int, ...]:
        tables = (region for region in self.parsing_res_list if region.block_label == "table")
        return tuple(table.global_block_id for table in tables if table.global_block_id is not None)

    def moved_to(self) -> tuple[int, ...]:
        """Return the ids of the earlier pages' tables to which restructure_pages moved this page's rows."""
        ids = ((region.global_block_id, region.global_group_id) for region in self.parsing_res_list)
        return tuple(group for own, group in ids if group is not None and own not in (None, group))

    def _labels(self, image: Image, aligned: bool) -> Labels:
        size = (self.width or image.width, self.height or image.height)
        if aligned and abs(size[0] * image.height / (size[1] * image.width) - 1) > 0.02:
            raise InputError(
                f"width and height are {in_pixels(size)}, but the image has {in_pixels(image.size)}"
            )
        regions, compounds = self.parsing_res_list, compounds_in(self.overall_ocr_res.rec_texts)
        blocks = [block for region in regions for block in self._block(region, size, compounds)]
        # PaddleOCR-VL gives the text of a merged group to its first block, and leaves the others empty.
        written = {region.group_id for region in regions if region.block_content} - {None}
        merged = any(region.group_id in written and not region.block_content for region in regions)
        return Labels(link_columns(blocks), ("merged blocks",) if merged else ())

    def _block(self, region: _Region, size: tuple[int, int], compounds: Container[str]) -> Iterator[Block]:
        theirs, text = region.block_label, (region.block_content or "").strip()
        label, box, level = _LABEL.get(theirs, theirs), to_grid(region.block_bbox, size), None
        if self.model_settings.format_block_content:
            text = _unformatted(text, theirs)
        if label not in _NOT_PROSE and (lines := self.overall_ocr_res.within(region.block_bbox)):
            text = _rejoined(text, lines, compounds)
            # Formatting a title puts a space after any number, and drops a last full stop.
            if label == "title" and _letters(whole := join_lines(lines, compounds)) == _letters(text):
                text = whole

        if label == "title":
            level = 1 if theirs == "doc_title" else title_level(text) or 2
            text = " ".join(text.split())
        elif theirs == "inline_formula":
            text = text and f"${equation(text).strip('$ ')}$"
        elif label == "equation":
            text = equation(text)
        elif label == "table":
            text = plain_table(text)
        if label in FIGURES:
            yield Block(label, text if label == "seal" else "", box)
        elif text:
            yield Block(label, text if label == "algorithm" else re.sub(r" *\n\s*", "\n", text), box, level)
        elif label in ("table", "equation"):  # found, but its recognition was switched off
            yield Block("image", "", box)


def _unformatted(text: str, label: str) -> str:
    if label in ("abstract", "reference") or _LABEL.get(label) == "title":
        return _HASHES.sub("", text)
    if _LABEL.get(label, label) in ("image_caption", *_NOT_PROSE) or label == "inline_formula":
        return _CENTRED.sub(r"\1", _PICTURE.sub("", text)).replace("<div></div>", "").strip()
    return text


def _letters(text: str) -> str:
    return re.sub(r"[\s.-]", "", text)


def _rejoined(text: str, lines: Sequence[str], compounds: Container[str]) -> str:
    """Mend a block of PP-StructureV3, which drops the space or the hyphen at the end of most lines.

    The block is cut where its lines end and joined again. So it keeps its formulas, which no line has.
    """
    left = sorted(((line.removesuffix("-"), line) for line in lines if line != "-"), key=lambda x: -len(x[0]))
    paragraphs: list[list[str]] = [[]]
    while found := _next_line(text, left):
        end, line = found
        left.remove(line)
        piece, rest = text[:end], text[end:]
        if line[1].endswith("-"):
            piece, rest = piece + "-", rest.removeprefix("-")
        paragraphs[-1].append(piece)
        text = rest.lstrip()
        if "\n" in rest[: len(rest) - len(text)] and not piece.endswith("-"):
            paragraphs.append([])
    paragraphs[-1] += [text] if text else []
    return "\n".join(join_lines(pieces, compounds) for pieces in paragraphs if pieces)


def _next_line(text: str, lines: Sequence[tuple[str, str]]) -> tuple[int, tuple[str, str]] | None:
    """Return where the first line in `text` ends, and which of `lines` it is.

    Each line is given as a pair: without its final hyphen, and with it.
    """
    for line in lines:
        if text.startswith(line[0]):
            rest = text[len(line[0]) :]
            is_whole = not rest[:1].strip() or any(rest.startswith(other) for other, _ in lines)
            if is_whole or len(line[0]) >= _SURE:
                return len(line[0]), line
    # A formula has replaced a part of the line, so only its end can be found.
    ends = [(text.find(line[0][-_SURE:]) + _SURE, line) for line in lines if len(line[0]) >= _SURE]
    outside_formulas = (x for x in ends if x[0] >= _SURE and text.count("$", 0, x[0]) % 2 == 0)
    return min(outside_formulas, default=None)
