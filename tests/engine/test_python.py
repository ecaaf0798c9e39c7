"""What `ucr.parse` takes, and what a Document saves."""

import io
import pickle

import pytest
from PIL import Image

import ucr
from dictation import dictate
from support import NANO, nano_file


@pytest.mark.slow
def test_every_form_of_a_document_gives_the_same_pages(tmp_path):
    nano_file(path := tmp_path / "page.tiff", 1)
    model, image = ucr.load_model(NANO), ucr.read_pages(path)[0]
    ink_only = Image.merge("LA", [Image.new("L", image.size), image.convert("L").point(lambda x: 255 - x)])
    with path.open("rb") as file:
        forms = [str(path), path.read_bytes(), file, io.BytesIO(path.read_bytes()), image, [image], ink_only]
        documents = ucr.parse_many(forms, model)
    assert [x.pages for x in documents] == [ucr.parse(path, model).pages] * len(forms)
    assert [x.source for x in documents[:4]] == [str(path), None, str(path), None]


def test_dpi_and_bad_input(tmp_path):
    Image.new("RGB", (72, 72)).save(tmp_path / "inch.pdf")
    assert ucr.read_pages((tmp_path / "inch.pdf").read_bytes(), dpi=100)[0].size == (100, 100)
    for bad, message in [
        (b"junk", "^the document: damaged"),
        (io.StringIO(), "binary mode"),
        (["a"], "parse_many"),
    ]:
        with pytest.raises(ucr.InputError, match=message):
            ucr.parse(bad, NANO)


def test_a_saved_document_has_its_figures_and_replaces_no_correction(tmp_path, monkeypatch):
    dictate(monkeypatch, model := ucr.load_model(NANO), "<PAGE><BLOCK>image[0, 0, 500, 500]<FORK>")
    document = pickle.loads(pickle.dumps(ucr.parse(Image.new("RGB", (256, 256)), model, check=False)))
    path = document.save(tmp_path / "page.md")
    with Image.open(tmp_path / path.read_text().strip().removeprefix("![](").removesuffix(")")) as crop:
        assert crop.size == (128, 128)
    assert document.save(tmp_path / "page") == path and document.save(tmp_path).name == "document.md"
    path.write_text("corrected")
    with pytest.raises(ucr.InputError, match="was changed"):
        document.save(path)
