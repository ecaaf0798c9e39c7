"""Score one unit through all the stages: cut, normalise, match and measure."""

import re

from eval.scorer.aggregate import pair_totals
from eval.scorer.chains import Truth, join_truncated
from eval.scorer.cut.elements import Element
from eval.scorer.cut.markdown import cut
from eval.scorer.limits import Limits
from eval.scorer.match.distances import assign, ned_matrix
from eval.scorer.match.formulas import match_formulas
from eval.scorer.match.lines import MatchRow, Normaliser, inline_last
from eval.scorer.match.quick import quick_match
from eval.scorer.match.repair import formula_as_text, repair, same_kind
from eval.scorer.match.tables import TableMatcher
from eval.scorer.measure.figures import figure_f1
from eval.scorer.measure.headings import heading_teds
from eval.scorer.measure.pairs import measure, reading_order_edit
from eval.scorer.profiles import FORMULA, TABLE, Profile
from eval.scorer.records import PairKind, Unit, UnitScore

Rows = dict[PairKind, list[MatchRow]]


def score_unit(unit: Unit, markdown: str, profile: Profile) -> UnitScore:
    """Score a prediction on every metric but CDM, which `add_cdm` fills in."""
    limits = Limits()
    markdown = re.sub(r"\r\n?", "\n", limits.clip("prediction_characters", markdown))
    truth, normaliser = join_truncated(unit, profile), Normaliser(profile, limits)
    elements = cut(markdown, profile, limits)

    tables = TableMatcher(truth.tables, elements, profile, limits)
    rows: Rows = {"table": tables.match(truth.tables)}
    mixed = [element for element in elements if element.kind in ("text", "formula")]
    mixed = limits.clip("prediction_lines", mixed + tables.surplus_cells(rows["table"]))
    mixed.sort(key=lambda element: element.start)
    if profile.revised:
        rows |= _match_revised(truth, mixed, elements, normaliser)
        ordered = rows["text"] + rows["formula"] + rows["table"]
    else:
        rows |= _match(truth, mixed, normaliser)
        ordered = [row for row in rows["text"] if row.category != FORMULA]

    metrics = {"reading_order_edit": reading_order_edit(ordered)}
    if profile.documents:
        rows["truncated_text"] = _match_joined(truth, mixed, normaliser)
        rows["truncated_table"] = tables.match([block for block in truth.joined if block.category == TABLE])
        metrics |= {"heading_teds": heading_teds(unit, mixed, limits), "figure_f1": figure_f1(unit, markdown)}
    pairs = tuple(measure(row, kind, profile, limits) for kind in rows for row in rows[kind])
    totals = pair_totals(pairs, profile) | {
        name: (value, 1) for name, value in metrics.items() if value is not None
    }
    return UnitScore(unit.name, unit.attributes, totals, pairs, dict(limits.reached))


def _match(truth: Truth, mixed: list[Element], normaliser: Normaliser) -> Rows:
    truths, lines = normaliser.truth_lines(truth.mixed), normaliser.predicted_lines(inline_last(mixed))
    rows, _ = quick_match(truths, lines, normaliser.profile, normaliser.limits)
    formulas = [row for row in rows if row.category == FORMULA]
    as_text = [formula_as_text(row, normaliser) for row in formulas if row.predicted_kind == "text"]
    return {
        "text": [row for row in rows if row.category != FORMULA] + as_text,
        "formula": [row for row in formulas if row.predicted_kind != "text"],
    }


def _match_revised(
    truth: Truth, mixed: list[Element], elements: list[Element], normaliser: Normaliser
) -> Rows:
    mixed = inline_last(mixed)
    truths, lines = normaliser.truth_lines(truth.mixed), normaliser.predicted_lines(mixed)
    rows, absorbed = quick_match(truths, lines, normaliser.profile, normaliser.limits)
    rows = repair([same_kind(row, normaliser) for row in rows], absorbed, mixed, normaliser)
    formulas = match_formulas(
        normaliser.truth_lines(block for block in truth.mixed if block.category == FORMULA),
        [row for row in rows if row.category == FORMULA],
        [element for element in elements if element.kind in ("formula", "candidate")],
        normaliser,
    )
    return {"text": [row for row in rows if row.category != FORMULA], "formula": formulas}


def _match_joined(truth: Truth, mixed: list[Element], normaliser: Normaliser) -> list[MatchRow]:
    """Match joined text again, one to one. If it is predicted in pieces, only one of them counts."""
    categories = normaliser.profile.truncated_categories
    truths = normaliser.truth_lines(block for block in truth.joined if block.category in categories)
    lines = normaliser.predicted_lines(mixed) if truths else []
    partners = assign(ned_matrix([line.text for line in truths], [line.text for line in lines]))
    return [
        MatchRow.of([line], lines, [partners[i]] if i in partners else []) for i, line in enumerate(truths)
    ]
