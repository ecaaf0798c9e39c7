"""Starting PaddleOCR, and building its pipeline of PP-OCR for the labeller."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL.Image import Image

from data_synth.label import ocr_files
from ucr.errors import InputError

DOWNLOAD = "download"
_INSTALL = "in ucr's folder, run `make install` or `pip install '.[label]'`"


@dataclass(frozen=True, kw_only=True)
class Options:
    # A folder with a subfolder for each of PaddleOCR's models, or `download` to fetch them from their
    # publisher. With null, `ppocr` uses the same two PP-OCRv6 small models as the check.
    model_files: str | None = None
    # The inference engine of PaddleOCR, which is `onnxruntime`, `paddle` or `transformers`. With null,
    # `ppocr` uses the first and the other pipelines use the second.
    engine: str | None = None
    # The device to label on, written as `gpu:0` for PaddleOCR and as `cuda:0` for a model.
    device: str | None = None


def release(purpose: str) -> str:
    """Return PaddleOCR's name and version. If it is missing, the error says that `purpose` needs it."""
    try:
        return f"PaddleOCR {metadata.version('paddleocr')}"
    except metadata.PackageNotFoundError:
        raise InputError(f"{purpose} needs PaddleOCR; {_INSTALL}") from None


@contextmanager
def starting(purpose: str) -> Iterator[Any]:
    """Import PaddleOCR with its telemetry off, and explain a failure to build a pipeline."""
    # Both are read on import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK", "True")
    try:
        import paddleocr

        logging.getLogger("paddlex").setLevel(logging.WARNING)
        yield paddleocr
    except InputError:
        raise
    except Exception as error:  # PaddleX raises plain Exception when no download works
        cause = f"{error.__cause__ or error}".strip().split("\n")[0]
        if "libGL" in cause:
            fix = "run `pip install --force-reinstall --no-deps opencv-contrib-python-headless==4.10.0.84`"
        else:
            fix = "docs/labelling.md lists the packages and model files that it needs"
        raise InputError(f"{purpose} did not start ({cause:.300}); {fix}") from None


def line_pipeline(paddleocr: Any, options: Options) -> Any:
    if not uses_default_models(options):
        return _line_pipeline(paddleocr, local_files(options), options)
    with TemporaryDirectory() as folder:
        ocr_files.unpack(Path(folder))
        return _line_pipeline(paddleocr, Path(folder), options)


def local_files(options: Options) -> Path | None:
    if options.model_files in (None, DOWNLOAD):
        return None
    if not (folder := Path(str(options.model_files)).expanduser()).is_dir():
        raise InputError(f"model_files={folder}: no such folder; name one that holds a folder for each model")
    return folder


def uses_default_models(options: Options) -> bool:
    """Return whether PP-OCR runs on the same pinned models as the check does."""
    return options.model_files is None and options.engine in (None, "onnxruntime")


def find_model(folder: Path, stage: str) -> tuple[str, Path]:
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
            name, path = find_model(folder, stage)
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


def bgr(image: Image) -> np.ndarray:
    return np.ascontiguousarray(np.asarray(image)[:, :, ::-1])


def predict(pipeline: Any, image: Image) -> dict[str, Any]:
    try:
        (result,) = pipeline.predict(bgr(image))
    except Exception as error:  # each engine and OpenCV have their own classes
        raise InputError(f"PaddleOCR failed ({type(error).__name__}: {error!s:.200})") from None
    return result.json["res"]
