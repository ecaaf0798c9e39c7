import json
from collections import Counter
from dataclasses import replace
from random import Random

import pytest
from PIL import Image

from data_synth import curate
from data_synth.assemble import assemble
from data_synth.curate import readers
from data_synth.dataset import DROPPED, WORK, read_manifest, stream_rows
from data_synth.join import Joining
from data_synth.label.labellers import Labeller
from data_synth.label.results import Labels
from data_synth.rows import Dropped, page_row, read_dropped, row_blocks
from support import NANO, python
from ucr import InputError
from ucr.dataset.stored import open_dataset
from ucr.metrics import edit_distance
from ucr.nano import pages as nano
from ucr.settings import build

JOINING = Joining(seed=3, single_share=0.5, min_pages=2, max_pages=4, eval_share=0.4)
TRUTH = [nano.compose(Random(f"curate/{index}")) for index in range(30)]


def row(index, blocks=None, *, name=None, labeller="weak", **fields):
    label = TRUTH[index] if blocks is None else blocks
    return page_row(nano.render(TRUTH[index]), label, name or f"p{index}", labeller, **fields)


def damaged(blocks, every=2):
    return [replace(b, text="".join(c if i % every else "#" for i, c in enumerate(b.text))) for b in blocks]


def linked(blocks, index, **link):
    blocks = list(blocks)
    blocks[index] = replace(blocks[index], **link)
    return blocks


def run(tmp_path, rows=None, code=0, **keys):
    """The rows and the dropped items by source."""
    if rows is not None:
        assemble(rows, JOINING, tmp_path / "in")
    config = {"inputs": tmp_path / "in", "out": tmp_path / "out", "workers": 0} | keys
    assert curate.run(build(curate.Settings, config, "config")) == code
    return results(config["out"])


def results(out):
    return {x["source"]: x for x in stream_rows(out)}, {x.source: x for x in read_dropped(out / DROPPED)}


def grades(rows):
    return {name: [tag for tag in x["tags"] if not tag.startswith("cluster:")] for name, x in rows.items()}


@pytest.fixture
def labellers(monkeypatch):
    """Maps a name to the answers that the labeller gives, one a call."""
    answers = {}

    def load(name, options):
        def read(pages):
            if isinstance(answer := answers[name].pop(0), BaseException):
                raise answer
            yield 0, Labels(tuple(answer))

        return Labeller(name, read)

    monkeypatch.setattr(readers, "identify", lambda name, *_: (name, name))
    monkeypatch.setattr(readers, "load_labeller", load)
    return answers


def test_with_no_key_it_filters_removes_duplicates_and_keeps_the_splits(tmp_path):
    white = Image.new("L", (256, 256), 255)
    kept = [row(index) for index in range(10)] + [
        row(0, name="repeated", tags=["repeated"]),
        page_row(nano.render(TRUTH[1]).rotate(180), TRUTH[1][:1], "turned", "typesetter", tags=["rotated"]),
        *(page_row(white, [], f"empty{index}", "weak") for index in range(2)),
    ]
    bad = [row(2, name="copy"), row(10, TRUTH[10][:1]), Dropped("lost.pdf", "locked")]
    bad.append(row(11) | {"image": {"bytes": b"junk", "path": None}})
    rows, dropped = run(tmp_path, kept + bad, code=1)
    assert [x | {"tags": x["tags"][:-1]} for x in rows.values()] == kept
    assert all(x["tags"][-1].startswith("cluster:") for x in rows.values())
    reasons = {
        "lost.pdf": "locked",
        "copy": "near-duplicate",
        "p10": "unlabelled ink",
        "p11": "damaged image",
    }
    assert {name: x.reason for name, x in dropped.items()} == reasons
    assert "of p2" in dropped["copy"].detail
    summary = read_manifest(tmp_path / "out")["origin"]["curation"]
    assert summary["grading"].startswith("left out") and summary["relabelling"].startswith("left out")
    assert not (tmp_path / "out" / WORK).exists()

    def held_out(folder):
        data = open_dataset(folder)
        return {data.pages.row(page)["source"] for page in data.samples["eval"].pages}

    assert held_out(tmp_path / "out") == held_out(tmp_path / "in") - set(dropped)
    _, dropped = run(tmp_path, code=1, duplicate_edit=None, skip_filters=["unlabelled_ink"])
    assert set(dropped) == {"lost.pdf", "p11"}


