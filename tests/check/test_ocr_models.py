"""`make install` takes PP-OCR's files from rapidocr's wheel and pip downloads them. The bytes are equal."""

from importlib import metadata
from types import SimpleNamespace

import pytest
import yaml

from data_synth.label import ocr_files, paddle
from ucr import InputError
from ucr.evidence import ocr_models
from ucr.evidence.ocr import load_ocr
from ucr.evidence.ocr_models import DETECTION, SHA256, model_file
from ucr.store.files import digest_files

HUB = ocr_models.HUB


def in_wheel(name):
    return metadata.distribution("rapidocr").locate_file(f"rapidocr/{name}")


@pytest.fixture
def hub(mirror, tmp_path, monkeypatch):
    """The folder of a local stand-in for the hub, with both models. The user's cache is empty."""
    for stage in ("det", "rec"):
        file = f"PP-OCRv6_{stage}_small.onnx"
        (mirror.folder / stage).mkdir()
        (mirror.folder / stage / file).symlink_to(in_wheel(f"models/{file}"))
    monkeypatch.setattr(ocr_models, "HUB", mirror.url)
    monkeypatch.setattr(ocr_models, "user_cache_path", lambda name: tmp_path / "cache")
    return mirror.folder


def install_rapidocr(monkeypatch, *packages):
    monkeypatch.setattr(ocr_models, "metadata", SimpleNamespace(distributions=lambda name: packages))


def labelling_with(folder):
    """The labeller's name, which keys its cache, and the digest of all that PaddleOCR is given."""
    folder.mkdir()
    ocr_files.unpack(folder)
    return paddle.describe("ppocr", paddle.Options()), digest_files(sorted(folder.glob("*/*")))


@pytest.mark.slow
def test_both_installations_check_and_label_with_the_same_bytes(hub, tmp_path, monkeypatch):
    with_wheel = labelling_with(tmp_path / "make")
    assert {name: digest_files([model_file(name)]) for name in SHA256} == SHA256
    assert not (tmp_path / "cache").exists()

    install_rapidocr(monkeypatch)
    assert labelling_with(tmp_path / "pip") == with_wheel
    hub.rename(tmp_path / "gone")  # they are downloaded only once
    assert {name: digest_files([model_file(name)]) for name in SHA256} == SHA256
    assert load_ocr.__wrapped__(None, 1).knows("cached")


def test_the_addresses_are_those_that_rapidocr_lists_for_these_bytes():
    listed = yaml.safe_load(in_wheel("default_models.yaml").read_bytes())["onnxruntime"]["PP-OCRv6"]
    for name, sha256 in SHA256.items():
        stage = name.rpartition("_")[2]
        wanted = {"model_dir": f"{HUB}/{stage}/PP-OCRv6_{stage}_small.onnx", "SHA256": sha256}
        assert wanted in listed[stage].values()


def test_other_bytes_are_never_used(hub, tmp_path, monkeypatch, caplog):
    (other := tmp_path / "other.onnx").write_bytes(b"another release")
    install_rapidocr(monkeypatch, SimpleNamespace(locate_file=lambda name: other))
    cached = model_file(DETECTION)
    cached.write_bytes(b"damaged in the cache")
    assert digest_files([model_file(DETECTION)]) == SHA256[DETECTION]

    cached.unlink()
    other.replace(hub / "det" / cached.name)
    with pytest.raises(InputError, match="SHA-256"):
        model_file(DETECTION)
    assert not any(cached.parent.iterdir())
    assert load_ocr.__wrapped__(None, 1) is None and "only by their ink" in caplog.text
