"""The rules that no recorded result covers, on small invented units."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from eval.scorer import (
    PROFILES,
    TrueBlock,
    Unit,
    UnitScore,
    add_cdm,
    block_breakdown,
    score_unit,
    summarise,
    unit_from_markdown,
)
from eval.scorer.cut.rows import cases_as_arrays
from support import ROOT, python
from ucr.errors import InputError
from ucr.metrics.teds import teds

FIRST, SECOND, THIRD = (
    "The quick brown fox jumps.",
    "Pack my box with liquor jugs.",
    "How vexingly zebras run!",
)
TABLE = "<table><tr><td>a</td><td>b</td></tr><tr><td>1</td><td>2</td></tr></table>"
FORMULA = "equation_isolated"
REFERENCE = [
    f"# Report\n\n{FIRST} With $x^2$.\n\n$$E = mc^2$$\n\n![](page1_100_100_500_500.jpg)",
    f"## Results\n\n| h | i |\n|---|---|\n| 1 | 2 |\n\n{SECOND}\n\n{TABLE}\n\n## Outlook\n\n{THIRD}",
]


def unit(*blocks, **fields):
    pairs = [block if isinstance(block, tuple) else ("text_block", block) for block in blocks]
    return Unit(
        "a.jpg", tuple(TrueBlock(n, *pair, order=n, page=n) for n, pair in enumerate(pairs, 1)), **fields
    )


def metrics(truth, markdown, version):
    return score_unit(truth, markdown, PROFILES[version]).metrics


@pytest.mark.parametrize(("version", "joined"), [("v1.5", "abbc"), ("v1.6", "abc"), ("mpdocbench", "abc")])
def test_chains(version, joined):
    score = score_unit(unit("a", "b", "c", truncated=((1, 2), (2, 3))), "", PROFILES[version])
    assert [(pair.reference, pair.page) for pair in score.pairs if pair.kind == "text"] == [(joined, 1)]


def test_only_v16_honours_ignore():
    truth = unit(FIRST, SECOND, THIRD, truncated=((2, 3),))
    truth = replace(truth, blocks=(*truth.blocks[:2], replace(truth.blocks[2], ignore=True)))
    assert metrics(truth, FIRST, "v1.6")["text_edit"] == 0
    assert metrics(truth, FIRST, "v1.5")["text_edit"] > 0.5


def test_a_merged_paragraph_and_invented_text_cost_nothing():
    markdown = f"{FIRST} {SECOND}\n\n{THIRD}\n\n0123456789"
    assert metrics(unit(FIRST, SECOND, THIRD), markdown, "v1.5") == {"text_edit": 0, "reading_order_edit": 0}


def test_surplus_tables_become_text_before_v16():
    truth, markdown = unit(("table", TABLE), FIRST), f"{TABLE}\n\n<table><tr><td>{FIRST}</td></tr></table>"
    assert [metrics(truth, markdown, version)["text_edit"] for version in ("v1.5", "v1.6")] == [0, 1]


def test_latex_tables():
    latex = "\\begin{tabular}{c} a \\end{tabular}\n\n" * 2
    scores = [score_unit(unit(("table", TABLE)), latex + TABLE, PROFILES[v]) for v in ("v1.5", "v1.6")]
    assert [(score.metrics["table_teds"], score.limits) for score in scores] == [
        (0, {}),
        (1, {}),
    ]


def test_v16_reads_a_latex_table_as_its_html():
    latex = r"""\begin{table}[h]\centering\begin{tabular}{|l|p{2cm}|r|}\hline
        \multirow{2}{*}{\textbf{R\&D}} & \multicolumn{2}{c}{Share (\%)} \\ \cline{2-3}
        & $x^2$ & 5 \\[2pt] Total & \$7 \\ \hline \end{tabular}\end{table}"""
    html = (
        '<table><tr><td rowspan="2">R&amp;D</td><td colspan="2">Share (%)</td></tr>'
        "<tr><td><math alttext='x^{2}'></math></td><td>5</td></tr>"
        "<tr><td>Total</td><td>$7</td><td></td></tr></table>"
    )
    assert metrics(unit(("table", html)), latex, "v1.6")["table_teds"] == 1


def test_marathon_leaves_deep_maths_alone():
    markdown = "$" + "{" * 11 + r"\alpha" + "}" * 11 + "$ rays"
    assert metrics(unit("α rays"), markdown, "mpdocbench")["text_edit"] == 0
    assert metrics(unit("alpha rays"), markdown, "marathon")["text_edit"] == 0


def test_local_repair_joins_a_title_whose_half_is_locked():
    truth = unit("of the results", ("title", "Summary table of the results"))
    markdown = "of the results\n\nSummary table\n\nof the results"
    assert metrics(truth, markdown, "v1.5")["text_edit"] > 0.2
    assert metrics(truth, markdown, "v1.6")["text_edit"] == 0


@pytest.mark.parametrize(
    ("references", "markdown"),
    [
        (["$$a+b=c$$", "$$d+e=f$$"], r"$$\begin{aligned} a+b&=c \\ d+e&=f \end{aligned}$$"),
        ([r"$$\begin{aligned} a+b&=c \\ d+e&=f \end{aligned}$$"], "$$a+b=c$$\n\n$$d+e=f$$"),
        ([r"$$3 \times 4 = 12$$"], "3 × 4 = 12"),
        ([r"$$\begin{matrix} p=1 \\ q=2 \end{matrix}$$", "$$zzz=3$$"], r"$$p=1 \\ q=2 \\ zzz=3$$"),
    ],
)
def test_v16_matches_formulas_at_any_granularity(references, markdown):
    truth = unit(*((FORMULA, latex) for latex in references))
    assert metrics(truth, markdown, "v1.6")["formula_edit"] == 0
    assert metrics(truth, markdown, "v1.5").get("formula_edit") != 0


def test_cases_that_list_statements_become_arrays():
    listing, branches = r"\begin{cases} a \\ b \end{cases}", r"\begin{cases} a & x \\ b & y \end{cases}"
    array = r"\left\{\begin{array}{l} a \\ b \end{array}\right."
    assert cases_as_arrays(listing + r" \implies c") == array + r" \implies c"
    for kept in (listing, branches + r" \implies c"):
        assert cases_as_arrays(kept) == kept


def test_teds_reads_bare_tables():
    assert teds(TABLE.replace(">2<", ">23<"), TABLE) == approx(1 - 0.5 / 6)
    assert teds(TABLE.replace(">2<", ">23<"), TABLE, structure_only=True) == 1
    assert [teds(broken, TABLE) for broken in ("", "prose", TABLE.replace("<td>", "<td colspan=x>"))] == [
        0
    ] * 3


def test_outline_with_a_cycle_and_a_title_that_is_only_a_parent():
    truth = unit(*(("title", label) for label in "ABCD"), outline=((1, 2), (3, 4), (4, 3)))
    assert metrics(truth, "# A\n\n## B", "mpdocbench")["heading_teds"] == 1
    assert metrics(truth, "# A\n\n# B", "mpdocbench")["heading_teds"] == approx(1 / 3)


def test_reference_markdown():
    truth, markdown = unit_from_markdown("my.report", REFERENCE), "\n\n".join(REFERENCE)
    assert truth.stem == "my.report"
    score = score_unit(truth, markdown.replace("\n", "\r\n"), PROFILES["marathon"])
    assert len(score.metrics) == 8
    assert score.metrics == {metric: 0 if metric.endswith("_edit") else 1 for metric in score.metrics}
    assert [pair.page for pair in score.pairs if pair.kind == "text"] == [1, 1, 2, 2, 2, 2]
    assert metrics(truth, markdown.replace("page1_", "page2_"), "marathon")["figure_f1"] == 0
    with pytest.raises(InputError, match="LaTeX table"):
        unit_from_markdown("a", r"\begin{tabular}{c} a \end{tabular}")


@pytest.mark.parametrize(("version", "mean"), [("v1.5", 0.5), ("mpdocbench", 1 / 3)])
def test_cdm_and_teds_weigh_pages_or_items(version, mean):
    profile, blocks = PROFILES[version], [("table", TABLE), (FORMULA, "$$x$$")]
    scores = [score_unit(unit(*blocks), f"{TABLE}$$x$$", profile), score_unit(unit(*blocks * 2), "", profile)]
    scores = add_cdm(scores, profile, lambda pairs: [float(a == b) for a, b in pairs])
    summary = summarise(scores, profile)
    assert (summary["table_teds"], summary["formula_cdm"], summary["overall"]) == approx((mean, mean, None))
    with pytest.raises(ValueError, match="3 pairs"):
        add_cdm(scores, profile, lambda pairs: [1.0])


def test_overall_gives_the_published_marathon_row():
    edits = {"text_edit": 1 - 0.896, "truncated_text_edit": 1 - 0.877, "reading_order_edit": 1 - 0.853}
    others = {"formula_cdm": 0.8793, "table_teds": 0.7481, "truncated_table_teds": 0.7111}
    others |= {"figure_f1": 0.7179, "heading_teds": 0.482}
    score = UnitScore("a", (), {metric: (value, 1) for metric, value in (edits | others).items()}, ())
    assert summarise([score], PROFILES["marathon"])["overall"] == approx(77.06, abs=0.01)


def test_block_breakdown():
    blocks = [
        TrueBlock(n, "text_block", text, n, attributes=("font: serif",))
        for n, text in ((1, FIRST), (2, "42"))
    ]
    score = score_unit(Unit("a.jpg", tuple(blocks)), FIRST, PROFILES["v1.6"])
    assert block_breakdown([score]) == {"font: serif": {"pairs": 2, "text_edit": 0.5}}


TOKENS = r"""$ $$ \[ \] \( \) { } \\ & | # ![ ]( ) <table> </table> <tr> <td> </td> <div> <![ <!-- &#0;
``` --- \begin{array}{l} \end{array} \begin{cases} \end{cases} \begin{aligned} \end{aligned}
\frac \tag{1} \quad \text{ \Rightarrow x=1 2+2=4 Report fox 中"""


@pytest.mark.slow
@settings(max_examples=100)
@given(
    st.lists(st.sampled_from([*TOKENS.split(), "\n", "\n\n", " ", "\0", "\ud800"]), min_size=15, max_size=60)
)
@pytest.mark.parametrize("version", ["v1.5", "v1.6", "marathon"])
def test_any_prediction_gets_a_score_that_survives_json(version, tokens):
    score = score_unit(unit_from_markdown("a", REFERENCE), "".join(tokens), PROFILES[version])
    assert all(0 <= value <= 1 for metric, value in score.metrics.items() if metric.endswith("_edit"))
    assert UnitScore.from_dict(json.loads(json.dumps(score.to_dict()))) == score


@pytest.mark.slow
def test_the_scorer_imports_no_torch():
    python("-c", "import sys, eval.scorer; sys.exit('torch' in sys.modules)", cwd=ROOT)
