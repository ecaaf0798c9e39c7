"""Running PaddleOCR's three pipelines on one page at a time."""

import logging
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL.Image import Image, Resampling, Transform

from data_synth.label import model_files
from data_synth.label.results import Labels, LayoutResult, LineResult, turn_back
from ucr.errors import InputError

PIPELINES = {"ppocr": "PP-OCR", "structure": "PP-StructureV3", "vl": "PaddleOCR-VL-1.6"}
DOWNLOAD = "download"
_INSTALL = "in ucr's folder, run `make install` or `pip install '.[label]'`"


@dataclass(frozen=True, kw_only=True)
class Options:
    """`configs/task/label.yaml` says what each field does."""

    model_files: str | None = None
    engine: str | None = None
    device: str | None = None


def local_files(options: Options) -> Path | None:
    if options.model_files in (None, DOWNLOAD):
        return None
    if not (folder := Path(str(options.model_files)).expanduser()).is_dir():
        raise InputError(f"model_files={folder}: no such folder; name one that holds a folder for each model")
    return folder


def describe(name: str, options: Options) -> str:
    try:
        release = f"PaddleOCR {metadata.version('paddleocr')}"
    except metadata.PackageNotFoundError:
        raise InputError(f"labeller={name} needs PaddleOCR; {_INSTALL}") from None
    if folder := local_files(options):
        names = (
            " and ".join(_find(folder, stage)[0] for stage in ("det", "rec")) if name == "ppocr" else "models"
        )
        files = f"local {names}"
    elif wheel := _wheel(name, options):
        files = f"the PP-OCRv6 small models in {wheel}"
    else:
        files = "the publisher's models"
    return f"{PIPELINES[name]} ({release}, {files})"


def load(name: str, options: Options) -> Callable[[Image], Labels]:
    # Both are read on import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK", "True")
    try:
        import paddleocr

        logging.getLogger("paddlex").setLevel(logging.WARNING)
        if name != "ppocr":
            return partial(_read_layout, _layout_pipeline(paddleocr, name, options))
        if not _wheel(name, options):
            return partial(_read_lines, _line_pipeline(paddleocr, local_files(options), options))
        with TemporaryDirectory() as folder:
            model_files.unpack(Path(folder))
            return partial(_read_lines, _line_pipeline(paddleocr, Path(folder), options))
    except InputError:
        raise
    except Exception as error:  # PaddleX raises plain Exception when no download works
        cause = f"{error.__cause__ or error}".strip().split("\n")[0]
        if "libGL" in cause:
            fix = "run `pip install --force-reinstall --no-deps opencv-contrib-python-headless==4.10.0.84`"
        else:
            fix = "docs/labelling.md lists the packages and model files that it needs"
        raise InputError(f"labeller={name} did not start ({cause:.300}); {fix}") from None


def _wheel(name: str, options: Options) -> str | None:
    wanted = name == "ppocr" and options.model_files is None and options.engine in (None, "onnxruntime")
    return model_files.bundled() if wanted else None


def _find(folder: Path, stage: str) -> tuple[str, Path]:
    """The name and folder of the detection or the recognition model."""
    pattern = rf"(.+(?<!_seal)_{stage})(?:_onnx|_infer|_safetensors)?"
    found = [(match[1], path) for path in folder.iterdir() if (match := re.fullmatch(pattern, path.name))]
    if len(found) != 1:
        raise InputError(
            f"model_files={folder} holds {len(found)} folders with a name such as PP-OCRv6_medium_{stage}; "
            "give it exactly one"
        )
    return found[0]


def _line_pipeline(paddleocr: Any, folder: Path | None, options: Options) -> Any:
    arguments: dict[str, Any] = {"engine": options.engine or "onnxruntime"}
    if folder:
        for stage, key in (("det", "text_detection"), ("rec", "text_recognition")):
            name, path = _find(folder, stage)
            arguments |= {f"{key}_model_name": name, f"{key}_model_dir": str(path)}
            if not (path / "inference.onnx").exists():
                arguments["engine"] = options.engine
    if arguments["engine"] == "onnxruntime":
        # The work is shared among processes, and an arena would keep the memory of the largest page.
        arguments["engine_config"] = {"intra_op_num_threads": 1, "enable_cpu_mem_arena": False}
    return paddleocr.PaddleOCR(
        use_doc_orientation_classify=False,
        use_doc_unwarping=False,
        use_textline_orientation=False,
        text_det_box_thresh=0.4,  # at 0.6, a line with a fraction in it can be lost whole
        # On a CPU, padding lines to one width costs more than a batch saves.
        text_recognition_batch_size=1 if options.device in (None, "cpu") else None,
        device=options.device,
        **arguments,
    )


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
    """Every stage gets a path, so that a missing model is an error and not a download."""
    if name := config.get("model_name"):
        paths = [
            folder / f"{name.removesuffix('-0.9B')}{end}" for end in ("", "_infer", "_onnx", "_safetensors")
        ]
        config["model_dir"] = str(next((path for path in paths if path.is_dir()), folder / name))
    for value in config.values():
        if isinstance(value, dict):
            _use_folder(value, folder)


def _bgr(image: Image) -> np.ndarray:
    return np.ascontiguousarray(np.asarray(image)[:, :, ::-1])


def _recognise(pipeline: Any, image: Image, corners: np.ndarray) -> str:
    """`corners` is [4, 2], clockwise from the top left."""
    width, height = (max(round(np.linalg.norm(corners[other] - corners[0])), 1) for other in (1, 3))
    line = image.transform(
        (width, height), Transform.QUAD, corners[[0, 3, 2, 1]].ravel().tolist(), Resampling.BICUBIC
    )
    (result,) = pipeline.paddlex_pipeline.text_rec_model([_bgr(line)])
    return result["rec_text"]


def _predict(pipeline: Any, image: Image) -> dict[str, Any]:
    try:
        (result,) = pipeline.predict(_bgr(image))
    except Exception as error:  # each engine and OpenCV have their own classes
        raise InputError(f"PaddleOCR failed ({type(error).__name__}: {error!s:.200})") from None
    return result.json["res"]


def _read_layout(pipeline: Any, image: Image) -> Labels:
    return LayoutResult.model_validate(_predict(pipeline, image)).labels(image)


def _read_lines(pipeline: Any, image: Image) -> Labels:
    """PP-OCR reads lines that run right or down. For the other two ways, the page is turned over."""
    recognise = partial(_recognise, pipeline)
    first = LineResult.model_validate(_predict(pipeline, image)).rereading(recognise)
    if not first.is_legible():
        turned = image.rotate(180)
        second = LineResult.model_validate(_predict(pipeline, turned)).rereading(recognise)
        if second.is_legible():
            return turn_back(second.labels(turned), 180)
    return first.labels(image)
