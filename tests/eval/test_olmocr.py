"""olmOCR-Bench: the verdict of each type of test, and the bench as a whole."""

import json
from random import Random

import huggingface_hub
import pytest
from PIL import Image
from rapidfuzz.distance import Levenshtein

from eval.benches.olmocr import REPO, OlmocrConfig, open_olmocr
from eval.compare import compare
from eval.olmocr.facts import TYPES
from eval.olmocr.text import starts_of
from support import NANO
from ucr import InputError
from ucr.engine.options import Decoding
from ucr.store.files import write_text

PAGE = """# Annual **Report**

Sales rose[^1] in the “north”, and *fell*² in the south. So $\\left( x^{2} \\right) \\leq \\frac12 + y$.

| Region | 2023 |
|---|---|
| North | 4.5 |

<table><tr><th rowspan="2">Item</th><th>Cost</th></tr><tr><td>12</td></tr></table>
"""


def fact(kind, pdf="a.pdf", **keys):
    return {"pdf": pdf, "page": 1, "id": f"{pdf} {kind} {keys}", "type": kind} | keys


@pytest.mark.parametrize(
    ("kind", "holds", "fails"),
    [
        ("present", {"text": 'in the "north", and fell'}, {"text": "in the north"}),
        ("present", {"text": "Sales rase", "max_diffs": 2}, {"text": "Sales rase"}),
        ("present", {"text": "annual report", "case_sensitive": False}, {"text": "annual report"}),
        ("absent", {"text": "Report", "last_n": 50}, {"text": "Report", "first_n": 20, "last_n": 50}),
        ("order", {"before": "Sales", "after": "south"}, {"before": "south", "after": "Sales"}),
        (
            "order",
            {"before": "Soles", "after": "south", "max_diffs": 1},
            {"before": "Soles", "after": "south"},
        ),
        ("table", {"cell": "4.5", "up": "2023", "left": None}, {"cell": "4.5", "left": "South"}),
        ("table", {"cell": "4.5", "left_heading": "North"}, {"cell": "4.5", "ignore_markdown_tables": True}),
        (
            "table",
            {"cell": "12", "top_heading": "Cost", "left": "Item"},
            {"cell": "12", "top_heading": "Item"},
        ),
        ("math", {"math": r"(x^2) \le \dfrac{1}{2}"}, {"math": r"(x_2) \le \dfrac{1}{2}"}),
        ("math", {"math": "+y"}, {"math": "+y", "ignore_dollar_delimited": True}),
        ("baseline", {}, {"max_length": 10}),
        ("format", {"text": "Annual Report", "format": "heading"}, {"text": "Sales", "format": "heading"}),
        ("format", {"text": "Report", "format": "bold"}, {"text": "fell", "format": "bold"}),
        ("format", {"text": "fell", "format": "italic"}, {"text": "Report", "format": "italic"}),
        ("footnote", {"marker": "1", "appears_before_marker": "Sales rose"}, {"marker": "3"}),
        (
            "footnote",
            {"marker": "2", "appears_after_marker": "in the"},
            {"marker": "2", "appears_after_marker": "So"},
        ),
    ],
)
def test_verdicts(kind, holds, fails):
    verdicts = [TYPES[kind].model_validate(fact(kind, **keys)).holds_in(PAGE) for keys in (holds, fails)]
    assert verdicts == [True, False]


def test_the_baseline_wants_text_without_a_final_loop_or_chinese():
    holds_in = TYPES["baseline"].model_validate(fact("baseline")).holds_in
    assert [holds_in(x) for x in ("a" + " b" * 30, "a" + " b" * 31, "...", "a 中")] == [
        True,
        False,
        False,
        False,
    ]


def test_a_near_match_is_found_exactly_where_there_is_one():
    rng = Random(0)
    for _ in range(300):
        wanted, text = ("".join(rng.choices("abc", k=size)) for size in (6, 12))
        best = min(Levenshtein.distance(wanted, text[i:j]) for i in range(12) for j in range(i, 13))
        assert [bool(starts_of(wanted, text, most)) for most in range(3)] == [
            best <= most for most in range(3)
        ]


