"""Against the official scorers' recorded results, stage by stage. MPDocBench's come from a rebuilt scorer."""

import json

import pytest
from pytest import approx

from eval.scorer import (
    PROFILES,
    add_cdm,
    breakdown,
    find_prediction,
    load_ground_truth,
    score_unit,
    summarise,
)
from eval.scorer.cut.markdown import cut
from eval.scorer.cut.rows import formula_rows
from eval.scorer.limits import Limits
from eval.scorer.normalise.formulas import normalise_formula
from eval.scorer.normalise.tables import normalise_table
from eval.scorer.normalise.text import TextNormaliser
from eval.scorer.scan import peel
from ucr.metrics.teds import teds

KINDS = {
    "text_all": "text",
    "equation_isolated": "formula",
    "html_table": "table",
    "formula_rescue": "candidate",
}
versions = pytest.mark.parametrize("version", ["v1.5", "v1.6"])
page_sets = pytest.mark.parametrize("name", ["demo", "reference_md", "roughened_md"])


def read(path):
    return json.loads(path.read_bytes())


def close(expected):
    return approx(expected, abs=1e-9)


def assert_cut(markdown, profile, expected):
    assert [element[:5] for element in cut(markdown, profile, Limits())] == [
        (KINDS[e["kind"]], e["start"], e["end"], e["content"], e["sub"] == "equation_inline")
        for e in expected
    ]


def score_folder(truth, folder, profile):
    paths = [(unit, find_prediction(folder, unit)) for unit in load_ground_truth(truth, profile)]
    return [
        score_unit(unit, path.read_text("utf-8") if path else "", profile)
        for unit, path in paths
        if path or profile.scores_missing
    ]


@versions
def test_single_stages(shared_data, version):
    cases, profile = read(shared_data / "omnidocbench/unit_cases.json")[version], PROFILES[version]
    for text, expected in cases["normalise_text"]:
        assert TextNormaliser(profile, Limits())(text) == expected
    for latex, expected in cases["normalise_formula"]:
        assert normalise_formula(latex, profile, Limits()) == expected
    for html, expected in cases["normalise_table"]:
        assert normalise_table(html, profile, Limits()) == expected
    for markdown, expected in cases["split_markdown"]:
        assert_cut(markdown, profile, expected)
    for latex, expected in cases["split_formula_rows"]:
        assert (formula_rows(latex, profile) or [(0, latex)]) == list(map(tuple, expected))
    for case in cases["teds"]:
        tables = [normalise_table(case[side], profile, Limits()) for side in ("pred", "gt")]
        for key in ("teds", "teds_s"):
            assert teds(*tables, key == "teds_s") == close(0 if isinstance(case[key], str) else case[key])


@versions
@page_sets
def test_elements(shared_data, version, name):
    folder = shared_data / "omnidocbench"
    for file, expected in read(folder / f"traces/{name}_{version}_elements.json").items():
        assert_cut((folder / "predictions" / name / file).read_text("utf-8"), PROFILES[version], expected)


@pytest.mark.slow
@versions
@page_sets
def test_pages(shared_data, version, name):
    folder, profile = shared_data / "omnidocbench", PROFILES[version]
    expected = read(folder / "expected.json")["sets"][name][version]
    traces = read(folder / f"traces/{name}_{version}_matches.json")
    scores = score_folder(folder / "OmniDocBench_demo.json", folder / "predictions" / name, profile)
    if profile.revised:  # the recorded CDM of each pair: this checks its inputs and its averaging
        rows = [row for page in traces.values() for row in page.get("formula", [])]
        recorded = {(row["gt_cdm"], row["pred_cdm"]): row["CDM"] for row in rows}
        scores = add_cdm(scores, profile, lambda pairs: [recorded[pair] for pair in pairs])

    assert {score.name for score in scores} == set(expected["per_page"])
    for score in scores:
        page = expected["per_page"][score.name]
        assert score.metrics == close(
            {key: value for key, value in page.items() if not key.endswith("_each")}
        )
        for kind in ("text", "formula", "table"):
            edits = [pair.edits / pair.length for pair in score.pairs if pair.kind == kind]
            assert edits == close([row["Edit_dist"] for row in traces[score.name].get(kind, [])])
        assert not score.limits
    assert summarise(scores, profile) == close(expected["summary"])
    groups = breakdown(scores, profile) | {"ALL": summarise(scores, profile)}
    for label, value in expected["text_edit_by_page_attribute"].items():
        assert groups[label]["text_edit"] == close(value)


@pytest.mark.parametrize("version", ["mpdocbench", "marathon"])
@pytest.mark.parametrize("name", ["faithful", "noisy", "pagewise"])
def test_documents(shared_data, version, name):
    folder, profile = shared_data / "mpdocbench", PROFILES[version]
    expected = read(folder / "expected.json")["sets"][name][version]
    scores = score_folder(folder / "ground_truth.json", folder / "predictions" / name, profile)

    assert [score.name for score in scores] == list(expected["per_document"])
    for score, document in zip(scores, expected["per_document"].values(), strict=True):
        for key in ("text_edit", "truncated_text_edit", "reading_order_edit", "heading_teds", "figure_f1"):
            assert score.metrics.get(key) == close(document[key])
        for kind in ("table", "truncated_table"):
            assert [pair.teds for pair in score.pairs if pair.kind == kind] == close(document[f"{kind}_teds"])
        assert score.formula_pairs == [tuple(map(peel, pair)) for pair in document["formula_pairs"]]
    summary = summarise(scores, profile)
    assert {key: summary[key] for key in expected["summary"]} == close(expected["summary"])
    assert summary["overall"] is summary["formula_cdm"] is None