def test_grades_follow_the_disagreement_and_the_draw_is_balanced(tmp_path, labellers):
    labellers["model"] = [InputError("it looped"), *map(damaged, TRUTH[1:3])]
    labellers["model"] += [damaged(blocks, 9) for blocks in TRUTH[3:8]] + TRUTH[8:20]
    rows, _ = run(tmp_path, map(row, range(20)), checkpoint="model")
    names = ["hard"] * 3 + ["medium"] * 5 + ["easy"] * 12
    assert list(grades(rows).values()) == [[f"difficulty:{name}"] for name in names]

    # The grades of an earlier run count too.
    rows, dropped = run(tmp_path, inputs=tmp_path / "out", out=tmp_path / "few", pages=11)
    counts = Counter(tag for (tag,) in grades(rows).values())
    assert counts == {"difficulty:hard": 3, "difficulty:medium": 4, "difficulty:easy": 4}
    assert [x.reason for x in dropped.values()] == ["not drawn in balancing"] * 9


def test_only_candidates_are_read_and_linked_pages_are_drawn_together(tmp_path, labellers):
    labellers["model"] = [()] * 10
    halves = [linked(TRUTH[n], -1, **{"appends" if n % 2 else "continues": True}) for n in range(30)]
    pages = [row(n, halves[n], document="book", number=n + 1) for n in range(30)]
    rows, dropped = run(tmp_path, pages, checkpoint="model", candidates=10, clusters=1)
    assert not labellers["model"] and len(dropped) == 20
    assert len(rows) == 10 and len({(x["number"] - 1) // 2 for x in rows.values()}) == 5


def test_relabelling_retries_up_to_the_cap_and_resumes(tmp_path, labellers):
    pages = [
        row(0, damaged(TRUTH[0]), tags=["doubtful"]),  # the checkpoint backs the first try
        row(1),  # only the checkpoint is wrong
        row(2, TRUTH[2][:1]),  # fails a filter; two views agree
        row(3, damaged(TRUTH[3])),  # no try passes
        row(4, damaged(TRUTH[4]), labeller="typesetter"),
    ]
    labellers["model"] = [TRUTH[0], (), (), (), TRUTH[4]]
    labellers["strong"] = [TRUTH[0], TRUTH[1], TRUTH[2], KeyboardInterrupt()]
    keys = {"checkpoint": "model", "relabellers": "strong"}
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, pages, **keys)
    labellers["strong"] = [TRUTH[2], InputError("it looped; try another"), TRUTH[3][:1], TRUTH[3]]
    rows, dropped = run(tmp_path, **keys)
    assert labellers == {"model": [], "strong": []}
    assert grades(rows) == {
        "p0": ["difficulty:easy", "relabelled"],
        "p1": ["difficulty:hard", "confirmed"],
        "p2": ["difficulty:hard", "relabelled"],
        "p4": ["difficulty:hard"],
    }
    assert [x["labeller"] for x in rows.values()] == ["strong", "weak", "strong", "typesetter"]
    assert [row_blocks(x) for x in rows.values()] == [*TRUTH[:3], tuple(damaged(TRUTH[4]))]
    assert (
        dropped["p3"].detail
        == "hard; try 1: it looped; try 2: unlabelled ink; try 3: no other reading agrees"
    )


def test_a_labeller_does_not_vouch_for_itself(tmp_path, labellers):
    labellers["strong"] = [TRUTH[0], InputError("it looped")]
    pages = [row(0, damaged(TRUTH[0])), row(1, labeller="strong")]
    rows, dropped = run(tmp_path, pages, labellers="strong", relabellers="strong", tries=2)
    assert grades(rows) == {"p1": []}
    assert dropped["p0"].detail == "hard; try 1: no other reading agrees; try 2: it looped"


def test_a_small_change_needs_a_second_reader(tmp_path, labellers):
    near = [damaged(blocks, 7) for blocks in TRUTH[:2]]
    labellers["model"], labellers["other"] = [(), ()], [(), TRUTH[1]]
    labellers["strong"] = [TRUTH[0], TRUTH[0], TRUTH[1]]
    keys = {"checkpoint": "model", "labellers": "other", "relabellers": "strong"}
    rows, _ = run(tmp_path, [row(0, near[0]), row(1, near[1])], **keys)
    assert [row_blocks(x) for x in rows.values()] == [tuple(near[0]), TRUTH[1]]


def test_a_label_that_disagrees_loses_its_tag_only_to_another_label(tmp_path, labellers):
    labellers["strong"] = [TRUTH[0]] * 3 + [TRUTH[1]] * 2
    rows = [row(0, tags=["disagrees"]), row(1, damaged(TRUTH[1]), tags=["disagrees", "disagrees: fused"])]
    rows, dropped = run(tmp_path, rows, relabellers="strong")
    assert grades(rows) == {"p1": ["relabelled"]} and "repeats the label" in dropped["p0"].detail


def test_a_table_is_not_relabelled_as_prose(tmp_path, labellers):
    labellers["model"], labellers["lines"] = TRUTH[:2], [TRUTH[0]]
    table = linked(damaged(TRUTH[0]), -1, label="table", text="<table><tr><td>1</td></tr></table>")
    _, dropped = run(tmp_path, [row(0, table), row(1)], checkpoint="model", relabellers="lines", tries=1)
    assert dropped["p0"].detail.endswith("it finds no table")


def test_a_link_that_cannot_be_kept_is_cut_at_both_ends(tmp_path, labellers):
    first = linked(TRUTH[0], -1, label="ref_text", continues=True)
    second = linked(damaged(TRUTH[1]), 0, label="ref_text", appends=True)
    labellers["model"], labellers["strong"] = TRUTH[:2], [TRUTH[1]]
    pages = [row(n, blocks, document="book", number=n + 1) for n, blocks in enumerate([first, second])]
    rows, _ = run(tmp_path, pages, checkpoint="model", relabellers="strong")
    assert not any(block.continues or block.appends for x in rows.values() for block in row_blocks(x))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"skip_filters": ["blur"]}, "no filter 'blur'"),
        ({"easy_edge": 0.5}, "above hard_edge"),
        ({"relabellers": "ppocr", "tries": 5}, "only 4 can differ"),
        ({"checkpoint": "no-such-folder"}, "checkpoint=no-such-folder: no such folder"),
        ({}, r"no page is left \(1 unlabelled ink\)"),
    ],
)
def test_bad_input_is_named(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, [row(0, [])], **keys)
    assert not (tmp_path / "out" / "pages").exists()


