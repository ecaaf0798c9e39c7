"""Unusual image files read as their ordinary twins do."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, TiffImagePlugin

from ucr.document import read_pages
from ucr.errors import InputError

CASES = Path(__file__).parents[1] / "data/cases"


def lettering(ink="black", ground="white", mode="RGB"):
    image = Image.new(mode, (240, 80), ground)
    ImageDraw.Draw(image).text((20, 25), "Pond survey notes", ink, ImageFont.load_default(22))
    return image


def read(image, path, **options):
    image.save(path, **options)
    return read_pages(path)[0]


def distance(page, twin):
    assert page.size == twin.size
    return np.abs(np.asarray(page, int) - np.asarray(twin.convert("RGB"))).mean()


def write_frames(path, frames):
    with TiffImagePlugin.AppendingTiffWriter(path, new=True) as file:
        for image, tags in frames:
            image.save(file, "TIFF", tiffinfo=tags)
            file.newFrame()
    return read_pages(path)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("ink", ["white", "#ddd", "yellow", "black", "navy"])
def test_ink_on_a_clear_ground_is_dark_on_white(tmp_path, mode, ink):
    image = Image.new("RGBA", (240, 80), ink)
    image.putalpha(lettering("white", "black", "L"))
    assert (
        distance(read(image.convert(mode), tmp_path / "a.png").convert("L").convert("RGB"), lettering()) < 2
    )


def test_white_on_transparent():
    grey = np.asarray(read_pages(CASES / "white_on_transparent.png")[0])
    assert (grey.min(), np.median(grey)) == (0, 255)


def test_white_paper_on_a_clear_ground_stays_white():
    label, sheet = Image.new("RGBA", (500, 300)), Image.new("RGBA", (240, 80), "white")
    label.paste(lettering(), (50, 50))
    sheet.paste((0, 0, 0, 0), (0, 0, 9, 9))
    for image in (label, sheet, lettering("red", (0, 0, 0, 0), "RGBA")):
        twin = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        assert distance(read_pages(image)[0], twin) == 0


def test_white_is_zero_in_16_bits(tmp_path):
    assert distance(read_pages(CASES / "wiz16.tiff")[0], read_pages(CASES / "wiz8.tiff")[0]) == 0
    values = (255 - np.asarray(lettering(mode="L"), np.uint16)) * 257
    Image.frombytes("I;16B", (240, 80), values.astype(">u2").tobytes()).save(path := tmp_path / "a.tif")
    black_is_zero, white_is_zero = (struct.pack(">HHIH", 262, 3, 1, value) for value in (1, 0))
    path.write_bytes(path.read_bytes().replace(black_is_zero, white_is_zero))
    assert distance(read_pages(path)[0], lettering()) == 0


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_fewer_bits_stored_in_16(tmp_path, bits):
    values = (np.asarray(lettering()) / 255 * (2**bits - 1)).round().astype(np.uint16)
    for name in ("a.png", "a.tif"):
        assert distance(read(Image.fromarray(values[..., 0]), tmp_path / name), lettering()) == 0
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 240, 80, 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    ]
    colour = b"".join(struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks)
    assert distance(read_pages(b"\x89PNG\r\n\x1a\n" + colour)[0], lettering()) < 2


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jpg"])
def test_pixels_are_made_square(tmp_path, name):
    for size, dpi in [((240, 40), (200, 100)), ((120, 80), (100, 200)), ((240, 80), (300, 1))]:
        assert distance(read(lettering().resize(size), tmp_path / name, dpi=dpi), lettering()) < 6


def test_each_frame_of_a_fax_has_its_own_resolution_and_orientation(tmp_path):
    assert read_pages(CASES / "fax_204x98.tiff")[0].size == (256, 208)
    flat = lettering().resize((240, 40))
    turned = flat.rotate(90, expand=True), {282: 100, 283: 200, 274: 6}
    pages = write_frames(tmp_path / "a.tif", [(flat, {282: 200, 283: 100}), (lettering(), {}), turned])
    assert max(distance(pages[index], lettering()) for index in (2, 2, 0, 1)) < 6


@pytest.mark.parametrize("tags", [{254: 1}, {254: 3}, {255: 2}])
def test_a_thumbnail_is_no_page(tmp_path, tags):
    small, page = (lettering().reduce(4), tags), (lettering(), {254: 2})
    assert [x.size for x in write_frames(tmp_path / "a.tif", [small, page, small, page, small])] == [
        (240, 80)
    ] * 2
    assert [x.size for x in write_frames(tmp_path / "b.tif", [small])] == [(60, 20)]


def test_heic_is_read_at_its_primary_image(tmp_path):
    path = tmp_path / "a.heic"
    assert distance(read(lettering(), path), lettering()) < 3
    options = {"save_all": True, "append_images": [lettering()], "primary_index": 1}
    assert distance(read(Image.new("RGB", (64, 64)), tmp_path / "b.heic", **options), lettering()) < 3
    with pytest.raises(InputError, match="damaged"):
        read_pages(path.read_bytes()[:-200])


@pytest.mark.parametrize("name", ["p2.heic", "p2.jxl", "p2.CR2", "p2.psd", "p2.svg"])
def test_an_image_that_cannot_be_read_keeps_its_place(tmp_path, name):
    lettering().save(tmp_path / "p1.HEIC")
    lettering().save(tmp_path / "p3.png")
    lettering().save(tmp_path / "p4", "PNG")
    for other in (name, "p3.dng", "README"):
        (tmp_path / other).write_bytes(b"no format of ours")
    pages = read_pages(tmp_path)
    assert pages.numbers == [1, 2, 3, 4]
    assert [pages[index].size for index in (0, 2, 3)] == [(240, 80)] * 3
    with pytest.raises(InputError, match=name):
        pages[1]
