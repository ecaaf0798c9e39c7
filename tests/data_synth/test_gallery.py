import io

import numpy as np
from PIL import Image

from data_synth.assemble import assemble
from data_synth.join import Joining
from data_synth.report import REPORT
from data_synth.rows import page_row
from ucr.document import Block


def test_a_png_that_breaks_between_its_chunks_is_named_as_damaged(tmp_path):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(400, 400), dtype=np.uint8))
    png = io.BytesIO()
    image.save(png, "PNG")
    before, _, after = png.getvalue().rpartition(b"IDAT")
    assert b"IDAT" in before  # so the file opens, and fails only in decoding
    row = page_row(image, [], "page.png", "test", encoded=before + bytes(4) + after)
    assemble([row], Joining(seed=0, single_share=1, min_pages=1, max_pages=1), tmp_path / "set")
    assert "image is damaged" in (tmp_path / "set" / REPORT).read_text(encoding="utf-8")


def test_labels_stand_beside_their_page_as_text_and_each_reason_is_shown(tmp_path):
    def row(number, tags):
        blocks = [Block("text", f"<script>alert({number})</script>", (0, 0, 500, 500))]
        return page_row(Image.new("L", (8, 8), number), blocks, f"{number}.png", "test", tags=tags)

    rows = [row(number, []) for number in range(40)]
    rows += [row(40 + index, ["disagrees", f"disagrees: reason {index}"]) for index in range(10)]
    assemble(rows, Joining(seed=0, single_share=1, min_pages=1, max_pages=1), tmp_path / "set")
    html = (tmp_path / "set" / REPORT).read_text(encoding="utf-8")
    assert all(f"disagree with the page: reason {index}." in html for index in range(10))
    assert "&lt;script&gt;alert(49)&lt;/script&gt;</span>" in html and "<script>" not in html
