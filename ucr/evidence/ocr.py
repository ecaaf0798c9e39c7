"""PP-OCR on ONNX Runtime. The check needs each character's place and probability, and must start at once."""

import logging
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL.Image import Image, Resampling, Transform
from scipy import ndimage

from ucr.document.markdown.words import is_spaced
from ucr.errors import InputError
from ucr.evidence.ocr_models import DETECTION, RECOGNITION, model_file, published_alphabet

log = logging.getLogger(__name__)

DETECTED_PIXELS = 1_200_000  # a page is shown to the detector at no more, unless its print is small
LINE_HEIGHT, MAX_LINE_WIDTH = 48, 4800  # pixels, as the recogniser sees a line
MAX_LINES = 5000
_SAMPLE = 16  # times its height of a line is read to tell which way is up
_MEAN, _STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


class Character(NamedTuple):
    text: str
    place: float  # the position of its middle, as a fraction of the line's length
    probability: float


class Ocr:
    def __init__(self, folder: Path | None = None, threads: int = 0) -> None:
        """`folder` is as for `model_file`. With 0 `threads`, it takes every core."""
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
        self._detector = _session(model_file(DETECTION, folder), threads)
        self._recogniser = _session(weights := model_file(RECOGNITION, folder), threads)
        listed = self._recogniser.get_modelmeta().custom_metadata_map.get("character")
        alphabet = listed.removesuffix("\n").split("\n") if listed else published_alphabet(weights)
        self._classes = ["", *alphabet, " "]  # the first is CTC's blank
        self._known, self._folder = frozenset(self._classes), folder

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process loads its own, once."""
        return _on_one_core, (self._folder,)

    def knows(self, text: str) -> bool:
        """Whether it could write every letter of this text."""
        return all(character in self._known for character in text if character.isalpha())

    def detect(self, image: Image, line_height: float | None = None) -> np.ndarray:
        """Detect a page's lines as [lines, 4, 2]: their corners in pixels, clockwise from the top left."""
        scale = min((DETECTED_PIXELS / (image.width * image.height)) ** 0.5, 1)
        if line_height:
            scale = min(max(scale, 16 / line_height), 2 * scale)
        size = [max(round(side * scale / 32), 1) * 32 for side in image.size]
        pixels = (_bgr(image.resize(size, Resampling.BILINEAR)) / 255 - _MEAN) / _STD
        scores = _run(self._detector, pixels)[0]  # [height, width]: that a pixel is in the core of a line
        cores, _ = ndimage.label(scores > 0.3, np.ones((3, 3)))
        quads = []
        for number, (rows, columns) in enumerate(ndimage.find_objects(cores)[:MAX_LINES], start=1):
            ys, xs = np.nonzero(cores[rows, columns] == number)
            if min(np.ptp(ys), np.ptp(xs)) >= 2 and scores[rows, columns][ys, xs].mean() > 0.5:
                quads.append(_quad(np.stack([xs + columns.start, ys + rows.start], axis=1) + 0.5))
        return np.array(quads).reshape(-1, 4, 2) * np.divide(image.size, size)

    def read(self, image: Image, quad: np.ndarray) -> list[Character]:
        """Recognise the line that begins at the first of these corners [4, 2]."""
        probabilities = self._recognise(image, quad)
        best, found = probabilities.argmax(axis=1), []
        starts = np.flatnonzero(np.diff(best, prepend=-1))
        for start, end in zip(starts, [*starts[1:], len(best)], strict=True):
            if index := best[start]:
                place, probability = (start + end) / 2 / len(best), probabilities[start:end, index].max()
                found.append(Character(self._classes[index], float(place), float(probability)))
        return found

    def turn_of(self, image: Image, quads: np.ndarray) -> int:
        """Return the degrees anticlockwise that make the page upright, judged by its longest lines."""
        sides = np.linalg.norm(quads[:, [1, 3]] - quads[:, :1], axis=2)  # [lines, (width, height)]
        lengths = sides.max(axis=1) / sides.min(axis=1)
        is_tall = sides[:, 1] > sides[:, 0]
        is_sideways = bool(lengths[is_tall & (lengths > 2)].sum() > lengths[~is_tall & (lengths > 2)].sum())
        longest = [quads[i] for i in np.argsort(-lengths) if is_tall[i] == is_sideways][:4]
        turns = (90, 270) if is_sideways else (0, 180)
        readings, scores = {}, {}
        for turn in turns:
            lines = readings[turn] = [
                self.read(image, _start_of(np.roll(x, -turn // 90, axis=0))) for x in longest
            ]
            scores[turn] = sum(map(_sure, lines))
            if turn == 0 and scores[turn] > max(20, 0.6 * sum(map(len, lines))):
                return 0
        turn = max(turns, key=scores.__getitem__)
        letters = sum(character.text.isalnum() for line in readings[turn] for character in line)
        if scores[turn] < max(4, 1.5 * min(scores.values()), 0.7 * letters):  # as in a script that it lacks
            return 0
        return 0 if turn == 90 and self._is_vertical_writing(image, longest, readings[90]) else turn

    def _is_vertical_writing(
        self, image: Image, quads: list[np.ndarray], lines: list[list[Character]]
    ) -> bool:
        """Whether the lines are columns of upright Chinese.

        The recogniser reads those too, so single characters must decide.
        """
        upright = sideways = 0
        for quad, line in zip(quads, lines, strict=True):
            down, width = quad[3] - quad[0], np.linalg.norm(quad[1] - quad[0])
            for character in [x for x in line if x.text.isalpha() and not is_spaced(x.text)][:4]:
                top = character.place * min(1, _SAMPLE * width / np.linalg.norm(down)) * down
                step = 0.45 * width * down / np.linalg.norm(down)
                square = np.array([quad[0] - step, quad[1] - step, quad[1] + step, quad[0] + step]) + top
                upright += _sure(self.read(image, square))
                sideways += _sure(self.read(image, np.roll(square, -1, axis=0)))
        return upright > sideways

    def _recognise(self, image: Image, quad: np.ndarray) -> np.ndarray:
        """Return the probabilities [frames, classes] along a line."""
        line, (width, height) = line_image(image, quad), _sides(quad)
        stretched = min(max(round(width * LINE_HEIGHT / height / 8) * 8, 16), MAX_LINE_WIDTH)
        pixels = _bgr(line.resize((stretched, LINE_HEIGHT), Resampling.BILINEAR)) / 127.5 - 1
        padded = np.pad(pixels, ((0, 0), (0, max(160 - stretched, 0)), (0, 0)))  # as it was in training
        return _run(self._recogniser, padded)[: stretched // 8]


def line_image(image: Image, quad: np.ndarray) -> Image:
    """Cut out the part of the image within these corners [4, 2], with the first at the top left."""
    width, height = _sides(quad)
    corners = quad[[0, 3, 2, 1]].ravel().tolist()
    return image.transform(
        (round(width), round(height)), Transform.QUAD, corners, Resampling.BICUBIC, fillcolor="white"
    )


def _sides(quad: np.ndarray) -> list[float]:
    return [max(float(np.linalg.norm(quad[other] - quad[0])), 1) for other in (1, 3)]


@cache
def load_ocr(folder: Path | None = None, threads: int = 0) -> Ocr | None:
    """None, after a warning, if the models are neither here nor to be had."""
    try:
        return Ocr(folder, threads)
    except Exception as error:  # ONNX Runtime has classes of its own
        if folder and isinstance(error, InputError):
            raise
        cause = str(error).strip().split("\n")[0]
        if folder:
            raise InputError(
                f"{folder}: the OCR models did not load ({cause:.200}); copy them again"
            ) from None
        log.warning(
            "PP-OCR did not load (%.500s), so scans are checked only by their ink; see docs/check.md", cause
        )
        return None


@cache
def _on_one_core(folder: Path | None) -> Ocr:
    return Ocr(folder, threads=1)


def _session(path: Path, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.enable_cpu_mem_arena = False  # it would keep the memory of the largest page
    options.add_session_config_entry("session.force_spinning_stop", "1")  # the decoder needs the cores next
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _run(session: Any, pixels: np.ndarray) -> np.ndarray:
    """Run a model on one picture [height, width, 3]."""
    batch = np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], dtype=np.float32)
    return session.run(None, {session.get_inputs()[0].name: batch})[0][0]


def _bgr(image: Image) -> np.ndarray:
    return np.asarray(image.convert("RGB"), np.float32)[:, :, ::-1]


def _quad(points: np.ndarray) -> np.ndarray:
    """Return a line's corners, from the pixels [N, 2] of the shrunken core that the detector marks."""
    spreads, directions = np.linalg.eigh(np.cov(points.T))
    angle = 0.0
    if spreads[1] > 16 * spreads[0]:  # a short one shows no direction
        angle = (np.arctan2(directions[1, 1], directions[0, 1]) + np.pi / 4) % (np.pi / 2) - np.pi / 4
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    level = points @ axes.T
    low, high = level.min(axis=0), level.max(axis=0)
    margin = 1.5 * np.prod(high - low) / (2 * np.sum(high - low))  # the published rule of unshrinking
    (left, top), (right, bottom) = low - margin, high + margin
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]]) @ axes


def _start_of(quad: np.ndarray) -> np.ndarray:
    along = quad[1] - quad[0]
    share = min(1, _SAMPLE * np.linalg.norm(quad[3] - quad[0]) / np.linalg.norm(along))
    return np.array([quad[0], quad[0] + share * along, quad[3] + share * along, quad[3]])


def _sure(line: Sequence[Character]) -> int:
    return sum(character.probability > 0.95 and character.text.isalnum() for character in line)
