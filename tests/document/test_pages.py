import subprocess
import sys

import numpy as np
import pypdfium2 as pdfium
import pytest
from PIL import Image, TiffImagePlugin

from ucr.document import Pages, parse_page_ranges, read_pages
from ucr.document.readers import images, pdf
from ucr.errors import InputError

WHITE, BLACK = (255, 255, 255), (0, 0, 0)


def make_pdf(path, sizes, rotation=0):
    document = pdfium.PdfDocument.new()
    for size in sizes:
        document.new_page(*size).set_rotation(rotation)
    document.save(path)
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


def test_a_pdf_that_is_open_at_exit_is_closed_silently(tmp_path):
    # A finalizer that is older than pypdfium2's import, as torch makes, puts all finalizers last at exit.
    script = "import sys, weakref; weakref.finalize(sys, int); import ucr; kept = ucr.read_pages(sys.argv[1])"
    path = make_pdf(tmp_path / "a.pdf", [(10, 10)])
    done = subprocess.run([sys.executable, "-c", f"{script}; kept[0]", path], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_pdf_rotation_flags_turn_the_content(tmp_path, rotation):
    upright = Image.new("L", (32, 64), "white")
    upright.paste("black", (0, 0, 16, 32))
    document = pdfium.PdfDocument(save(upright.rotate(rotation, expand=True), tmp_path / "turned.pdf"))
    document[0].set_rotation(rotation)
    document.save(tmp_path / "flagged.pdf")
    page = read_pages(tmp_path / "flagged.pdf", dpi=72)[0].convert("L")
    assert np.abs(np.asarray(page, int) - np.asarray(upright)).mean() < 5


def test_blank_pages_of_mixed_and_poster_sizes(tmp_path):
    pages = read_pages(make_pdf(tmp_path / "ملصق.pdf", [(595, 842), (792, 612), (2384, 3370)]), dpi=72)
    assert [(page.size, page.getcolors()[0][1], len(page.getcolors())) for page in pages] == [
        (size, WHITE, 1) for size in [(595, 842), (792, 612), (2384, 3370)]
    ]


def test_a_long_pdf_is_opened_anew_unless_it_was_replaced(tmp_path, monkeypatch):
    widths = list(range(10, 10 + 2 * pdf.PAGES_PER_OPENING))
    pages = read_pages(path := make_pdf(tmp_path / "a.pdf", [(x, 9) for x in widths]), dpi=72)
    closed, close = [], pdfium.PdfDocument.close
    monkeypatch.setattr(pdfium.PdfDocument, "close", lambda self: (closed.append(1), close(self)))
    assert [page.width for page in pages] == widths and len(closed) == 2
    make_pdf(tmp_path / "b.pdf", [(5, 5)]).replace(path)
    assert [page.width for page in pages] == widths


def test_the_text_layer_is_running_text(shared_data, tmp_path):
    text = read_pages(shared_data / "documents/maths_book_de_117p.pdf", pages=[6]).text(0)
    assert "mit unterschiedlichem Mittelpunkt" in text and "Definition 1 Ein topologischer" in text
    assert read_pages(save(noise(), tmp_path / "a.png")).text(0) == ""


def test_the_digest_changes_with_the_pixels_alone(tmp_path):
    path = make_pdf(tmp_path / "a.pdf", [(9, 9), (9, 9)])
    digests = [read_pages(path, **options).digest() for options in ({}, {"dpi": 72}, {"pages": [1]})]
    assert read_pages(path.rename(tmp_path / "b.pdf")).digest() == digests[0]
    for name, image in [("1.png", noise()), ("1.png", noise().rotate(90)), ("2.png", noise().rotate(180))]:
        save(image, tmp_path / name)
        digests += [read_pages(tmp_path).digest(), Pages.of([image]).digest()]
    assert len(set(digests)) == len(digests)
    (tmp_path / "result.md").touch()
    assert read_pages(tmp_path).digest() == digests[-2]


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
        ("RGBA", (0, 0, 0, 0), "WEBP", {"lossless": True}, WHITE),
        ("RGB", (9, 90, 200), "webp", {"lossless": True}, (9, 90, 200)),
        ("RGB", BLACK, "png", {"transparency": BLACK}, WHITE),
        ("P", (9, 90, 200), "PNG", {}, (9, 90, 200)),
        ("L", 128, "JPEG", {"progressive": True}, (128, 128, 128)),
        ("CMYK", (0, 255, 255, 0), "TIF", {}, (255, 0, 0)),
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


@pytest.mark.parametrize(("kept", "cause"), [(5000, "truncated"), (10, "damaged"), (0, "empty")])
def test_a_damaged_image_in_a_folder_fails_alone(tmp_path, kept, cause):
    damaged = save(noise(), tmp_path / "1.png")
    damaged.write_bytes(damaged.read_bytes()[:kept])
    save(noise(), tmp_path / "2.png")
    pages = read_pages(tmp_path)
    with pytest.raises(InputError, match=rf"1\.png: .*{cause}"):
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


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_tiff_frames_of_any_kind_in_any_order(tmp_path, compression):
    frames = [noise(), noise().convert("P"), noise().convert("1"), noise().crop((0, 0, 9, 20))]
    frames += [noise().rotate(90).convert("P", palette=Image.Palette.ADAPTIVE), noise().convert("L")]
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "a.tif", new=True) as file:
        for index, frame in enumerate(frames):
            stored = frame.rotate(90, expand=True) if index == 3 else frame
            stored.save(file, "TIFF", compression=compression, tiffinfo={0x0112: 6 if index == 3 else 1})
            file.newFrame()
    pages = read_pages(tmp_path / "a.tif")
    for index in [*range(6), 3, 3, 1, 4, 1, 0, 5, 2]:
        assert np.array_equal(pages[index], frames[index].convert("RGB")), index


def test_a_long_tiff_is_not_searched_again_for_each_frame(tmp_path, monkeypatch):
    first, *others = (Image.new("L", (2, 2), grey) for grey in range(100))
    pages = read_pages(save(first, tmp_path / "a.tif", save_all=True, append_images=others))
    read, load = [], TiffImagePlugin.ImageFileDirectory_v2.load
    monkeypatch.setattr(TiffImagePlugin.ImageFileDirectory_v2, "load", lambda *x: (read.append(1), load(*x)))
    assert [page.getpixel((0, 0))[0] for page in pages] == list(range(100))
    assert len(read) < 5 * len(pages)


def test_too_many_pages_are_refused(tmp_path, monkeypatch):
    for module, name in [(pdf, "MAX_PAGES"), (images, "MAX_PAGES"), (images, "MAX_FRAMES")]:
        monkeypatch.setattr(module, name, 2)
    for count in (2, 3):
        (folder := tmp_path / str(count)).mkdir()
        for number in range(count):
            save(noise(), folder / f"{number}.png")
        for name in ("a.pdf", "a.tif"):
            save(noise(), tmp_path / name, save_all=True, append_images=[noise()] * (count - 1))
        for path in (folder, tmp_path / "a.pdf", tmp_path / "a.tif"):
            if count == 2:
                assert len(read_pages(path)) == 2
            else:
                with pytest.raises(InputError, match="limit of 2 pages; split it"):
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
        ("poster.pdf", None, "page 2.*80,000,000 pixels a page; lower --dpi to 44 or less"),
        ("large.png", None, "80,000,000 pixels a page; scale it down"),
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
