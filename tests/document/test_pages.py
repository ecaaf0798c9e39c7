import numpy as np
import pypdfium2 as pdfium
import pytest
from PIL import Image

from ucr.document import parse_page_ranges, read_pages
from ucr.errors import InputError

WHITE, BLACK = (255, 255, 255), (0, 0, 0)


def make_pdf(path, sizes, rotation=0):
    pdf = pdfium.PdfDocument.new()
    for size in sizes:
        pdf.new_page(*size).set_rotation(rotation)
    pdf.save(path)
    return path


def save(image, path, **options):
    image.save(path, **options)
    return path


def noise():
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8))


def test_pdf_pages_are_chosen_scaled_and_turned(tmp_path):
    path = make_pdf(tmp_path / "書.PDF", [(10, 50), (20, 50), (30, 50)], rotation=90)
    pages = read_pages(str(path), pages=[1, 3])
    assert (len(pages), pages.numbers) == (2, [1, 3])
    assert [(page.mode, page.size) for page in pages] == [("RGB", (100, 20)), ("RGB", (100, 60))]
    assert read_pages(path, dpi=72)[-1].size == (50, 30)


def test_pdf_keeps_its_colours(tmp_path):
    path = save(Image.new("RGB", (40, 40), "red"), tmp_path / "red.pdf")
    assert read_pages(path)[0].getpixel((40, 40)) == pytest.approx((255, 0, 0), abs=3)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
def test_exif_rotation(tmp_path, suffix):
    upright = Image.new("RGB", (32, 64), "white")
    upright.paste("black", (0, 0, 32, 32))
    exif = Image.Exif()
    exif[0x0112] = 6
    page = read_pages(save(upright.rotate(90, expand=True), tmp_path / f"a.{suffix}", exif=exif))[0]
    assert page.size == (32, 64)
    assert page.getpixel((16, 8))[0] < 10 and page.getpixel((16, 56))[0] > 245


@pytest.mark.parametrize(
    ("mode", "value", "suffix", "options", "expected"),
    [
        ("RGBA", (0, 0, 0, 0), "png", {}, WHITE),
        ("RGBA", (0, 0, 0, 255), "png", {}, BLACK),
        ("LA", (0, 0), "png", {}, WHITE),
        ("P", 0, "png", {"transparency": 0}, WHITE),
        ("I;16", 128 * 257, "png", {}, (128, 128, 128)),
        ("I;16B", 128 * 257, "tif", {}, (128, 128, 128)),
        ("F", 0.2, "tif", {}, (51, 51, 51)),
        ("CMYK", (0, 255, 255, 0), "jpg", {}, (255, 0, 0)),
        ("1", 1, "tif", {"compression": "group4"}, WHITE),
    ],
)
def test_image_modes(tmp_path, mode, value, suffix, options, expected):
    path = save(Image.new(mode, (8, 8), value), tmp_path / f"a.{suffix}", **options)
    assert read_pages(path)[0].getpixel((4, 4)) == expected


def test_folder_in_natural_order_with_tiff_frames(tmp_path, caplog):
    one, two, three, four = (Image.new("L", (width, 5)) for width in (1, 2, 3, 4))
    save(four, tmp_path / "page10.PNG")
    save(two, tmp_path / "Page2.tif", save_all=True, append_images=[three])
    save(one, tmp_path / "page1.jpg")
    (tmp_path / "._page1.jpg").write_bytes(b"resource fork")
    (tmp_path / "notes.txt").write_text("not a page")
    assert [page.width for page in read_pages(tmp_path)] == [1, 2, 3, 4]
    assert "notes.txt" in caplog.text
    assert read_pages(tmp_path / "Page2.tif", pages=[2])[0].width == 3


def test_a_damaged_image_in_a_folder_fails_alone(tmp_path):
    damaged = save(noise(), tmp_path / "1.png")
    damaged.write_bytes(damaged.read_bytes()[:5000])
    save(noise(), tmp_path / "2.png")
    pages = read_pages(tmp_path)
    with pytest.raises(InputError, match=r"1\.png.*truncated"):
        pages[0]
    assert pages[1].tobytes() == noise().tobytes()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["pdf", "jpg", "png", "webp", "tif", "bmp", "gif"])
@pytest.mark.parametrize("kept", [0.01, 0.5, 0.9])
def test_truncated_files_are_refused_at_once(tmp_path, suffix, kept):
    path = save(noise(), tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(InputError, match=rf"cut\.{suffix}.*damaged"):
        read_pages(path)


def test_other_bad_input(tmp_path):
    (tmp_path / "empty.pdf").touch()
    (tmp_path / "words.png").write_text("words")
    (tmp_path / "folder").mkdir()
    make_pdf(tmp_path / "poster.pdf", [(10, 10), (14400, 14400)])
    save(Image.new("1", (9000, 9000)), tmp_path / "large.png")
    save(Image.new("1", (14000, 14000)), tmp_path / "huge.png")
    for name, pages, message in [
        ("absent.pdf", None, "check the path"),
        ("empty.pdf", None, "empty"),
        ("words.png", None, "unknown type"),
        ("folder", None, "no images"),
        ("poster.pdf", [3], "no page 3; choose from 1 to 2"),
        ("poster.pdf", [0], "no page 0"),
        ("poster.pdf", [], "no pages"),
        ("poster.pdf", None, "page 2.*80,000,000 pixels"),
        ("large.png", None, "80,000,000 pixels"),
        ("huge.png", None, "80,000,000 pixels"),
    ]:
        with pytest.raises(InputError, match=f"{name}: .*{message}"):
            read_pages(tmp_path / name, pages=pages)
    assert read_pages(tmp_path / "poster.pdf", pages=[1])[0].size == (20, 20)


def test_password(shared_data):
    path = shared_data / "documents/password_protected.pdf"
    for password, message in [(None, "locked"), ("guess", "password is wrong")]:
        with pytest.raises(InputError, match=message):
            read_pages(path, password=password)
    assert np.asarray(read_pages(path, password="openpassword")[0]).min() < 50


def test_page_ranges():
    assert parse_page_ranges("3,5-9") == [3, 5, 6, 7, 8, 9]
    assert parse_page_ranges(" 4 - 6, 1,5,2–4") == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("text", ["", "0", "9-5", "3,", "-3", "3-", "a", "1-99999999999", "9" * 5000])
def test_bad_page_ranges(text):
    with pytest.raises(InputError, match="pages: "):
        parse_page_ranges(text)
