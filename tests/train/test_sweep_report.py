import json
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats

from eval.report.tables import ReportTable
from train.sweeps.report import report
from train.sweeps.report.intervals import Difference, Estimate, estimate, paired, verdict
from train.sweeps.report.plots import Dot, PanelRow, arrange, plot
from train.sweeps.report.results import Results, Scores, Training, read_results, write_results
from train.sweeps.report.tables import fitted, sections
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


def grid(values, weights=None):
    """Scores of values [seed, document]."""
    weights = np.ones_like(values) if weights is None else weights
    totals = np.stack([values * weights, weights], axis=-1).tolist()
    return [replace(scores([0], seed=seed), totals={"text_edit": x}) for seed, x in enumerate(totals)]


def test_one_seed_or_documents_that_agree_give_students_interval():
    after = np.random.default_rng(0).random(8)
    found = paired([scores(EDITS)], [scores(after)], "text_edit").estimate
    assert found.interval == pytest.approx(stats.ttest_rel(after, EDITS).confidence_interval())
    one = estimate([scores(EDITS)], "text_edit")
    assert one.value == pytest.approx(0.45)
    assert one.interval == pytest.approx(stats.ttest_1samp(EDITS, 0).confidence_interval())
    assert estimate(grid(np.tile(EDITS, (3, 1))), "text_edit").interval == pytest.approx(one.interval)
    apart = estimate(grid(np.tile([[0.4], [0.45], [0.55]], 8)), "text_edit")
    assert apart.interval == pytest.approx(stats.ttest_1samp([0.4, 0.45, 0.55], 0).confidence_interval())


def test_an_interval_stays_within_what_the_figure_can_be():
    assert estimate(grid(np.tile([[0.1], [0.2], [0.9]], 8)), "text_edit").interval == [0, 1]
    assert estimate([scores([0.5])], "text_edit").interval is None
    assert estimate([scores(EDITS)], "table_teds") is None


@pytest.mark.parametrize(
    "spreads",
    [(1, 0.1, 0.1), (0.1, 1, 0.1), (1, 1, 0.5), (0.3, 0.3, 1)],
    ids=["seeds", "documents", "both", "noise"],
)
def test_intervals_of_three_seeds_and_six_documents_hold_the_truth_19_times_in_20(spreads):
    rng, held = np.random.default_rng(0), []
    for _ in range(600):
        weights = np.tile(rng.uniform(1, 2, 6), (3, 1))  # documents differ in length
        effects = [0.02 * x * rng.normal(size=y) for x, y in zip(spreads, [(3, 1), 6, (3, 6)], strict=True)]
        values, shared = 0.4 + sum(effects), rng.uniform(0, 0.3, 6)
        alone = estimate(grid(values, weights), "text_edit")
        gap = paired(grid(np.tile(shared, (3, 1)), weights), grid(values + shared, weights), "text_edit")
        held.append([low < 0.4 < high for low, high in (alone.interval, gap.estimate.interval)])
    assert all(0.92 < share < 0.99 for share in np.mean(held, axis=0)), np.mean(held, axis=0)


def test_differences_pair_the_seeds_that_both_have():
    before = [scores(EDITS + seed / 20, seed=seed) for seed in range(3)]
    after = [scores(EDITS + seed / 20 - 0.01, seed=seed) for seed in (2, 0)]
    assert paired(before, after, "text_edit") == ((-0.01, [-0.01, -0.01]), 2, 8)
    assert paired(before[1:2], after, "text_edit") is None
    assert verdict(paired(before, before, "text_edit"), "text_edit", 0) == "same"