@pytest.mark.slow
def test_the_result_is_the_same_at_any_number_of_workers(tmp_path):
    run(tmp_path, [*map(row, range(30)), row(3, name="copy")], pages=12)
    run(tmp_path, out=tmp_path / "two", pages=12, workers=2)
    one, two = (
        {path.relative_to(out): path.read_bytes() for path in out.rglob("*") if path.is_file()}
        for out in (tmp_path / "out", tmp_path / "two")
    )
    assert one == two


@pytest.mark.slow
def test_nano_and_ppocr_repair_damaged_labels(tmp_path):
    pytest.importorskip("paddleocr")
    labels = [linked(TRUTH[0], -1, continues=True), linked(damaged(TRUTH[1]), 1, appends=True), TRUTH[2][:1]]
    assemble(
        [row(n, x, document="book", number=n + 1) for n, x in enumerate(labels)], JOINING, tmp_path / "in"
    )
    keys = ["inputs=in", "out=out", f"checkpoint={NANO}", "relabellers=ppocr", "workers=1"]
    python("-m", "data_synth", "+recipe=curate", *keys, cwd=tmp_path)
    rows, dropped = results(tmp_path / "out")
    assert not dropped
    assert ["relabelled" in x["tags"] for x in rows.values()] == [False, True, True]
    assert [x["labeller"][:6] for x in rows.values()] == ["weak", "PP-OCR", "PP-OCR"]
    for found, truth in zip(map(row_blocks, rows.values()), TRUTH, strict=False):
        assert edit_distance(*(" ".join(block.text for block in x) for x in (found, truth))) < 0.05
    assert sum(block["appends"] for block in rows["p1"]["blocks"]) == 1
    assert "2 relabelled" in json.dumps(read_manifest(tmp_path / "out"))
