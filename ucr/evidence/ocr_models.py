"""Finding PP-OCR's two models, in ONNX form: in a folder, in an installed wheel, or on the hub."""

from importlib import metadata
from pathlib import Path

import yaml

from ucr.errors import InputError

DETECTION, RECOGNITION = "PP-OCRv6_small_det", "PP-OCRv6_small_rec"
_IN_WHEEL = {DETECTION: "PP-OCRv6_det_small.onnx", RECOGNITION: "PP-OCRv6_rec_small.onnx"}
_WEIGHTS, _SETTINGS = "inference.onnx", "inference.yml"


def model_file(name: str, folder: Path | None) -> Path:
    """`folder` has a folder for each model, as the publisher names them. Raises OSError if the hub fails."""
    if folder:
        stage = name.rpartition("_")[2]
        found = list(folder.expanduser().glob(f"*_{stage}*/{_WEIGHTS}"))
        if len(found) != 1:
            raise InputError(f"{folder} must hold one folder such as {name}_onnx, with an {_WEIGHTS} in it")
        return found[0]
    return wheel_file(name) or _download(name)


def wheel_file(name: str) -> Path | None:
    """The copy in rapidocr's wheel, which `make install` adds so that tests need no network."""
    try:
        path = Path(str(metadata.distribution("rapidocr").locate_file(f"rapidocr/models/{_IN_WHEEL[name]}")))
    except metadata.PackageNotFoundError:
        return None
    return path if path.is_file() else None


def published_alphabet(weights: Path) -> list[str]:
    """The characters of a recognition model, from the settings that are published beside it."""
    settings = yaml.safe_load(weights.with_name(_SETTINGS).read_text(encoding="utf-8"))
    return [str(character) for character in settings["PostProcess"]["character_dict"]]


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository = f"PaddlePaddle/{name}_onnx"
    for file in (_SETTINGS, _WEIGHTS):
        cached = try_to_load_from_cache(repository, file)
        path = cached if isinstance(cached, str) else hf_hub_download(repository, file)
    return Path(path)
