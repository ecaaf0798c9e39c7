import json
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from scipy import stats

from eval.benches.folder import FolderConfig
from eval.benches.marathon import MarathonConfig
from eval.compare import bootstrap, compare
from ucr import InputError
from ucr.store.files import write_json, write_text


def totals(metric, values):
    return [{metric: (value, 1)} for value in values]


def test_the_interval_is_that_of_a_paired_t_test():
    rng = np.random.default_rng(1)
    before = rng.uniform(0, 0.8, 60)
    after = before + rng.normal(0.01, 0.02, 60)  # far less than the documents differ among themselves
    wanted = stats.ttest_rel(after, before).confidence_interval()
    for metric, verdict in [("text_edit", "worse"), ("table_teds", "better")]:
        found = bootstrap(totals(metric, before), totals(metric, after), (metric,))[metric]
        assert found["interval"] == pytest.approx(wanted, abs=3e-4)
        assert (found["difference"], found["verdict"]) == (pytest.approx((after - before).mean()), verdict)


def test_six_documents_seldom_show_a_difference_that_is_not_there():
    before, noise = totals("text_edit", [0.5] * 6), np.random.default_rng(0).normal(0.5, 0.1, (200, 6))
    found = [bootstrap(before, totals("text_edit", after), ("text_edit",))["text_edit"] for after in noise]
    assert np.mean([x["verdict"] == "unclear" for x in found]) > 0.92


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        ([0.5] * 8, "same"),
        ([0.4, 0.6] * 4, "unclear"),
        ([0.4] * 5, "too few documents"),
        ([0.4] * 6, "better"),
    ],
)
def test_verdicts(after, verdict):
    found = bootstrap(totals("text_edit", [0.5] * len(after)), totals("text_edit", after), ("text_edit",))
    assert found["text_edit"]["verdict"] == verdict


def test_tables_weigh_as_in_the_summary_and_overall_follows_its_parts():
    before = [{"text_edit": (0.2, 1), "table_teds": (3, 4)}, {"text_edit": (0.4, 1), "table_teds": (0, 1)}]
    after = [{"text_edit": (0.1, 1), "table_teds": (4, 4)}, {"text_edit": (0.1, 1), "table_teds": (0, 1)}]
    parts = ("text_edit", "table_teds")
    found = bootstrap(before, after, (*parts, "figure_f1"), parts)
    assert {key: (row["before"], row["after"]) for key, row in found.items()} == {
        "overall": pytest.approx((65, 85)),
        "text_edit": pytest.approx((0.3, 0.1)),
        "table_teds": pytest.approx((0.6, 0.8)),
    }
    assert "overall" not in bootstrap(before, after, parts, (*parts, "formula_cdm"))


def test_two_runs(run, tmp_path, capsys):
    for name in ("<i>a", "b", "c", "d"):
        text = "".join(Random(name).choices("abcdefgh", k=50))
        write_text(tmp_path / f"own/{name}.md", text)
        write_text(tmp_path / f"before/{name}.md", text[: 40 if name == "b" else 50])
        if name != "d":
            write_text(tmp_path / f"after/{name}.md", text[: {"<i>a": 45, "b": 50, "c": 25}[name]])
    bench = FolderConfig(name="folder", ground_truth=tmp_path / "own")
    for name in ("before", "after"):
        run(bench, predictions=tmp_path / name, out=tmp_path / name)
    run(bench, compare=(tmp_path / "before", tmp_path / "after/metrics.json"), out=tmp_path / "after")
    found = json.loads((tmp_path / "after/comparison.json").read_text())
    assert found["metrics"]["text_edit"]["difference"] == pytest.approx((0.1 - 0.2 + 0.5 + 1) / 4)
    assert ([document["name"] for document in found["worse"]], found["unpaired"]) == (["d", "c", "<i>a"], [])
    assert "text_edit 0.0000 → 0.5000" in capsys.readouterr().out
    assert "&lt;i&gt;a" in (tmp_path / "after/comparison.html").read_text()

    run(bench, predictions=tmp_path / "after", out=tmp_path / "after", missing="skip")
    assert compare(tmp_path / "before", tmp_path / "after", tmp_path)["unpaired"] == ["d"]
    run(replace(bench, rules="official"), predictions=tmp_path / "after", out=tmp_path / "after")
    with pytest.raises(InputError, match=r"by the rules strict, and .* by marathon"):
        compare(tmp_path / "before", tmp_path / "after", tmp_path)

    write_text(tmp_path / "own/d.md", "corrected")
    run(bench, predictions=tmp_path / "after", out=tmp_path / "after")
    with pytest.raises(InputError, match="different ground truth"):
        compare(tmp_path / "before", tmp_path / "after", tmp_path)


def test_only_scores_of_a_known_format_are_compared(run, tmp_path):
    bench = MarathonConfig(style="prose", documents=1, min_pages=1, max_pages=1)
    write_text(tmp_path / "marathon-000.md", "Any text")
    _, scores = run(bench, predictions=tmp_path)
    for stored, message in [(scores | {"format_version": 3}, "upgrade ucr"), ({}, "not the metrics of an")]:
        write_json(tmp_path / "other.json", stored)
        with pytest.raises(InputError, match=message):
            compare(tmp_path / "out", tmp_path / "other.json", tmp_path)
