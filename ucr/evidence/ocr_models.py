"""Finding PP-OCR's two models in ONNX form, for the check and for the labeller.

The default models are pinned by their SHA-256, so every installation runs the same bytes.
"""

from importlib import metadata
from pathlib import Path

import yaml
from platformdirs import user_cache_path

from ucr.downloads import download
from ucr.errors import InputError
from ucr.store.files import digest_files

DETECTION, RECOGNITION = "PP-OCRv6_small_det", "PP-OCRv6_small_rec"
# The defaults are the RapidOCR project's ONNX conversions. Its release lists these addresses and checksums.
RELEASE = "3.10.0"
HUB = f"https://www.modelscope.cn/models/RapidAI/RapidOCR/resolve/v{RELEASE}/onnx/PP-OCRv6"
SHA256 = {
    DETECTION: "090f04abcd9d9a7498bc4ebf677e4cb9bdce1fe4197ddb7e529f1ef44e1ff94f",
    RECOGNITION: "6f327246b50388f3c176ae304bd95767ea6dc0c9ae92153ef8cbe210b3c14884",
}
_WEIGHTS, _SETTINGS = "inference.onnx", "inference.yml"


def model_file(name: str, folder: Path | None = None) -> Path:
    """Return a model's ONNX file: the one in `folder`, or else the default, which is downloaded once.

    `folder` holds a folder for each model, under the publisher's names.
    """
    stage = name.rpartition("_")[2]
    if folder:
        found = list(folder.expanduser().glob(f"*_{stage}*/{_WEIGHTS}"))
        if len(found) != 1:
            raise InputError(f"{folder} must hold one folder such as {name}_onnx, with an {_WEIGHTS} in it")
        return found[0]

    file = f"PP-OCRv6_{stage}_small.onnx"
    # `make install` adds rapidocr, whose wheel has the same files, so that the tests need no network.
    for package in metadata.distributions(name="rapidocr"):
        installed = Path(str(package.locate_file(f"rapidocr/models/{file}")))
        if installed.is_file() and digest_files([installed]) == SHA256[name]:
            return installed
    cached = user_cache_path("ucr") / "ocr" / file
    return download(f"{HUB}/{stage}/{file}", cached, f"or save it as {cached}", sha256=SHA256[name])


def published_alphabet(weights: Path) -> list[str]:
    """Read a recognition model's characters from the settings that are published beside it."""
    settings = yaml.safe_load(weights.with_name(_SETTINGS).read_text(encoding="utf-8"))
    return [str(character) for character in settings["PostProcess"]["character_dict"]]
