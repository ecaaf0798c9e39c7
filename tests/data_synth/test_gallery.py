import io

import numpy as np
from PIL import Image

from data_synth.assemble import assemble
from data_synth.join import Joining
from data_synth.report import REPORT
from data_synth.rows import page_row


def test_a_png_that_breaks_between_its_chunks_is_named_as_damaged(tmp_path):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(400, 400), dtype=np.uint8))
    png = io.BytesIO()
    image.save(png, "PNG")
    before, _, after = png.getvalue().rpartition(b"IDAT")
    assert b"IDAT" in before  # so the file opens, and fails only in decoding
    row = page_row(image, [], "page.png", "test", encoded=before + bytes(4) + after)
    assemble([row], Joining(seed=0, single_share=1, min_pages=1, max_pages=1), tmp_path / "set")
    assert "image is damaged" in (tmp_path / "set" / REPORT).read_text(encoding="utf-8")
