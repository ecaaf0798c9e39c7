import pytest
from PIL import Image, ImageDraw, ImageFont

from ucr import InputError, ocr, ocr_files

COLUMNS = [
    "The river runs under\nthe old bridge, and lan-\nterns burn above it",
    "Boats come in from\nthe sea at night",
]


@pytest.mark.slow
def test_two_columns_are_read_as_running_text(monkeypatch):
    assert ocr_files.bundled()  # or PaddleOCR would download its models
    page = Image.new("L", (640, 240), "white")
    read = ocr.line_reader()
    assert read(page) == ""
    for left, text in zip((30, 380), COLUMNS, strict=True):
        ImageDraw.Draw(page).multiline_text((left, 60), text, "black", ImageFont.load_default(22), spacing=8)
    assert sorted(read(page).split("\n")) == [
        "Boats come in from the sea at night",
        "The river runs under the old bridge, and lanterns burn above it",
    ]

    version = ocr.metadata.version
    monkeypatch.setattr(ocr.metadata, "version", lambda name: version(f"absent-{name}"))
    with pytest.raises(InputError, match=r"needs PaddleOCR.*\[label\]"):
        ocr.line_reader()