def write_bench(folder):
    files = {
        "prose": [fact("present", "x/a.pdf", text=word) for word in ("one", "two", "three", "four")],
        "headers": [fact("absent", "y/b.pdf", text="Page 7")],
    }
    for name, facts in files.items():
        write_text(folder / f"{name}.jsonl", "\n".join(map(json.dumps, facts)))
    return OlmocrConfig(ground_truth=folder)


def test_overall_is_the_mean_of_the_files_and_most_repeats_decide(run, tmp_path):
    bench, folder = write_bench(tmp_path / "bench"), tmp_path / "predictions"
    for repeat, text in enumerate(["one two three", "one two", "one three four"]):
        write_text(folder / f"x/a_pg1_repeat{repeat}.md", text)
    _, missing = run(bench, predictions=folder, out=tmp_path / "before")
    rates = [missing["summary"][f"passed_in_{name}"] for name in ("prose", "headers", "baseline")]
    assert (rates, missing["summary"]["overall"]) == ([0.75, 0, 0.5], pytest.approx(125 / 3))
    assert list(missing["documents"][0]["failed_tests"].values()) == ["present text='four'"]
    assert "text=&#39;four&#39;" in (tmp_path / "before/report.html").read_text()

    write_text(folder / "y/b/auto/b.md", "Text")
    summary = run(bench, predictions=folder)[1]["summary"]
    assert (summary["overall"], summary["passed_absent"], summary["tests"]) == (pytest.approx(275 / 3), 1, 7)
    # Of four tests drawn from three passes and a failure, at most one passes 5% of the time, and none 0.4%.
    assert (summary["overall_low"], summary["overall_high"]) == pytest.approx((75, 100))
    difference = compare(tmp_path / "before", tmp_path / "out", tmp_path)["metrics"]["overall"]["difference"]
    assert difference == pytest.approx(50)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{", "line 2: not valid JSON"),
        ("[]", "line 2: a test needs a type"),
        (json.dumps(fact("order", before="a")), "line 2: after"),
        (json.dumps(fact("order", before="a", after="b", max_diffs=1)), "line 2: .*over half"),
        (json.dumps(fact("present", text="****")), "line 2: text"),
        (json.dumps(fact("baseline", "../a.pdf")), "within pdfs/"),
        (json.dumps(fact("baseline", max_lenght=1)), "max_lenght"),
        (json.dumps(fact("baseline")), "an earlier test has the id"),
    ],
)
def test_a_bad_test_is_named(tmp_path, line, message):
    write_text(tmp_path / "a.jsonl", f"{json.dumps(fact('baseline'))}\n{line}")
    with pytest.raises(InputError, match=message):
        open_olmocr(OlmocrConfig(ground_truth=tmp_path), 144)


def test_the_hub_is_asked_for_the_pdfs_only_when_a_model_runs(tmp_path, monkeypatch):
    asked = []

    def download(repo, repo_type, revision, allow_patterns):
        asked.append((repo, revision, *allow_patterns))
        write_bench(tmp_path / "commit/bench_data")
        return tmp_path / "commit"

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    suite = open_olmocr(OlmocrConfig(), 144)
    assert (suite.title, asked) == ("olmOCR-Bench", [(REPO, "main", "bench_data/*.jsonl")])
    suite.fetch_images()
    assert asked[1:] == [(REPO, "commit", "bench_data/*")]


@pytest.mark.slow
def test_a_model_reads_each_page_that_has_a_test(run, tmp_path):
    pages = [Image.new("RGB", (64, 64), colour) for colour in ("white", "grey")]
    (tmp_path / "pdfs/x").mkdir(parents=True)
    pages[0].save(tmp_path / "pdfs/x/a.pdf", save_all=True, append_images=pages[1:])
    write_text(tmp_path / "a.jsonl", json.dumps(fact("absent", "x/a.pdf", text="Page 7") | {"page": 2}))
    _, metrics = run(
        OlmocrConfig(ground_truth=tmp_path), model=str(NANO), decoding=Decoding(max_page_tokens=4)
    )
    assert [(x["name"], x["pages_out"]) for x in metrics["documents"]] == [("x__a_pg1", 1), ("x__a_pg2", 1)]
    second = open_olmocr(OlmocrConfig(ground_truth=tmp_path), 72).cases[1].input.open()
    assert (len(second), second[0].getpixel((9, 9))) == (1, (128, 128, 128))
