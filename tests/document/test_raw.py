import pytest

from ucr import InputError
from ucr.document import Block, Document, Page
from ucr.document.raw import read_raw
from ucr.document.results import has_superseded_markdown, write_document
from ucr.store.files import write_json, write_text

BLOCKS = (
    Block("text", "One", (2, 4, 6, 8)),
    Block("image", "", (2, 4, 6, 8)),
    Block("text", "Two", (2, 4, 6, 8)),
)


@pytest.mark.parametrize("dialect", ["unlimited-1", "unlimited-2", "hpd", "doctags"])
def test_a_raw_file_shows_its_dialect_however_it_was_saved(tmp_path, dialect):
    raw = Document((Page(1, BLOCKS),)).to_raw(dialect)
    (tmp_path / "a.txt").write_text(raw, encoding="utf-8-sig", newline="\r\n")
    document = read_raw(tmp_path / "a.txt")
    assert (document.dialect, document.pages[0].blocks) == (dialect, BLOCKS)


def test_a_file_that_is_no_raw_text_is_refused(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"%PDF-\xe2\xe3")
    for name, cause in (("a.txt", "not UTF-8"), ("b.txt", "No such file")):
        with pytest.raises(InputError, match=cause):
            read_raw(tmp_path / name)


@pytest.mark.parametrize("edit", ["", " (corrected)"])
def test_stored_official_markdown_of_v1_is_replaced_unless_it_was_edited(tmp_path, edit):
    document = Document((Page(1, BLOCKS),), dialect="unlimited-1", job="same")
    stored = "One\n![](images/0.jpg)\n\nTwo" + edit  # as the release wrote it, with no record
    write_json(tmp_path / "a.json", document.to_dict())
    write_text(tmp_path / "a.md", stored)
    assert has_superseded_markdown(document, tmp_path, "a") == (not edit)
    assert write_document(document, None, tmp_path, "a", "official").read_text() == (
        stored if edit else "One\n\nTwo"
    )
    assert not has_superseded_markdown(document, tmp_path, "a")
