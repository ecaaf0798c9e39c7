"""Match tables one to one, with no threshold."""

from functools import cache

import numpy as np

from eval.scorer.cut.elements import Element
from eval.scorer.cut.latex_tables import latex_table_html
from eval.scorer.limits import Limits
from eval.scorer.match.distances import assign, ned_matrix
from eval.scorer.match.lines import MatchLine, MatchRow
from eval.scorer.normalise.tables import cell_texts, normalise_table
from eval.scorer.profiles import Profile
from eval.scorer.records import TrueBlock


def _as_html(table: Element) -> Element:
    if table.kind == "table":
        return table
    return table._replace(kind="table", content=latex_table_html(table.content, like_latexml=True))


class TableMatcher:
    def __init__(
        self, truths: list[TrueBlock], elements: list[Element], profile: Profile, limits: Limits
    ) -> None:
        self.truths, self.profile, self.limits = truths, profile, limits
        self._normalise = cache(lambda html: normalise_table(html, profile, limits))
        # Quirk: without a table in the ground truth, predicted ones are discarded, whatever they hold.
        tables = [e for e in elements if e.kind in ("table", "latex_table") and truths]
        html = [table for table in tables if table.kind == "table"]
        if profile.revised:
            self.tables = [_as_html(table) for table in limits.clip("prediction_tables", tables)]
        else:  # Quirk: a majority of LaTeX tables makes every table score 0.
            self.tables = limits.clip("prediction_tables", html) if 2 * len(html) >= len(tables) else []
        sides = ([table.content for table in side] for side in (truths, self.tables))
        references, texts = ([*map(self._normalise, side)] if profile.revised else side for side in sides)
        self._costs = (
            ned_matrix(references, texts)
            if len(truths) * len(texts) > 1
            else np.zeros((len(truths), len(texts)))
        )

    def match(self, truths: list[TrueBlock]) -> list[MatchRow]:
        """Return a matched row for each of these tables of the ground truth."""
        partners = assign(self._costs[[self.truths.index(truth) for truth in truths]])
        rows = []
        for number, truth in enumerate(truths):
            indices = [partners[number]] if number in partners else []
            lines = [
                MatchLine(self._normalise(t.content), t, t) for t in (self.tables[index] for index in indices)
            ]
            reference = MatchLine(self._normalise(truth.content), truth, truth)
            rows.append(
                MatchRow([reference], lines, indices, reference.text, lines[0].text if lines else "", 0)
            )
        return rows

    def surplus_cells(self, rows: list[MatchRow]) -> list[Element]:
        """Return the cells of unmatched predicted tables, which the scorers before v1.6 match as text."""
        if self.profile.revised:
            return []
        used = {index for row in rows for index in row.indices}
        texts = cache(lambda html: cell_texts(html, self.limits))
        surplus = [table for index, table in enumerate(self.tables) if index not in used]
        return [
            table._replace(kind="text", content=text) for table in surplus for text in texts(table.content)
        ]
