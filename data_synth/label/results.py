"""PaddleOCR's results as blocks, whether they were just computed or read from a file."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from PIL.Image import Image
from pydantic import BaseModel, Field, FiniteFloat, model_validator

from data_synth.label.content import Category, equation, plain_table
from data_synth.label.links import link_columns
from ucr.bounds import NonNegativeInt, PositiveInt
from ucr.document import Block
from ucr.document.blocks import FIGURES, to_grid
from ucr.document.boxes import turn_box
from ucr.document.markdown.reading import read_markdown
from ucr.errors import InputError
from ucr.evidence.layout import group_lines
from ucr.evidence.layout.paragraphs import title_level

# Mean confidence. Upright print scores about 0.99, and the same page upside down about 0.65.
LEGIBLE = 0.85
_NOISE = 0.5  # a line below this is a speck or part of a picture
_FEW_LETTERS = 12
MAX_LINES = 5000
_FORMULA = re.compile(r"[∑∫∂√∈]|=[^=\n]{1,80} \(\d[\d.]*\)$", re.M)

_LABELS = {
    "title": "doc_title paragraph_title abstract_title reference_title content_title",
    "text": "abstract content ocr vertical_text formula_number spotting",
    "equation": "formula display_formula inline_formula",
    "image": "figure flowchart header_image footer_image",
    "image_caption": "figure_title table_title chart_title figure_table_chart_title",
    "image_footnote": "vision_footnote",
    "page_footnote": "footnote",
    "page_number": "number",
    "ref_text": "reference reference_content",
}
_LABEL = {theirs: ours for ours, names in _LABELS.items() for theirs in names.split()}

Pixel = Annotated[float, Field(gt=-1e6, lt=1e6)]
Point = tuple[Pixel, Pixel]


class Labels(NamedTuple):
    blocks: tuple[Block, ...]
    tags: tuple[str, ...] = ()
    error: str = ""  # why the labeller did not finish the page
    labeller: str = ""  # who read this page, where a labeller chooses among others


def turn_back(labels: Labels, turn: int) -> Labels:
    """From the page that was turned anticlockwise by `turn` degrees, to the page as it is stored."""
    blocks = tuple(replace(block, box=block.box and turn_box(block.box, -turn)) for block in labels.blocks)
    return Labels(blocks, tuple(dict.fromkeys([*labels.tags, "rotated"])) if turn % 360 else labels.tags)


class _Switches(BaseModel):
    use_doc_unwarping: bool = False
    format_block_content: bool = False


class _Preprocessing(BaseModel):
    angle: Literal[-1, 0, 90, 180, 270] = -1
    model_settings: _Switches = _Switches()


class PaddleResult(BaseModel):
    """What the three schemas share. Coordinates are pixels of the image after preprocessing."""

    input_path: str | None = None
    page_index: NonNegativeInt | None = None
    model_settings: _Switches = _Switches()
    doc_preprocessor_res: _Preprocessing = _Preprocessing()

    def labels(self, image: Image) -> Labels:
        turn = max(self.doc_preprocessor_res.angle, 0)
        unwarped = self.doc_preprocessor_res.model_settings.use_doc_unwarping
        labels = self._labels(image.rotate(turn, expand=True), aligned=not unwarped)
        if unwarped:  # the result does not say how its frame was bent
            labels = Labels(tuple(replace(b, box=None) for b in labels.blocks), (*labels.tags, "no boxes"))
        return turn_back(labels, turn)

    @abstractmethod
    def _labels(self, image: Image, aligned: bool) -> Labels: ...


class LineResult(PaddleResult):
    """Plain PP-OCR: lines of text, in no useful order."""

    rec_texts: list[str]
    rec_scores: list[FiniteFloat]
    rec_polys: list[tuple[Point, Point, Point, Point]]
    textline_orientation_angles: list[int] = []
    _recognise: Callable[[Image, np.ndarray], str] | None = None

    def rereading(self, recognise: Callable[[Image, np.ndarray], str]) -> Self:
        """With a way to read the text within four corners, the parts of a line that is cut are exact."""
        self._recognise = recognise
        return self

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("rec_scores", "rec_polys"):
            if (count := len(getattr(self, key))) != len(self.rec_texts):
                raise ValueError(
                    f"{key} has {count} entries and rec_texts {len(self.rec_texts)}; make them equal"
                )
        return self

    def is_legible(self) -> bool:
        return self._confidence() >= LEGIBLE

    def _confidence(self) -> float:
        return float(np.average(self.rec_scores, weights=self._lengths())) if self.rec_texts else 1.0

    def _sides(self) -> np.ndarray:
        """[lines, 2]: the width and height of each."""
        return np.ptp(np.array(self.rec_polys).reshape(-1, 4, 2), axis=1).clip(min=1)

    def _lengths(self) -> np.ndarray:
        """[lines]: about how many letters each has room for, since an illegible line may have no text."""
        return 2 * self._sides().max(axis=1) / self._sides().min(axis=1)

    def _labels(self, image: Image, aligned: bool) -> Labels:
        if len(self.rec_texts) > MAX_LINES:
            raise InputError(f"the page has {len(self.rec_texts):,} lines, over the limit of {MAX_LINES:,}")
        lengths, sides, scores = self._lengths(), self._sides(), np.array(self.rec_scores)
        if not self.is_legible() and lengths[scores < LEGIBLE].sum() > _FEW_LETTERS:
            raise InputError(
                f"PP-OCR could not read the page (confidence {self._confidence():.2f}, below {LEGIBLE}); "
                "it may be faint, turned, or in a script that the model lacks"
            )
        quads = np.array(self.rec_polys).reshape(-1, 4, 2)  # [lines, corners, xy]
        if aligned and (quads > np.array(image.size) * 1.02 + 2).any():
            raise InputError(
                f"rec_polys reach outside the image of {_size(image.size)}; it is not the one read"
            )

        tall, wide = sides[:, 1] >= 1.5 * sides[:, 0], sides[:, 0] >= 1.5 * sides[:, 1]
        flipped = np.mean([angle == 1 for angle in self.textline_orientation_angles] or [False]) > 0.5
        sideways = lengths[tall].sum() > max(lengths[wide].sum(), _FEW_LETTERS)
        turn = 90 * bool(sideways) + 180 * bool(flipped)
        for _ in range(turn // 90):
            quads = np.stack([quads[..., 1], image.width - quads[..., 0]], axis=-1)
            image = image.rotate(90, expand=True)

        floor = _NOISE if self.is_legible() else LEGIBLE
        kept = [i for i, text in enumerate(self.rec_texts) if text.strip() and scores[i] >= floor]
        reread = partial(self._recognise, image) if self._recognise else None
        blocks = group_lines([self.rec_texts[i] for i in kept], quads[kept], image, aligned, reread)
        tags = {
            "doubtful": lengths[scores < LEGIBLE].sum() > 0.05 * lengths.sum(),
            "formulas as text": any(_FORMULA.search(block.text) for block in blocks),
        }
        return turn_back(
            Labels(link_columns(blocks), tuple(tag for tag, holds in tags.items() if holds)), turn
        )


class _Region(BaseModel):
    block_label: Category
    block_content: str | None
    block_bbox: tuple[Pixel, Pixel, Pixel, Pixel]
    group_id: int | None = None


class LayoutResult(PaddleResult):
    """PP-StructureV3 and PaddleOCR-VL: blocks, whose reading order is that of the list."""

    parsing_res_list: list[_Region]
    width: PositiveInt | None = None
    height: PositiveInt | None = None

    def _labels(self, image: Image, aligned: bool) -> Labels:
        size = (self.width or image.width, self.height or image.height)
        if aligned and abs(size[0] * image.height / (size[1] * image.width) - 1) > 0.02:
            raise InputError(f"width and height are {_size(size)}, but the image has {_size(image.size)}")
        regions = self.parsing_res_list
        blocks = [block for region in regions for block in self._block(region, size)]
        # PaddleOCR-VL gives the text of a merged group to its first block, and leaves the others empty.
        written = {region.group_id for region in regions if region.block_content} - {None}
        merged = any(region.group_id in written and not region.block_content for region in regions)
        return Labels(link_columns(blocks), ("merged blocks",) if merged else ())

    def _block(self, region: _Region, size: tuple[int, int]) -> Iterator[Block]:
        label, text = _LABEL.get(region.block_label, region.block_label), (region.block_content or "").strip()
        box, level = to_grid(region.block_bbox, size), None
        if self.model_settings.format_block_content and label not in ("equation", "table", "algorithm"):
            text = "\n".join(block.text for block in read_markdown(text)).strip()
        if label == "title":
            level = 1 if region.block_label == "doc_title" else title_level(text) or 2
            text = " ".join(text.split())
        elif label == "equation":
            text = equation(text)
        elif label == "table":
            text = plain_table(text)
        if label in FIGURES:
            yield Block(label, text if label == "seal" else "", box)
        elif text:
            yield Block(label, re.sub(r"\n\s+", "\n", text) if label == "text" else text, box, level)
        elif label in ("table", "equation"):  # found, but its recognition was switched off
            yield Block("image", "", box)


def _size(size: tuple[int, int]) -> str:
    return f"{size[0]} x {size[1]} pixels"
