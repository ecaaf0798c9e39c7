import copy
import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from data_synth.dataset import read_manifest, stream_rows
from data_synth.importing.documents import find_documents
from data_synth.importing.task import Importer, Settings, run
from data_synth.inputs import File
from data_synth.rows import Dropped, read_dropped, row_blocks
from support import ROOT
from ucr.document import Block

TABLE = '<table><tr><td colspan="2">a</td></tr><tr><td>1</td><td>2</td></tr></table>'
PAGES = [
    {
        "image": "1.png",
        "document": "book",
        "markdown": "# Größe\n\nThis paragraph goes on for long, and then",
    },
    {"image": "2.png", "document": "book", "markdown": "ends here.\n\n$$x^2$$"},
]
LINES = {
    "input_path": "C:\\scans\\1.png",
    "page_index": None,
    "rec_texts": ["mate of it.", "An esti-"],
    "rec_scores": [0.99, 0.98],
    "rec_polys": [[[20, 52], [70, 52], [70, 62], [20, 62]], [[20, 40], [80, 40], [80, 50], [20, 50]]],
}


def region(label, content, top):
    return {"block_label": label, "block_content": content, "block_bbox": [40, top, 360, top + 20]}


STRUCTURE = {
    "input_path": "/elsewhere/1.png",
    "width": 400,
    "height": 200,
    "overall_ocr_res": {},
    "parsing_res_list": [
        region("paragraph_title", "2.1 Data", 20),
        region("table", f"<html><body>{TABLE.replace('<tr>', '<tbody><tr>', 1)}</body></html>", 100),
        region("formula", "a+b", 60),
        region("chart", "1 2 3", 140),
        region("number", "4", 180),
    ],
}
VL = {
    "input_path": "1.png",
    "width": 400,
    "height": 200,
    "model_settings": {"format_block_content": True},
    "parsing_res_list": [
        region("paragraph_title", "### 2.1 Data", 20),
        region("table", f'\n<div style="text-align: center;">{TABLE}</div>', 100),
        region("display_formula", " $$ a+b $$ ", 60),
        region("chart", '<div><img src="imgs/a.jpg" /></div>', 140),
        region("number", "4", 180),
    ],
}


def truth(category, anno_id, page, order, **content):
    poly = [20, 10 * anno_id, 180, 10 * anno_id, 180, 10 * anno_id + 8, 20, 10 * anno_id + 8]
    return {
        "category_type": category,
        "anno_id": anno_id,
        "page_id": page,
        "order": order,
        "poly": poly,
    } | content


def relations(kind, *pairs):
    return [{"source_anno_id": a, "target_anno_id": b, "relation_type": kind} for a, b in pairs]


DOCUMENT = {
    "page_info": {
        "image_path": "d.pdf",
        "images_list": ["1.png", "2.png"],
        "width": [200] * 2,
        "height": [100] * 2,
    },
    "layout_dets": [
        truth("page_number", 9, 1, None, text="1"),
        truth("title", 2, 1, 2, text="Part"),
        truth("title", 1, 1, 1, text="Book"),
        truth("header", 0, 1, None, text="Head"),
        truth("text_block", 3, 1, 3, text="a"),
        truth("text_block", 4, 1, 4, text="b"),
        truth("table", 5, 1, 5, html=TABLE),
        truth("table", 6, 2, 6, text=TABLE),
        truth("text_block", 7, 2, 7, text="c"),
        truth("abandon", 8, 2, None),
    ],
    "extra": {
        "relation": relations("parent_son", ("root", 1), (1, 2), (2, 3))
        + relations("truncated", (4, 7), (3, 4), (5, 6))
    },
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("import")
    for number in (1, 2):
        Image.new("RGB", (200, 100), (255, 255, 255 - number)).save(path / f"{number}.png")
    return path


def read(folder, content, name="a.json"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return [item for unit in find_documents([File(folder / name, name, True)]) for item in Importer()(unit)]


def jsonl(records, newline="\n"):
    return "".join(json.dumps(record, ensure_ascii=False) + newline for record in records)


def command(inputs, out, **more):
    joining = {"seed": 0, "single_share": 0.9, "min_pages": 2, "max_pages": 50, "workers": 0}
    return run(Settings(inputs=inputs, out=out, **joining | more))


@pytest.mark.parametrize("wrap", [lambda result: result, lambda result: {"res": result}])
def test_paddleocr_schemas(folder, wrap):
    lines, structure, vl = read(folder, [wrap(result) for result in (LINES, STRUCTURE, VL)])
    assert row_blocks(lines) == (Block("text", "An estimate of it.", (100, 400, 400, 620)),)
    assert (
        row_blocks(structure)
        == row_blocks(vl)
        == (
            Block("title", "2.1 Data", (100, 100, 900, 200), level=3),
            Block("table", TABLE, (100, 500, 900, 600)),
            Block("equation", "$$ a+b $$", (100, 300, 900, 400)),
            Block("chart", "", (100, 700, 900, 800)),
            Block("page_number", "4", (100, 900, 900, 1000)),
        )
    )
    assert [row["labeller"].split()[0] for row in (lines, structure, vl)] == [
        "PP-OCR",
        "PP-StructureV3",
        "PaddleOCR-VL",
    ]


def test_merged_blocks_are_tagged(folder):
    regions = [region("text", text, top) | {"group_id": 0} for text, top in (("Both.", 20), ("", 60))]
    (row,) = read(folder, VL | {"parsing_res_list": regions})
    assert [block.text for block in row_blocks(row)] == ["Both."] and row["tags"] == ["merged blocks"]


def test_a_result_names_its_page_of_a_pdf(folder):
    pages = [Image.new("RGB", (200, height), "white") for height in (300, 100)]
    pages[0].save(folder / "a.pdf", save_all=True, append_images=pages[1:], resolution=144)
    (row,) = read(folder, LINES | {"input_path": "a.pdf", "page_index": 1})
    assert (row["source"], row["number"], row["height"]) == ("a.pdf#page=2", 2, 100)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "tagged"), [(None, [True, False]), (True, [True, True]), (False, [False, False])]
)
def test_paddleocrs_labels_are_compared_with_a_text_layer(tmp_path, check, tagged):
    shutil.copy(ROOT / "tests/data/cases/top_heading.pdf", tmp_path / "a.pdf")
    result = {"input_path": "a.pdf", "parsing_res_list": [region("text", "Other words.", 200)]}
    (path := tmp_path / "a.jsonl").write_text(jsonl([result, {"image": "a.pdf", "markdown": "Other words."}]))
    rows = [row for unit in find_documents([File(path, "a", True)]) for row in Importer(check=check)(unit)]
    assert ["disagrees" in row["tags"] for row in rows] == tagged


