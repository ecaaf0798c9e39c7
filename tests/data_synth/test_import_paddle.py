"""Results that paddlex's own classes wrote. No model runs: the blocks and lines are given."""

from html import escape
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from data_synth.importing.documents import find_documents
from data_synth.importing.task import Importer
from data_synth.inputs import find_files
from data_synth.rows import Dropped, row_blocks

pytestmark = pytest.mark.slow
SIZE = {"width": 400, "height": 400}


@pytest.fixture(scope="module")
def paddlex():
    pytest.importorskip("paddleocr")
    from data_synth.label.pipelines import starting

    with starting("the test"):
        from paddlex.inference.pipelines.layout_parsing import layout_objects, result_v2
        from paddlex.inference.pipelines.paddleocr_vl import pipeline, result
    return SimpleNamespace(
        Block=layout_objects.LayoutBlock,
        Result=result_v2.LayoutParsingResultV2,
        VLBlock=result.PaddleOCRVLBlock,
        VLResult=result.PaddleOCRVLResult,
        restructure=lambda pages, **how: list(
            pipeline._PaddleOCRVLPipeline.restructure_pages(None, pages, **how)
        ),
    )


def imported(folder, results):
    """Of a PDF of three pages, through the files that `save_to_json` writes."""
    first, *others = [Image.new("RGB", (400, 400), "white")] * 3
    first.save(folder / "a.pdf", save_all=True, append_images=others, resolution=144)
    for number, result in enumerate(results):
        result.save_to_json(folder / f"results/{number}.json")
    documents = find_documents(find_files(folder / "results", folder / "out"), folder)
    items = [item for document in documents for item in Importer(folder)(document)]
    return [row_blocks(x) for x in items if isinstance(x, dict)], [x for x in items if isinstance(x, Dropped)]


def structure_result(paddlex, regions, formatted):
    """Each region is a label and its lines. A line is its text, or a text, a formula and a text."""
    blocks, read, top = [], {"rec_texts": [], "rec_boxes": []}, 0
    for label, lines in regions:
        spans = {"boxes": [], "rec_texts": [], "rec_labels": []}
        block = paddlex.Block(label, [10, top, 310, top + 14 * len(lines)])
        for line in lines:
            parts = [line] if isinstance(line, str) else line
            for index, part in enumerate(parts):
                left, right = (10 + 300 * edge // len(parts) for edge in (index, index + 1))
                spans["boxes"].append(np.array([left + 1, top, right - 1, top + 12]))
                spans["rec_texts"].append(part)
                spans["rec_labels"].append("formula" if index == 1 else "text")
            # The page's OCR has read across the formula.
            read["rec_texts"].append(line if isinstance(line, str) else f"{line[0]} x2 {line[2]}")
            read["rec_boxes"].append([10, top, 310, top + 12])
            top += 14
        block.update_text_content(None, spans, None)
        blocks.append(block)
    switches = dict.fromkeys(["use_doc_preprocessor", "use_table_recognition", "use_seal_recognition"], False)
    page = {"input_path": "a.pdf", "page_index": 0, "page_count": 3, "parsing_res_list": blocks} | SIZE
    page["model_settings"] = switches | {"use_formula_recognition": False, "format_block_content": formatted}
    page["doc_preprocessor_res"] = {"output_img": np.zeros((400, 400, 3))}
    page["layout_det_res"] = SimpleNamespace(json={"res": {}})
    page["overall_ocr_res"] = SimpleNamespace(json={"res": read})
    return paddlex.Result(page)


@pytest.mark.parametrize("formatted", [False, True])
def test_structures_lines_are_joined_again(paddlex, tmp_path, formatted):
    prose = [
        "It rose in that year,",
        "and fell in 1998",
        "when a state-of-the-",
        "art esti-",
        "mate of 2*3*4 came.",
    ]
    regions = [
        ("paragraph_title", ["3D views of", "__init__ etc."]),
        ("text", prose),
        ("text", [("Then", "x^{2}", "grows, as it did,"), "at once"]),
        ("text", ["中文的段落，", "没有空格"]),
        ("figure_title", ["Table 1: if a<b and c>d,", "1. holds"]),
    ]
    result = structure_result(paddlex, regions, formatted)
    assert "year,and fell in 1998when a state-of-theart" in result["parsing_res_list"][1].content
    (blocks,), _ = imported(tmp_path, [result])
    assert [block.text for block in blocks] == [
        "3D views of __init__ etc.",
        "It rose in that year, and fell in 1998 when a state-of-the-art estimate of 2*3*4 came.",
        "Then $x^{2}$ grows, as it did, at once",
        "中文的段落，没有空格",
        "Table 1: if a<b and c>d, 1. holds",
    ]


def vl_result(paddlex, regions, index=0, formatted=False):
    blocks = [
        paddlex.VLBlock(label, [10, 40 * n, 390, 40 * n + 30], text)
        for n, (label, text) in enumerate(regions)
    ]
    switches = {
        "use_doc_preprocessor": False,
        "use_layout_detection": True,
        "format_block_content": formatted,
    }
    page = {"input_path": "a.pdf", "page_index": index, "page_count": 3, "parsing_res_list": blocks}
    return paddlex.VLResult(
        page | SIZE | {"model_settings": switches, "layout_det_res": {}, "imgs_in_doc": []}
    )


def table(*cells):
    return "<table>" + "".join(f"<tr><td>{cell}</td></tr>" for cell in cells) + "</table>"


@pytest.mark.parametrize("formatted", [False, True])
def test_vl_blocks_hold_what_the_page_shows(paddlex, tmp_path, formatted):
    texts = [
        ("text", "2*3*4 cm\n7. **x** if a<b and c>d"),
        ("figure_title", "# of <b> tags"),
        ("header", "- 3 -"),
    ]
    cells = table(escape("it's <5"), '<img src="imgs/img_in_image_box_1_2_3_4.jpg" alt="Image"" />')
    regions = [*texts, ("table", cells), ("inline_formula", " $$ x^2 $$ "), ("display_formula", " $$ y $$ ")]
    (blocks,), _ = imported(tmp_path, [vl_result(paddlex, regions, formatted=formatted)])
    assert [block.text for block in blocks[:3]] == [text for _, text in texts]
    assert [(block.label, block.text) for block in blocks[3:]] == [
        ("table", table("it's &lt;5", "")),
        ("text", "$x^2$"),
        ("equation", "$$ y $$"),
    ]


def restructured(paddlex, **how):
    pages = [[("table", table("a", "b"))], [("table", table("c"))], [("text", "The end.")]]
    results = [vl_result(paddlex, regions, index) for index, regions in enumerate(pages)]
    return paddlex.restructure(results, relevel_titles=False, **how)


def test_pages_whose_table_rows_were_moved_are_refused(paddlex, tmp_path):
    pages, dropped = imported(tmp_path, restructured(paddlex))
    assert [blocks[0].text for blocks in pages] == ["The end."]
    assert sorted(x.source for x in dropped) == ["results/0.json", "results/1.json"]
    assert all(x.failed and "merge_tables=False" in x.detail for x in dropped)


def test_restructuring_without_merging_changes_nothing(paddlex, tmp_path):
    pages, dropped = imported(tmp_path, restructured(paddlex, merge_tables=False))
    assert [blocks[0].text for blocks in pages] == [table("a", "b"), table("c"), "The end."] and not dropped


def test_concatenated_pages_are_refused(paddlex, tmp_path):
    pages, (dropped,) = imported(tmp_path, restructured(paddlex, concatenate_pages=True))
    assert not pages and "holds the blocks of 3 pages" in dropped.detail
