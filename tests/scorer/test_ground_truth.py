import json
import re

import pytest

from eval.scorer import PROFILES, TrueBlock, Unit, find_prediction, load_ground_truth
from ucr.errors import InputError

PROFILE = PROFILES["mpdocbench"]
DELETE = object()


def record(name="report.pdf"):
    info = {"image_path": name, "images_list": ["1.jpg", "2.jpg"], "width": [10, 200], "height": [10, 400]}
    info["page_attribute"] = {"language": "english", "special_issue": ["fuzzy_scan"]}
    blocks = [
        {"category_type": "title", "text": "Café", "page_id": 1},
        {"category_type": "figure", "poly": [20, 40, 100, 40, 100, 400, 20, 400], "page_id": 2},
        {"category_type": "table", "html": "<table/>", "merged_html": "<table></table>", "page_id": 1},
        {"category_type": "table", "text": "<table />", "page_id": 2},
    ]
    return {
        "page_info": info,
        "layout_dets": [block | {"anno_id": n, "order": n} for n, block in enumerate(blocks, 1)],
        "extra": {"relation": [{"source_anno_id": 3, "target_anno_id": 4, "relation_type": "truncated"}]},
    }


def load(tmp_path, content, profile=PROFILE):
    path = tmp_path / "truth.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return load_ground_truth(path, profile)


def test_a_document(tmp_path):
    (unit,) = load(tmp_path, [record("scans\\report.pdf")])
    assert (unit.name, unit.images, unit.truncated) == ("report.pdf", ("1.jpg", "2.jpg"), ((3, 4),))
    assert unit.attributes == ("language: english", "fuzzy_scan")
    assert unit.blocks[1] == TrueBlock(2, "figure", order=2, page=2, box=(100, 100, 500, 1000))
    assert unit.blocks[3].content == "<table />"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(tmp_path, encoding):
    text = json.dumps([record()], indent=1, ensure_ascii=False).replace("\n", "\r\n")
    assert load(tmp_path, text.encode(encoding)) == load(tmp_path, [record()])


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["page_info"], DELETE, "page_info is missing"),
        (["page_info", "image_path"], 7, "page_info.image_path should be a valid string, but is 7"),
        (["page_info", "image_path"], "first.png", "page_info.image_path: an earlier record"),
        (["page_info", "images_list"], DELETE, "page_info.images_list is missing"),
        (["page_info", "width"], [10, 0], "page_info.width should be a list with a positive number"),
        (["page_info", "width"], "wide", "page_info.width should be a valid list"),
        (["layout_dets", 0], "text", "layout_dets[0] should be an object"),
        (["layout_dets", 0, "text"], DELETE, "layout_dets[0].text is missing"),
        (["layout_dets", 0, "order"], "first", "layout_dets[0].order should be a valid number"),
        (["layout_dets", 0, "anno_id"], [1], "layout_dets[0].anno_id should be a valid integer"),
        (["layout_dets", 1, "poly"], [1, 2, 3, 4], "layout_dets[1].poly should be the 8 coordinates"),
        (["layout_dets", 1, "page_id"], 0, "layout_dets[1].page_id should be from 1 to 2"),
        (
            ["layout_dets", 2, "merged_html"],
            DELETE,
            "merged_html is missing from the split table with anno_id 3",
        ),
        (["extra", "relation", 0, "target_anno_id"], 9, "extra.relation: no block has the anno_id 9"),
    ],
)
def test_errors_name_the_file_record_and_field(tmp_path, keys, value, message):
    broken = parent = record()
    for key in keys[:-1]:
        parent = parent[key]
    if value is DELETE:
        del parent[keys[-1]]
    else:
        parent[keys[-1]] = value
    with pytest.raises(InputError, match=re.escape(f"truth.json: record 2: {message}")):
        load(tmp_path, [record("first.pdf"), broken])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[{", "not valid JSON"),
        (b'["\xe9"]', "UTF-8"),
        ({}, "a JSON list"),
        ([], "a JSON list"),
        ([1], "an object"),
    ],
)
def test_other_files(tmp_path, content, message):
    with pytest.raises(InputError, match=f"truth.json: .*{message}"):
        load(tmp_path, content)


def test_numbers_in_quotes(tmp_path):
    assert load(tmp_path, json.loads(json.dumps([record()]), parse_int=str)) == load(tmp_path, [record()])


def test_documents_are_not_scored_as_pages(tmp_path):
    with pytest.raises(InputError, match="score it as mpdocbench"):
        load(tmp_path, [record()], PROFILES["v1.6"])


def test_prediction_names(tmp_path):
    unit = Unit("a.pdf_3.jpg", ())
    assert find_prediction(tmp_path, unit) is None
    for name in ("a.pdf_3.jpg.md", "a_3.md", "a_3.mmd", "a.pdf_3.md"):
        (tmp_path / name).touch()
        assert find_prediction(tmp_path, unit) == tmp_path / name
