import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from eval.compare import bootstrap
from eval.report.tables import ReportTable
from train.sweeps.report import report
from train.sweeps.report.intervals import estimate, paired
from train.sweeps.report.results import Results, Scores, Training, read_results, write_results
from train.sweeps.report.tables import fitted
from ucr import InputError

EDITS = np.linspace(0.1, 0.8, 8)


def scores(edits, variant="a", seed=0, pages=4):
    totals = {"text_edit": [(float(x), 1.0) for x in edits], "table_teds": [(0.0, 0.0)] * len(edits)}
    return Scores(variant=variant, seed=seed, pages=pages, bench="made up", device="cpu", totals=totals)


def results(*lengths):
    return Results(
        name="rules",
        about="<script>$x^$",
        overrides=["+exp=ablation"],
        variants={"a": [], "b": ["attention=swa"], "failed": []},
        figures=["text_edit", "table_teds"],
        missing=["failed-seed0"],
        trainings=[Training(trial="a-seed0", steps=2, tokens=10, loss=0.5, step_seconds=0.1)],
        scores=[scores(EDITS - gain, name, 0, n) for name, gain in [("a", 0), ("b", 0.1)] for n in lengths],
    )


def test_with_one_seed_the_difference_is_that_of_compare():
    after = np.random.default_rng(0).random(8)
    sides = [[{"text_edit": (x, 1.0)} for x in edits] for edits in (EDITS, after)]
    wanted = bootstrap(*sides, ("text_edit",))["text_edit"]
    found = paired([scores(EDITS)], [scores(after)], "text_edit")
    assert found.pop("interval") == pytest.approx(wanted.pop("interval"))
    assert found == pytest.approx(wanted)


def test_seeds_widen_an_interval_only_if_they_differ():
    one = estimate([scores(EDITS)], "text_edit")
    assert one.value == pytest.approx(0.45)
    assert np.diff(one.interval) == pytest.approx(2 * 1.96 * EDITS.std() / 8**0.5, rel=0.1)
    alike = estimate([scores(EDITS, seed=seed) for seed in range(3)], "text_edit")
    assert alike.interval == pytest.approx(one.interval)
    # One resample in 27 draws a seed three times, which is more than the 2.5% of either tail.
    apart = estimate([scores([x] * 8, seed=seed) for seed, x in enumerate((0.1, 0.2, 0.6))], "text_edit")
    assert (apart.value, *apart.interval) == pytest.approx((0.3, 0.1, 0.6))
    assert estimate([scores([0.5])], "text_edit").interval is None
    assert estimate([scores(EDITS)], "table_teds") is None


def test_differences_pair_the_seeds_that_both_have():
    before = [scores(EDITS + seed / 20, seed=seed) for seed in range(3)]
    after = [scores(EDITS + seed / 20 - 0.01, seed=seed) for seed in (2, 0)]
    found = paired(before, after, "text_edit")
    assert (found["verdict"], found["interval"]) == ("better", pytest.approx([-0.01, -0.01]))
    assert paired(before[1:2], after, "text_edit") is None


@pytest.mark.slow
@pytest.mark.parametrize("lengths", [(None,), (1, 4)])
def test_the_result_file_alone_gives_the_tables_and_plots(tmp_path, capsys, lengths):
    write_results(tmp_path / "kept.json", results(*lengths))
    assert report(tmp_path / "kept.json", tmp_path / "out") == 1  # since one is missing
    assert read_results(tmp_path / "out/results.json") == results(*lengths)
    text = (tmp_path / "out/results.md").read_text()
    assert text.count("| -0.100 | better |") == len(lengths)
    assert "| a | 1 | 0.450 (0." in text and "| failed | 0 | - | - |" in text
    assert "\\<script>" in text
    assert "left out: failed-seed0" in capsys.readouterr().out
    colours = {colour[:3] for _, colour in Image.open(tmp_path / "out/results.png").getcolors(10**6)}
    assert {(31, 119, 180), (255, 127, 14)} <= colours  # of the two variants


def test_variants_that_were_scored_on_two_suites_are_refused():
    mixed = [scores(EDITS), replace(scores(EDITS, "b"), bench="marathon (real works, suite 0123abcd)")]
    with pytest.raises(InputError, match=r"a was scored on made up and b on marathon \(real works"):
        replace(results(4), scores=mixed)


def test_a_wide_table_is_split_and_not_folded():
    table = ReportTable(["name", "one", "two", "three"], [["a", "1\n(0 to 2)", "2", "3"]])
    assert fitted(table, 33) == [table]
    assert [part.columns for part in fitted(table, 32)] == [["name", "one", "two"], ["name", "three"]]


def test_other_files_are_refused_and_kept(tmp_path):
    with pytest.raises(InputError, match=r"no sweep\.json here"):
        report(tmp_path, tmp_path)
    write_results(kept := tmp_path / "kept.json", results(1))
    for name in ("results.md", "results.json"):
        (tmp_path / name).write_text("{}")
        with pytest.raises(InputError, match="is not from a sweep"):
            report(kept, tmp_path)
        assert (tmp_path / name).read_text() == "{}"
    stored = json.loads(kept.read_text())
    for change, message in [({"format_version": 2}, "upgrade ucr"), ({"figures": ["kv_mb"]}, "do not fit")]:
        kept.write_text(json.dumps(stored | change))
        with pytest.raises(InputError, match=message):
            read_results(kept)
