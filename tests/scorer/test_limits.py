"""Hostile sizes get a score, and whatever a limit changed is counted."""

import pytest
from pytest import approx

from eval.scorer import PROFILES, TrueBlock, Unit, score_unit, unit_from_markdown
from eval.scorer.limits import LIMITS
from ucr.metrics import trees

TEXT = "The quick brown fox jumps over the lazy dog, and then over the cat."
TABLE = "<table><tr><td>a</td><td>b</td></tr></table>"
PAGE = f"# Foxes\n\n{TEXT}\n\n$$E = mc^2$$\n\n{TABLE}\n\n"
TRUTH = unit_from_markdown("a", PAGE)


def score(markdown, version="v1.6"):
    return score_unit(TRUTH, markdown, PROFILES[version])


@pytest.mark.parametrize(
    ("name", "size", "markdown"),
    [
        ("prediction_characters", 20, PAGE),
        ("prediction_lines", 2, PAGE),
        ("prediction_tables", 1, PAGE * 2),
        ("table_tags", 5, PAGE),
        ("inline_maths", 5, r"The $\alpha$ fox"),
        ("formula_characters", 3, r"The $\alpha$ fox"),
        ("formula_depth", 0, "$$E = mc^{a_{b_{2}}}$$"),
        ("run_search", 1, "12\n\n" + TEXT.replace(" ", "\n\n")),
        ("containment", 0, PAGE.replace("Foxes\n\n", "Foxes ")),
        ("local_repair", 1, "Wolves\n\nBears\n\nOwls"),
        ("formula_search", 1, PAGE),
    ],
    ids=lambda value: str(value)[:22],
)
def test_each_limit_is_counted(monkeypatch, name, size, markdown):
    assert score(markdown).limits == {}
    monkeypatch.setitem(LIMITS, name, size)
    assert score(markdown).limits[name] > 0


def test_large_trees_are_counted(monkeypatch):
    monkeypatch.setattr(trees, "MAX_PAIRS", 1)
    monkeypatch.setitem(LIMITS, "outline_pairs", 1)
    limits = score(PAGE.replace(">a<", ">c<").replace("Foxes", "Boxes"), "marathon").limits
    assert limits == {"outline_pairs": 1, "tree_size": 2}


@pytest.mark.parametrize(("depth", "limit"), [(30, "inline_maths"), (3000, "formula_depth")])
def test_unclosed_fractions(depth, limit):
    assert score(PAGE + "so $" + r"\frac{" * depth + "$", "v1.5").limits == {limit: 1}


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["over the ", "over the\n\n", r"\[", "![", "| a | b |\n", r"\text{"])
def test_a_looping_megabyte(loop):
    metrics = score(PAGE + loop * (1_000_000 // len(loop))).metrics
    assert (metrics["text_edit"], metrics["formula_edit"], metrics["table_teds"]) == (0, 0, 1)


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["<!--", '<a b="'])
def test_a_table_that_loops_on_a_broken_tag(loop):
    result = score(PAGE.replace(">b<", f">b{loop * 200_000}<"))
    assert result.metrics["table_teds_s"] == 1 and "table_tags" in result.limits


@pytest.mark.slow
def test_a_table_of_5000_cells():
    rows = ["<tr>" + "".join(f"<td>{row}.{cell}</td>" for cell in range(20)) + "</tr>" for row in range(250)]
    truth = Unit("a.jpg", (TrueBlock(1, "table", f"<table>{''.join(rows)}</table>", 1),))
    result = score_unit(truth, f"<table>{''.join(rows[:100] + rows[101:])}</table>", PROFILES["v1.6"])
    assert (result.metrics["table_teds"], result.limits) == (approx(249 / 250), {})
