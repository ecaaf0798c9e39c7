"""The default PP-OCR models, laid out as PaddleOCR expects them."""

import shutil
from pathlib import Path
from typing import Any

import yaml

from ucr.evidence.ocr_models import DETECTION, RECOGNITION, model_file


def unpack(folder: Path) -> None:
    """Write a folder for each model. They come without an `inference.yml`, so ours is reconstructed."""
    import onnxruntime

    session = onnxruntime.InferenceSession(model_file(RECOGNITION), providers=["CPUExecutionProvider"])
    characters = session.get_modelmeta().custom_metadata_map["character"].removesuffix("\n").split("\n")
    imagenet = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "scale": 1 / 255, "order": "hwc"}
    _write(
        folder / DETECTION,
        [{"DetResizeForTest": None}, {"NormalizeImage": imagenet}, {"ToCHWImage": None}],
        {"name": "DBPostProcess", "thresh": 0.3, "box_thresh": 0.6, "unclip_ratio": 1.5},
    )
    _write(
        folder / RECOGNITION,
        [{"RecResizeImg": {"image_shape": [3, 48, 320]}}],
        {"name": "CTCLabelDecode", "character_dict": characters},
    )


def _write(folder: Path, steps: list[dict[str, Any]], after: dict[str, Any]) -> None:
    folder.mkdir()
    shutil.copyfile(model_file(folder.name), folder / "inference.onnx")
    decode = {"DecodeImage": {"img_mode": "BGR", "channel_first": False}}
    config = {
        "Global": {"model_name": folder.name},
        "PreProcess": {"transform_ops": [decode, *steps]},
        "PostProcess": after,
    }
    (folder / "inference.yml").write_text(yaml.safe_dump(config), encoding="utf-8")