def test_ground_truth_gives_order_levels_and_links(folder):
    first, second = map(row_blocks, rows := read(folder, [DOCUMENT]))
    assert [(b.text, b.level, b.continues, b.appends, b.merges) for b in first + second] == [
        ("Head", None, False, False, False),
        ("Book", 1, False, False, False),
        ("Part", 2, False, False, False),
        ("a", None, False, False, False),
        ("b", None, True, False, True),
        (TABLE, None, True, False, False),
        ("1", None, False, False, False),
        (TABLE, None, False, True, False),
        ("c", None, False, True, False),
    ]
    assert read(folder, [changed(DOCUMENT, ["layout_dets", 4, "anno_id"], 3.0)]) == rows
    assert first[1].box == (100, 100, 900, 180)
    assert [(row["document"], row["number"]) for row in rows] == [("d.pdf", 1), ("d.pdf", 2)]


@pytest.mark.parametrize(
    "content",
    [
        jsonl(PAGES).encode("utf-8-sig"),
        jsonl(PAGES).encode("utf-16"),
        jsonl(PAGES, "\r\n").encode(),
        jsonl(PAGES, "\r").encode(),
        ("\n \n" + jsonl(PAGES, " \n\n")).encode(),
        jsonl(PAGES).strip().encode(),
        jsonl(PAGES).replace("\\n", "\\r\\n").encode(),
        b"".join(jsonl([page]).encode("utf-8-sig") for page in PAGES),
        json.dumps(PAGES, indent=2).encode(),
        jsonl(PAGES).replace("# ", "#\xa0").encode(),
    ],
)
@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_files_saved_in_other_ways_read_as_the_clean_one(folder, content, name):
    clean = read(folder, jsonl(PAGES).encode(), name)
    assert row_blocks(clean[0])[0] == Block("title", "Größe", level=1)
    assert read(folder, content, name) == clean


def changed(record, path, value):
    record = inner = copy.deepcopy(record)
    for key in path[:-1]:
        inner = inner[key]
    if value is ...:
        del inner[path[-1]]
    else:
        inner[path[-1]] = value
    return record


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"image": "1.png"}, "markdown is missing"),
        ({"image": "9.png", "markdown": ""}, "image: no file '9.png'"),
        (PAGES[0] | {"page": 0}, "page should be greater than or equal to 1, but is 0"),
        (PAGES[0] | {"markdown": ["a"]}, "markdown should be a valid string"),
        (PAGES[0] | {"markdown": "\udcf6"}, "markdown is not UTF-8"),
        (PAGES[0] | {"Page": 3}, "'Page' is no field; name it 'page'"),
        (7, "of no known format"),
        (changed(LINES, ["rec_scores"], [1]), "rec_scores has 1 entries and rec_texts 2"),
        (changed(LINES, ["rec_polys", 1, 2, 0], "x"), "rec_polys[1][2][0] should be a valid number"),
        (changed(LINES, ["rec_polys", 1, 2, 0], 900), "rec_polys reach outside the image"),
        (changed(LINES, ["input_path"], None), "input_path is missing"),
        (
            changed(VL, ["parsing_res_list", 2, "block_bbox"], ...),
            "parsing_res_list[2].block_bbox is missing",
        ),
        (
            changed(VL, ["parsing_res_list", 0, "block_label"], "a>b"),
            "parsing_res_list[0].block_label should",
        ),
        (changed(VL, ["width"], 100), "width and height are 100 x 200"),
        (changed(DOCUMENT, ["layout_dets", 4, "text"], ...), "layout_dets[4].text is missing"),
        (changed(DOCUMENT, ["layout_dets", 4, "page_id"], 3), "layout_dets[4].page_id should be from 1 to 2"),
        (changed(DOCUMENT, ["layout_dets", 4, "anno_id"], 99), "extra.relation[4].source_anno_id: no block"),
        (changed(DOCUMENT, ["page_info", "width"], "wide"), "page_info.width should be"),
    ],
)
def test_a_bad_record_is_named_with_its_field(folder, record, message):
    items = read(folder, [PAGES[0], record, PAGES[1]])
    bad, before, after = sorted(items, key=lambda item: not isinstance(item, Dropped))
    assert bad.failed and bad.detail.startswith(f"a.json: record 2: {message}")
    assert (before["source"], after["source"]) == ("1.png", "2.png")


