"""Which records are one document, and which page each is."""

import json

import pytest
from PIL import Image, TiffImagePlugin

import ucr
from data_synth.importing.documents import find_documents
from data_synth.importing.task import Importer, Settings, run
from data_synth.inputs import find_files
from data_synth.rows import Dropped, row_image


def sheet(shade):
    return Image.new("RGB", (40, 20), (shade, shade, shade))


def scans(folder, names, first_shade=0):
    folder.mkdir(exist_ok=True)
    for shade, name in enumerate(names, first_shade):
        sheet(shade).save(folder / name)


def book(path, pages):
    first, *others = (sheet(40 * number % 256) for number in range(1, pages + 1))
    first.save(path, save_all=True, append_images=others)


def write(path, *records):
    lines = (x if isinstance(x, str) else json.dumps({"markdown": "Text."} | x) for x in records)
    path.write_text("\n".join(lines))


def imported(folder, **more):
    documents = find_documents(file for file in find_files(folder, folder / "out") if ".json" in file.name)
    items = [item for document in documents for item in Importer(**more)(document)]
    return [x for x in items if isinstance(x, dict)], [x for x in items if isinstance(x, Dropped)]


def numbers_by_document(rows):
    documents = {}
    for row in rows:
        documents.setdefault(row["document"], []).append(row["number"])
    return list(documents.values())


def pages_shown(rows):
    return [round(row_image(row).getpixel((5, 5))[0] / 40) for row in rows]


@pytest.mark.parametrize("numbered", [True, False])
def test_two_documents_may_have_one_name(tmp_path, numbered):
    for year in (2023, 2024):
        scans(tmp_path / str(year), ["1.png", "2.png"], year % 100 * 2)
        records = [
            {"image": f"{n}.png", "document": "report"} | ({"page": n} if numbered else {}) for n in (1, 2)
        ]
        write(tmp_path / f"{year}/labels.jsonl", *records)
    assert run(Settings(inputs=tmp_path, out=tmp_path / "out", workers=0, eval_share=0.5)) == 0
    pages = list(ucr.read_dataset(tmp_path / "out"))
    assert [page.number for page in pages] == [1, 2, 1, 2]
    assert len({page.document for page in pages}) == 2 and len({page.split for page in pages}) == 1


def test_also_within_one_file(tmp_path):
    for year in ("a", "b"):
        scans(tmp_path / year, ["1.png", "2.png"])
    write(
        tmp_path / "l.jsonl",
        *({"image": f"{x}/{n}.png", "document": "r", "page": n} for n in (1, 2) for x in "ab"),
    )
    rows, dropped = imported(tmp_path)
    assert [row["source"] for row in rows] == ["a/1.png", "a/2.png", "b/1.png", "b/2.png"] and not dropped
    assert numbers_by_document(rows) == [[1, 2], [1, 2]]


def test_a_document_may_be_in_several_files_and_a_true_repeat_is_dropped(tmp_path):
    scans(tmp_path, ["a.png", "b.png"])
    write(tmp_path / "1.jsonl", {"image": "a.png", "document": "r"})
    write(
        tmp_path / "2.jsonl",
        {"image": "b.png", "document": "r"},
        {"image": "b.png", "document": "r", "page": 2},
    )
    rows, (repeat,) = imported(tmp_path)
    assert numbers_by_document(rows) == [[1, 2]] and repeat.source.endswith("2.jsonl: line 2")


def test_the_labels_of_two_tools_are_both_kept(tmp_path):
    book(tmp_path / "a.pdf", 2)
    write(tmp_path / "l.jsonl", *({"image": "a.pdf", "labeller": tool} for tool in "xyxy"))
    rows, dropped = imported(tmp_path, labeller="one credit")
    assert numbers_by_document(rows) == [[1, 2], [1, 2]] and not dropped


def test_numbered_scans_are_one_document_with_their_gaps(tmp_path):
    names = ["p10.png", "p8.png", "p9.png", "p13.png", "receipt.png"]
    scans(tmp_path, names)
    write(tmp_path / "l.jsonl", *({"image": name} for name in names))
    rows, _ = imported(tmp_path)
    assert [row["source"] for row in rows] == ["p8.png", "p9.png", "p10.png", "p13.png", "receipt.png"]
    assert numbers_by_document(rows) == [[1, 2, 3, 6], [1]]


@pytest.mark.parametrize("name", ["a.pdf", "a.tiff"])
@pytest.mark.parametrize("document", [{}, {"document": "d"}])
def test_a_record_without_a_page_is_the_one_after_the_last(tmp_path, name, document):
    book(tmp_path / name, 5)
    record = {"image": name} | document
    write(tmp_path / "l.jsonl", record, record | {"markdown": None}, record, record | {"page": 5}, record)
    rows, (invalid, past_the_end) = imported(tmp_path)
    assert pages_shown(rows) == [row["number"] for row in rows] == [1, 3, 5]
    assert rows[1]["source"] == f"{name}#page=3"
    assert "line 2: markdown" in invalid.detail and "there is no page 6" in past_the_end.detail


def test_pages_are_not_counted_past_a_line_that_cannot_be_read(tmp_path):
    book(tmp_path / "a.pdf", 5)
    record = {"image": "a.pdf"}
    write(tmp_path / "l.jsonl", record, '{"image": "a.', record, record | {"page": 4}, record)
    rows, (_, uncounted) = imported(tmp_path)
    assert (
        pages_shown(rows) == [1, 4, 5]
        and "line 3: page is missing, and cannot be counted" in uncounted.detail
    )


@pytest.mark.parametrize("numbered", [True, False])
def test_a_document_may_have_a_pdf_for_each_page(tmp_path, numbered):
    for number in (1, 2):
        sheet(40 * number).save(tmp_path / f"{number}.pdf")
    write(
        tmp_path / "l.jsonl",
        *({"image": f"{n}.pdf", "document": "d", "page": n if numbered else None} for n in (1, 2)),
    )
    rows, _ = imported(tmp_path)
    assert numbers_by_document(rows) == [pages_shown(rows)] == [[1, 2]]


def test_the_frames_of_a_tiff_are_not_searched_again_for_each_page(tmp_path, monkeypatch):
    book(tmp_path / "a.tiff", 40)
    write(tmp_path / "l.jsonl", *({"image": "a.tiff", "page": page} for page in range(40, 0, -1)))
    directory, loads = TiffImagePlugin.ImageFileDirectory_v2, []
    load = directory.load
    monkeypatch.setattr(directory, "load", lambda self, file: loads.append(1) or load(self, file))
    rows, _ = imported(tmp_path)
    assert len(rows) == 40 and len(loads) < 10 * 40
