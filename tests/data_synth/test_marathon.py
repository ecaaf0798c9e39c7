import json
import shutil
from dataclasses import replace

import pytest
from PIL import Image

from data_synth.marathon import TRAINING_DATA, Marathon, style_for
from data_synth.synthesis import seeded_document
from data_synth.typeset.volume import Printing
from eval.scorer import PROFILES, load_ground_truth, score_unit, summarise
from support import NANO
from ucr import InputError

SUITE = Marathon(seed=0, documents=2, min_pages=25, max_pages=30, style="nano")


@pytest.mark.slow
def test_documents_have_103_to_300_pages_and_the_first_are_short():
    lengths = [len(d.pages) for d in Marathon(seed=0, documents=30).ground_truth().values()]
    assert min(lengths) >= 103 and 250 < max(lengths) <= 300 and max(lengths[:3]) <= 133


@pytest.mark.parametrize(
    "suite",
    [SUITE, pytest.param(replace(SUITE, style="a4", min_pages=8, max_pages=8), marks=pytest.mark.slow)],
)
def test_the_truth_as_markdown_is_perfect_under_the_official_rules(suite, tmp_path):
    path, profile, truth = suite.write(tmp_path, workers=0), PROFILES["marathon"], suite.ground_truth()
    for record in json.loads(path.read_text(encoding="utf-8")):
        info = record["page_info"]
        sizes = [Image.open(tmp_path / name).size for name in info["images_list"]]
        assert sizes == list(zip(info["width"], info["height"], strict=True))
    units = zip(load_ground_truth(path, profile), truth.values(), strict=True)
    summary = summarise([score_unit(unit, d.to_markdown("official"), profile) for unit, d in units], profile)
    distances = ["text_edit", "truncated_text_edit", "reading_order_edit"]
    likenesses = ["table_teds", "truncated_table_teds", "heading_teds", "figure_f1"]
    assert [summary[key] for key in distances + likenesses] == [0, 0, 0, 1, 1, 1, 1]


def test_no_paragraph_is_shared_with_training():
    rows = [row for index in range(2) for row in seeded_document(Printing(style="nano"), 0, (index, 30))]
    trained = {block["text"] for row in rows for block in row["blocks"] if len(block["text"]) > 12}
    tested = {b.text for d in SUITE.ground_truth().values() for page in d.pages for b in page.blocks}
    assert len(trained) > 100 and not trained & tested


def test_only_what_is_missing_or_outdated_is_made(tmp_path):
    small, folder = replace(SUITE, min_pages=2, max_pages=2), tmp_path / "suite"
    whole = small.write(folder).read_bytes()
    page = folder / "images/marathon-000/page_1.png"
    made = page.stat().st_ino, page.stat().st_mtime_ns
    shutil.rmtree(folder / "images/marathon-001")
    assert small.write(folder).read_bytes() == whole and (folder / "images/marathon-001/page_2.png").exists()
    assert (page.stat().st_ino, page.stat().st_mtime_ns) == made
    assert replace(small, seed=1).write(folder).read_bytes() != whole
    with pytest.raises(InputError, match="is not a marathon suite"):
        small.write(tmp_path)


@pytest.mark.parametrize("style", ["prose", "nano"])
def test_repeated_pages_are_identical_and_cut_nothing(tmp_path, style):
    plain = Marathon(seed=0, documents=1, min_pages=8, max_pages=8, style=style)
    plain.write(tmp_path, workers=0)
    (repeated := replace(plain, repeats=3)).write(tmp_path, workers=0)
    images = [(tmp_path / f"images/marathon-000/page_{n}.png").read_bytes() for n in range(1, 9)]
    pages = [page.blocks for page in repeated.ground_truth()["marathon-000"].pages]
    for items in (images, pages):
        assert [items.index(item) for item in items] == [0, 0, 0, 3, 3, 3, 6, 6]
    assert not any(block.continues or block.appends for blocks in pages for block in blocks)


def test_the_style_suits_the_model(tmp_path):
    shutil.copy(NANO / "config.json", tmp_path)
    assert style_for(str(tmp_path)) == "prose"
    joined = {"recipe": {}, "origin": {"sets": [{"recipe": {"style": "nano"}}]}}
    (tmp_path / TRAINING_DATA).write_text(json.dumps(joined))
    assert style_for(str(tmp_path)) == "nano"
    (tmp_path / "config.json").write_text('{"model_type": "idefics3"}')
    assert style_for(str(tmp_path)) == "works"
