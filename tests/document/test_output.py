import re
from pathlib import Path
from urllib.parse import unquote

import pytest
from PIL import Image, ImageColor

from ucr import InputError
from ucr.document import Block, Document, Page, Pages
from ucr.document.drawing import colour_of
from ucr.document.results import output_stems, write_document

FIGURE = Block("image", box=(0, 0, 500, 500))


def pages(*colours):
    return Pages.of([Image.new("RGB", (400, 200), colour) for colour in colours])


def test_stems_differ_in_more_than_case_and_unicode_form():
    assert output_stems([Path("\xe9.pdf"), Path("E\u0301.png")]) == ["\xe9", "E\u0301-2"]
    assert output_stems([Path("x.pdf")] * 20_000)[-1] == "x-20000"


@pytest.mark.parametrize("style", ["clean", "official"])
@pytest.mark.parametrize("dialect", ["unlimited-1", "unlimited-2", "doctags"])
def test_every_link_has_its_crop_and_documents_keep_their_own(tmp_path, dialect, style):
    document = Document((Page(1, (FIGURE,)), Page(2, (FIGURE,))), dialect=dialect)
    inputs = {"книга (1)": (10, 90), "本": (170, 250)}
    for stem, greys in inputs.items():
        write_document(document, pages(*((x, x, x) for x in greys)), tmp_path, stem, style, crops=True)
    for stem, greys in inputs.items():
        links = re.findall(r"!\[\]\((.*)\)", (tmp_path / f"{stem}.md").read_text())
        for link, grey in zip(links, greys, strict=True):
            with Image.open(tmp_path / unquote(link)) as crop:
                assert (crop.size, crop.getpixel((0, 0))[0]) == ((200, 100), grey)


def test_the_official_style_is_by_default_the_converters_and_has_no_crops(tmp_path):
    path = write_document(Document((Page(1, (FIGURE,)),)), pages("red"), tmp_path, "a", "official")
    assert path.read_text() == "![](page1_0_0_500_500.jpg)"
    assert sorted(x.name for x in tmp_path.iterdir()) == [".a.ucr", "a.json", "a.md"]


def test_old_crops_go_and_the_users_files_stay(tmp_path):
    write_document(Document((Page(1, (FIGURE,)),)), pages("red"), tmp_path, "a", "clean")
    (tmp_path / "a_figures/mine.jpg").touch()
    write_document(Document((Page(1),)), pages("red"), tmp_path, "a", "clean")
    assert [x.name for x in (tmp_path / "a_figures").iterdir()] == ["mine.jpg"]


def test_boxes_are_drawn_on_the_pages_that_could_be_read(tmp_path):
    title = Block("title", "A", (900, 900, 500, 500))
    document = Document((Page(1, (Block("text", "no box"), title)), Page(2, status="unreadable")))
    write_document(document, images := pages("white", "white"), tmp_path, "a", "clean", boxes=True)
    [path] = (tmp_path / "a_pages").iterdir()
    with Image.open(path) as drawn:
        assert path.name == "page0001.jpg" and drawn.getpixel((50, 50)) == (255, 255, 255)
        for edge in [(300, 100), (300, 180), (200, 150), (360, 150)]:
            assert drawn.convert("L").getpixel(edge) < 130
        assert drawn.getpixel((198, 104)) == pytest.approx(ImageColor.getrgb(colour_of(title)), abs=70)
    assert images[0].getextrema() == ((255, 255),) * 3


def parsed(text="read", job="job", source="caf\udce9.pdf", digest="1"):
    return Document((Page(1, (Block("text", text), FIGURE)),), job=job, source=source, source_sha256=digest)


def test_saved_corrections_keep_their_pictures_and_outlive_a_new_parse(tmp_path):
    write_document(parsed(), pages("red"), tmp_path, "a", "clean", boxes=True)
    assert "a_figures/" in parsed("corrected").save(tmp_path / "a.md").read_text()
    assert len(list(tmp_path.glob("a_*/*.jpg"))) == 2
    write_document(parsed(), pages("red"), tmp_path, "a", "clean")
    assert "corrected" in (tmp_path / "replaced-1/a.md").read_text()


def test_a_result_whose_source_is_unknown_is_never_lost(tmp_path):
    write_document(parsed("first"), pages("red"), tmp_path, "a", "clean")
    (tmp_path / "a.json").unlink()
    write_document(parsed("second", "other", None, "2"), pages("red"), tmp_path, "a", "clean")
    assert "first" in (tmp_path / "replaced-1/a.md").read_text()
    with pytest.raises(InputError, match="result of another document"):
        parsed("third", None, None, "3").save(tmp_path / "a.md")
