"""The schema that PaddleOCR's results share, and the conversion of PP-OCR's lines to blocks."""

import re
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from PIL.Image import Image
from pydantic import BaseModel, Field, FiniteFloat, model_validator

from data_synth.label.links import link_columns
from ucr.bounds import NonNegativeInt
from ucr.document import Block
from ucr.document.boxes import turn_box
from ucr.errors import InputError
from ucr.evidence.layout import group_lines

# Mean confidence. Upright print scores about 0.99, and the same page upside down about 0.65.
LEGIBLE = 0.85
_NOISE = 0.5  # a line below this is a speck or part of a picture
_FEW_LETTERS = 12
MAX_LINES = 5000
_FORMULA = re.compile(r"[∑∫∂√∈]|=[^=\n]{1,80} \(\d[\d.]*\)$", re.M)

Pixel = Annotated[float, Field(gt=-1e6, lt=1e6)]
Point = tuple[Pixel, Pixel]


class Labels(NamedTuple):
    blocks: tuple[Block, ...]
    tags: tuple[str, ...] = ()
    error: str = ""  # why the labeller did not finish the page
    labeller: str = ""  # who read this page, where a labeller chooses among others


def turn_back(labels: Labels, turn: int) -> Labels:
    """Map labels from a page rotated anticlockwise by `turn` degrees back to the page as it is stored."""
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
    """Plain PP-OCR's result: lines of text, in no useful order."""

    rec_texts: list[str]
    rec_scores: list[FiniteFloat]
    rec_polys: list[tuple[Point, Point, Point, Point]]
    textline_orientation_angles: list[int] = []
    _recognise: Callable[[Image, np.ndarray], str] | None = None

    def rereading(self, recognise: Callable[[Image, np.ndarray], str]) -> Self:
        """Attach a function that reads the text within four corners, so that split lines are exact."""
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
        """Return each line's width and height [lines, 2]."""
        return np.ptp(np.array(self.rec_polys).reshape(-1, 4, 2), axis=1).clip(min=1)

    def _lengths(self) -> np.ndarray:
        """Estimate each line's letters [lines] from its shape, since an illegible line may have no text."""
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
                f"rec_polys reach outside the image of {in_pixels(image.size)}; it is not the one read"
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
        unsure = [x for i in kept if scores[i] < LEGIBLE and len(x := self.rec_texts[i]) > _FEW_LETTERS]
        tags = {
            "doubtful": lengths[scores < LEGIBLE].sum() > 0.05 * lengths.sum()
            or any(text in block.text for text in unsure for block in blocks),
            "formulas as text": any(_FORMULA.search(block.text) for block in blocks),
        }
        return turn_back(
            Labels(link_columns(blocks), tuple(tag for tag, holds in tags.items() if holds)), turn
        )


def in_pixels(size: tuple[int, int]) -> str:
    return f"{size[0]} x {size[1]} pixels"
