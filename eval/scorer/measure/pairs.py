"""Edit distance and TEDS of a row, and the reading order of all rows."""

from dataclasses import replace

from rapidfuzz.distance import Levenshtein

from eval.scorer.limits import Limits
from eval.scorer.match.lines import MatchRow
from eval.scorer.normalise.formulas import strip_tags
from eval.scorer.normalise.tables import repair_spans
from eval.scorer.profiles import TABLE, Profile
from eval.scorer.records import Pair, PairKind
from eval.scorer.scan import peel
from ucr.metrics.teds import table_similarity


def measure(row: MatchRow, kind: PairKind, profile: Profile, limits: Limits) -> Pair:
    raw = row.raw_reference, row.raw_prediction
    # Quirk: a side that was normalised to nothing is compared as it was written.
    reference, prediction = row.reference or raw[0], row.prediction or raw[1]
    if kind == "formula":
        raw = _for_cdm(raw[0], profile), _for_cdm(raw[1], profile)
    edits = Levenshtein.distance(reference, prediction, score_hint=64)
    length = max(len(reference), len(prediction))
    first = row.truths[0].source
    attributes = tuple(dict.fromkeys(label for line in row.truths for label in line.source.attributes))
    pair = Pair(kind, row.category, *raw, edits, length, first.page, attributes)
    if row.category != TABLE:
        return pair
    tables = [
        repair_spans(table) if profile.repairs_spans else table for table in (row.prediction, row.reference)
    ]
    teds, teds_s = (
        table_similarity(tables[0], tables[1], structure_only) for structure_only in (False, True)
    )
    if not teds.exact:
        limits.reached["tree_size"] += 1
    return replace(pair, teds=teds.value, teds_s=teds_s.value)


def _for_cdm(latex: str, profile: Profile) -> str:
    return strip_tags(peel(latex)).strip() if profile.revised else peel(latex)


def reading_order_edit(rows: list[MatchRow]) -> float | None:
    """Return the edit distance between the true order of the blocks and their order in the prediction."""

    def orders(rows: list[MatchRow]) -> list[float]:
        return [line.slot.order for row in rows for line in row.truths if line.slot.order]

    # Quirk: the first predicted table never gets a position, so even a perfect page with a table loses.
    placed = [row for row in rows if row.lines and not (row.category == TABLE and row.indices == [0])]
    reference = sorted(orders(rows))
    prediction = orders(sorted(placed, key=lambda row: row.lines[0].slot.start))
    ranks = {order: rank for rank, order in enumerate(reference)}
    if not ranks:
        return None
    return Levenshtein.normalized_distance([ranks[o] for o in reference], [ranks[o] for o in prediction])