def paths(value):
    keys = value.keys() if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    return [[key, *rest] for key in keys for rest in [[], *paths(value[key])]]


FIELDS = [(record, path) for record in (PAGES[0], LINES, STRUCTURE, VL, DOCUMENT) for path in paths(record)]
ODD = [..., None, "", "\0", "x" * 300, -1, 0, 1e-300, 10**30, float("nan"), True, [], [[]], {}, {"a": 1}]


@pytest.mark.slow
@settings(max_examples=200)
@given(st.sampled_from(FIELDS), st.sampled_from(ODD))
def test_any_field_may_be_wrong(folder, field, value):
    items = read(folder, changed(*field, value))
    assert items and all(item.detail.startswith("a.json") for item in items if isinstance(item, Dropped))


def test_pages_are_linked_but_not_across_a_bad_line(folder, tmp_path):
    (path := tmp_path / "pages.jsonl").write_text(jsonl(PAGES), encoding="utf-8")
    assert command(path, tmp_path / "out", images=folder, labeller="our typists") == 0
    first, second = map(row_blocks, stream_rows(tmp_path / "out"))
    assert first[-1].continues and second[0].appends and second[1] == Block("equation", "$$ x^2 $$")
    assert read_manifest(tmp_path / "out")["labellers"] == {"our typists": 2}

    path.write_text(jsonl(PAGES[:1]) + '{"image": \n' + jsonl(PAGES[1:]), encoding="utf-8")
    assert command(tmp_path, tmp_path / "out", images=folder) == 1
    first, second = map(row_blocks, stream_rows(tmp_path / "out"))
    assert not first[-1].continues and not second[0].appends
    (bad,) = read_dropped(tmp_path / "out/dropped.jsonl")
    assert "pages.jsonl: line 2: not valid JSON" in bad.detail


@pytest.mark.slow
def test_omnidocbench_at_any_worker_count(shared_data, tmp_path):
    path, images = shared_data / "omnidocbench/OmniDocBench_demo.json", shared_data / "omnidocbench/images"
    for workers in (0, 2):
        assert command(path, tmp_path / str(workers), workers=workers) == 0
    assert read_manifest(tmp_path / "0") == read_manifest(tmp_path / "2")
    assert len(list(stream_rows(tmp_path / "0"))) == len(list(images.iterdir()))
    for record, row in zip(json.loads(path.read_bytes()), stream_rows(tmp_path / "0"), strict=True):
        regions = [region for region in record["layout_dets"] if region["category_type"] != "abandon"]
        blocks = row_blocks(row)
        assert len(blocks) == len(regions) and "OpenDataLab" in row["labeller"]
        last = max(regions, key=lambda region: region["order"] or 0)
        corner = last["poly"][4] / row["width"] * 1000, last["poly"][5] / row["height"] * 1000
        assert any(block.box[2:] == pytest.approx(corner, abs=2) for block in blocks)


@pytest.mark.slow
def test_mpdocbench_with_a_document_that_has_no_images(shared_data, tmp_path):
    path = shared_data / "mpdocbench/ground_truth.json"
    records = json.loads(path.read_bytes())[1:]
    for info in (record["page_info"] for record in records):
        for name, source in zip(info["images_list"], info["source_pages"], strict=True):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(shared_data / "omnidocbench/images" / source, tmp_path / name)
    assert command(path, tmp_path / "out", images=tmp_path / "images") == 1
    blocks = [block for row in stream_rows(tmp_path / "out") for block in row_blocks(row)]
    cuts = sum(r["relation_type"] == "truncated" for record in records for r in record["extra"]["relation"])
    assert sum(block.appends + block.merges for block in blocks) == cuts
    assert {1, 2} <= {block.level for block in blocks}
    assert read_manifest(tmp_path / "out")["dropped"] == {"invalid record": 4}