@pytest.mark.parametrize(
    ("interval", "metric", "seeds", "documents", "wanted"),
    [
        ([-0.3, -0.1], "text_edit", 3, 6, "better"),
        ([-0.3, -0.1], "table_teds", 3, 6, "worse"),
        ([0.001, 0.002], "text_edit", 3, 6, "worse"),
        ([-0.01, 0.01], "text_edit", 3, 6, "same"),
        ([-0.011, 0.01], "text_edit", 3, 6, "unclear"),
        ([0.0, 0.011], "text_edit", 3, 6, "unclear"),
        ([-0.3, -0.1], "text_edit", 2, 6, "better (2 seeds)"),
        ([-0.3, -0.1], "text_edit", 3, 5, "too few documents"),
        ([0.0, 0.0], "text_edit", 3, 5, "too few documents"),
    ],
)
def test_a_verdict_follows_from_its_interval(interval, metric, seeds, documents, wanted):
    assert (
        verdict(Difference(Estimate(np.mean(interval), interval), seeds, documents), metric, 0.01) == wanted
    )


def test_each_variant_is_compared_with_its_baseline_in_each_figure_that_has_a_margin():
    changed = replace(
        results(4), baselines={"a": "b", "b": "b"}, margins={"text_edit": 0.02, "table_teds": 0}
    )
    table = sections(changed)["Differences in text_edit, with a margin of 0.02"]
    assert table.rows == [["a", "b", "4", "+0.100", "worse (1 seed)"]]


def test_results_of_version_1_open(tmp_path):
    write_results(path := tmp_path / "results.json", results(4))
    added = ("baselines", "margins", "points")
    stored = {key: value for key, value in json.loads(path.read_text()).items() if key not in added}
    path.write_text(json.dumps(stored | {"format_version": 1}))
    assert read_results(path) == results(4)


@pytest.mark.slow
@pytest.mark.parametrize("lengths", [(None,), (1, 4)])
def test_the_result_file_alone_gives_the_tables_and_plots(tmp_path, capsys, lengths):
    write_results(tmp_path / "kept.json", results(*lengths))
    assert report(tmp_path / "kept.json", tmp_path / "out") == 1  # since one is missing
    assert read_results(tmp_path / "out/results.json") == results(*lengths)
    text = (tmp_path / "out/results.md").read_text()
    assert text.count("| -0.100 | better (1 seed) |") == len(lengths)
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
    assert [part.columns[2:] for part in fitted(table, 32, ["name", "one"])] == [["two"], ["three"]]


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
    for change, message in [({"format_version": 3}, "upgrade ucr"), ({"figures": ["kv_mb"]}, "do not fit")]:
        kept.write_text(json.dumps(stored | change))
        with pytest.raises(InputError, match=message):
            read_results(kept)


def dots(**factors):
    return [Dot(dict(zip(factors, values, strict=True)), []) for values in product(*factors.values())]


def test_a_grid_is_plotted_against_its_numeric_factor_and_a_search_against_each():
    assert arrange(dots(k=[4, 12], window=[32, 64, 128], one=[1])) == [PanelRow("window", "k", {})]
    assert arrange(dots(rule=["a", "b", "c"], k=[4, 12], gate=[True, False])) == [
        PanelRow("k", "rule", {"gate": gate}) for gate in (True, False)
    ]
    drawn = dots(lr=[0.1, 0.2, 0.3], k=[4, 12])[1:]
    assert arrange(drawn) == [PanelRow(key, None, {}, is_joined=False) for key in ("lr", "k")]


@pytest.mark.slow
def test_a_grids_plot_has_a_line_with_intervals_for_each_value(tmp_path, monkeypatch):
    points = {f"{k}-{w}": {"top_k": k, "window": w} for k in (4, 12) for w in (128, 32, 64)}
    found = [scores(EDITS / 2 + x["top_k"] / x["window"], name) for name, x in points.items()]
    changes = {"variants": {name: [] for name in points}, "points": points, "scores": found}
    drawn = []
    monkeypatch.setattr(Figure, "savefig", lambda canvas, path, **_: drawn.append(canvas) or path.touch())
    plot(replace(results(4), **changes), tmp_path / "plot.png")
    axes = drawn[0].axes[0]
    assert (axes.get_xlabel(), [line.get_label() for line in axes.lines]) == ("window", ["4", "12"])
    assert axes.lines[1].get_xydata() == pytest.approx(np.array([[w, 0.225 + 12 / w] for w in (32, 64, 128)]))
    assert axes.collections[0].get_segments()[0][:, 1] == pytest.approx(
        estimate(found[1:2], "text_edit").interval
    )
