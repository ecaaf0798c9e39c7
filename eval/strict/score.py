"""Compute the metrics of two aligned documents."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from rapidfuzz.distance import Levenshtein

from eval.scorer import Pair, Rules, Unit, UnitScore
from eval.scorer.aggregate import Totals, pair_totals
from eval.scorer.limits import Limits
from eval.scorer.measure.figures import figure_f1
from eval.scorer.records import INVENTED
from eval.strict.content import Item, read_items
from eval.strict.edits import Comparison, charge_insertions
from eval.strict.stream import Stream
from eval.strict.structure import group_tables, heading_teds, predicted_latex, table_scores

STRICT = Rules(
    "strict",
    metrics=(
        "text_edit",
        "number_error_rate",
        "formula_edit",
        "formula_cdm",
        "table_teds",
        "table_teds_s",
        "table_edit",
        "reading_order_edit",
        "heading_teds",
        "figure_f1",
    ),
    documents=True,
    scores_missing=True,
)
MOVED = 0.5  # what a right character earns in a block that is out of order


def score_markdown(unit: Unit, reference: Sequence[Item], markdown: str = "") -> UnitScore:
    """Score predicted Markdown against reference items. `unit` supplies the document's name and figures."""
    score = score_items(reference, read_items(markdown))
    figures = {} if (f1 := figure_f1(unit, markdown)) is None else {"figure_f1": (f1, 1)}
    return replace(score, name=unit.name, totals=score.totals | figures)


def score_items(reference: Sequence[Item], prediction: Sequence[Item], ordered: bool = True) -> UnitScore:
    """Compute every metric but CDM, which `add_cdm` fills in.

    `ordered` says that the reference is in reading order.
    """
    limits = Limits()
    comparison = Comparison(
        *(Stream.of([x.text for x in side], [x.maths for x in side]) for side in (reference, prediction))
    )
    if comparison.approximated:
        limits.reached["alignment"] = comparison.approximated
    homes = comparison.homes()
    pairs, invented = _pairs(comparison, reference, prediction, homes[1])

    # What each block loses of Overall, in characters.
    losses = {index: float(pair.edits) for index, pair in pairs.items()}
    for index in comparison.moved if ordered else ():
        losses[index] += (1 - MOVED) * (pairs[index].length - pairs[index].edits)
    for wanted, written in group_tables(reference, prediction, homes):
        teds, teds_s = table_scores([reference[n] for n in wanted], [prediction[n] for n in written], limits)
        for index in wanted:
            pairs[index] = replace(pairs[index], teds=teds, teds_s=teds_s)
            losses[index] = max(losses[index], (1 - teds) * pairs[index].length)
        for index in () if wanted else written:  # an invented table, or text that was forced into one
            invented[index] = replace(invented.get(index, _NO_TABLE), teds=0.0, teds_s=0.0)
            for home, characters in _aligned_with(comparison, index).items():
                losses[home] = max(losses[home], characters)

    every = (*pairs.values(), *invented.values())
    length = sum(pair.length for pair in every)
    loss = sum(losses.values()) + sum(pair.edits for pair in invented.values())
    totals: Totals = {"overall": (100 * (1 - loss / max(length, 1)), 1)} | pair_totals(every, STRICT)
    numbers = comparison.numbers()
    if count := max(map(len, numbers)):
        totals["number_error_rate"] = (_number_errors(*numbers, ordered), count)
    metrics = {
        "text_edit": None if length else 0.0,  # two empty documents agree
        "reading_order_edit": _reading_order_edit(comparison),
        "heading_teds": heading_teds(reference, prediction, limits),
    }
    totals |= {name: (value, 1) for name, value in metrics.items() if value is not None}
    return UnitScore("", (), totals, every, dict(limits.reached))


_NO_TABLE = Pair("table", INVENTED, "", "", 0, 0)


def _pairs(
    comparison: Comparison, reference: Sequence[Item], prediction: Sequence[Item], homes: dict[int, int]
) -> tuple[dict[int, Pair], dict[int, Pair]]:
    """Return a pair for each item of the reference, and one for each predicted item with invented text."""
    wanted, written = comparison.reference, comparison.prediction
    inserted_before = np.append(0, np.cumsum(comparison.inserted)).tolist()
    slips, invented = Counter[int](), dict[int, Pair]()
    stretches: dict[int, list[int]] = defaultdict(list)  # places in the prediction that belong to each item
    passages: dict[int, list[str]] = defaultdict(list)
    for start, end, owner, follows in charge_insertions(comparison, reference, prediction, homes):
        count, index = inserted_before[end] - inserted_before[start], int(written.items[start])
        if owner is not None:
            slips[owner] += count
            stretches[owner] += [start, end - 1]
        elif count:
            page = None if follows is None else reference[follows].page
            pair = invented.get(index) or Pair(prediction[index].kind, INVENTED, "", "", 0, 0, page)
            invented[index] = replace(pair, edits=pair.edits + count, length=pair.length + count)
            passages[index].append(written.shown(start, end))
    invented = {n: replace(pair, prediction="".join(passages[n])) for n, pair in invented.items()}

    edits, lengths = (np.bincount(wanted.items, mask) for mask in (comparison.wrong, comparison.counted))
    pairs = {}
    for index, (start, end) in sorted(wanted.extents().items()):
        item, partners = reference[index], comparison.partners[start:end]
        partners = partners[partners >= 0]
        places = stretches[index] + partners[:1].tolist() + partners[-1:].tolist()
        first, last = min(places, default=0), max(places, default=-1) + 1
        count, sides = (
            int(edits[index]) + slips[index],
            (wanted.shown(start, end), written.shown(first, last)),
        )
        if item.kind == "formula":
            aligned = [prediction[n] for n in np.unique(written.items[partners])]
            sides = item.formulas[0], predicted_latex(item, aligned) if count else item.formulas[0]
        category = "title" if item.level else item.kind
        pairs[index] = Pair(item.kind, category, *sides, count, int(lengths[index]) + slips[index], item.page)
    return pairs, invented


def _aligned_with(comparison: Comparison, predicted: int) -> Counter[int]:
    """Count the characters of each reference item that are aligned with one item of the prediction."""
    sources = comparison.sources[comparison.prediction.items == predicted]
    sources = sources[sources >= 0]
    return Counter(comparison.reference.items[sources[comparison.counted[sources]]].tolist())


def _number_errors(wanted: list[str], written: list[str], ordered: bool) -> int:
    if ordered:
        return Levenshtein.distance(wanted, written, score_hint=64)
    return max(len(wanted), len(written)) - (Counter(wanted) & Counter(written)).total()


def _reading_order_edit(comparison: Comparison) -> float | None:
    """Return the edit distance between the reference's order of blocks and the prediction's."""
    extents, places = comparison.reference.extents(), {}
    for index, (start, end) in extents.items():
        partners = comparison.partners[start:end]
        partners = partners[partners >= 0]
        if 2 * len(partners) >= end - start > 0:
            places[index] = comparison.prediction.places[partners[len(partners) // 2]]
    found = sorted(places, key=places.__getitem__)
    return Levenshtein.normalized_distance(sorted(extents), found) if extents else None
