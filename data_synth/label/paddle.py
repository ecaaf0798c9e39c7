"""Running PaddleOCR's three pipelines on one page at a time."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from data_synth.label import pipelines
from data_synth.label.layout_results import LayoutResult
from data_synth.label.pipelines import DOWNLOAD, Options, local_files
from data_synth.label.results import Labels, LineResult, turn_back
from ucr.evidence import ocr_models
from ucr.evidence.ocr import line_image

__all__ = ["DOWNLOAD", "PIPELINES", "Options", "describe", "load", "local_files"]

PIPELINES = {"ppocr": "PP-OCR", "structure": "PP-StructureV3", "vl": "PaddleOCR-VL-1.6"}


def describe(name: str, options: Options) -> str:
    release = pipelines.release(f"labeller={name}")
    if folder := local_files(options):
        names = "models"
        if name == "ppocr":
            names = " and ".join(pipelines.find_model(folder, stage)[0] for stage in ("det", "rec"))
        files = f"local {names}"
    elif name == "ppocr" and pipelines.uses_default_models(options):
        files = f"the PP-OCRv6 small models in rapidocr {ocr_models.RELEASE}"
    else:
        files = "the publisher's models"
    return f"{PIPELINES[name]} ({release}, {files})"


def load(name: str, options: Options) -> Callable[[Image], Labels]:
    with pipelines.starting(f"labeller={name}") as paddleocr:
        if name == "ppocr":
            return partial(_read_lines, pipelines.line_pipeline(paddleocr, options))
        return partial(_read_layout, _layout_pipeline(paddleocr, name, options))


def _layout_pipeline(paddleocr: Any, name: str, options: Options) -> Any:
    from paddlex.inference import load_pipeline_config

    config = load_pipeline_config(PIPELINES[name])
    if folder := local_files(options):
        _use_folder(config, folder)
    arguments = {
        "paddlex_config": config,
        "use_doc_orientation_classify": True,
        "use_doc_unwarping": False,  # it would move the boxes off the image
        "engine": options.engine,
        "device": options.device,
    }
    if name == "structure":
        return paddleocr.PPStructureV3(**arguments)
    # Merged blocks would have the text of several boxes.
    return paddleocr.PaddleOCRVL(pipeline_version="v1.6", merge_layout_blocks=False, **arguments)


def _use_folder(config: dict[str, Any], folder: Path) -> None:
    """Point every stage at a model in `folder`, so that a missing one is an error and not a download."""
    if name := config.get("model_name"):
        paths = [
            folder / f"{name.removesuffix('-0.9B')}{end}" for end in ("", "_infer", "_onnx", "_safetensors")
        ]
        config["model_dir"] = str(next((path for path in paths if path.is_dir()), folder / name))
    for value in config.values():
        if isinstance(value, dict):
            _use_folder(value, folder)


def _recognise(pipeline: Any, image: Image, corners: np.ndarray) -> str:
    """Recognise the text within `corners` [4, 2], which run clockwise from the top left."""
    (result,) = pipeline.paddlex_pipeline.text_rec_model([pipelines.bgr(line_image(image, corners))])
    return result["rec_text"]


def _read_layout(pipeline: Any, image: Image) -> Labels:
    return LayoutResult.model_validate(pipelines.predict(pipeline, image)).labels(image)


def _read_lines(pipeline: Any, image: Image) -> Labels:
    """Label a page with PP-OCR, trying it upside down if it is illegible.

    PP-OCR only reads lines that run right or down.
    """
    recognise = partial(_recognise, pipeline)
    first = LineResult.model_validate(pipelines.predict(pipeline, image)).rereading(recognise)
    if not first.is_legible():
        turned = image.rotate(180)
        second = LineResult.model_validate(pipelines.predict(pipeline, turned)).rereading(recognise)
        if second.is_legible():
            return turn_back(second.labels(turned), 180)
    return first.labels(image)
