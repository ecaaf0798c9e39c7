"""Measure how far apart two labels of one page are, with metrics like OmniDocBench's."""

from collections.abc import Iterator, Sequence

from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist
from scipy.optimize import linear_sum_assignment

from data_synth.curate.content import plain
from ucr.document import Block
from ucr.document.maths import bare
from ucr.document.tables import Cell, read_table, write_table
from ucr.metrics.teds import teds

Part = tuple[float, int]  # a distance from 0 to 1, and the characters that it stands for


def disagreement(one: Sequence[Block], other: Sequence[Block]) -> float:
    """Return a distance from 0 to 1, from the edit distances of text and equations and each table's TEDS.

    The parts are weighted by length, so that one small equation does not decide a page of prose.
    """
    parts = [_edit(_prose(one), _prose(other)), _edit(_latex(one), _latex(other)), *_tables(one, other)]
    return sum(distance * size for distance, size in parts) / max(sum(size for _, size in parts), 1)


def _edit(one: str, other: str) -> Part:
    return Levenshtein.normalized_distance(one, other), max(len(one), len(other))


def _prose(blocks: Sequence[Block]) -> str:
    return plain(block for block in blocks if block.label not in ("table", "equation"))


def _latex(blocks: Sequence[Block]) -> str:
    return "".join("".join(bare(block.text) for block in blocks if block.label == "equation").split())


def _tables(*labels: Sequence[Block]) -> Iterator[Part]:
    """Pair the tables by their text and yield each distance. An unpaired table counts as wholly wrong."""
    tables = [[block for block in blocks if block.label == "table"] for blocks in labels]
    texts = [[plain([table]) for table in side] for side in tables]
    pairs = linear_sum_assignment(cdist(texts[0], texts[1], scorer=Levenshtein.normalized_distance))
    for i, j in zip(*pairs, strict=True):
        similarity = teds(_skeleton(tables[0][i].text), _skeleton(tables[1][j].text))
        yield 1 - max(similarity, 0), max(len(texts[0][i]), len(texts[1][j]), 1)
    for side, paired in zip(texts, pairs, strict=True):
        yield from ((1, len(text) or 1) for index, text in enumerate(side) if index not in paired)


def _skeleton(html: str) -> str:
    """Strip a table of `thead`, `th`, styles and white space, in which labellers have their own habits."""
    rows = [
        [Cell("".join(cell.html.split()), False, cell.colspan, cell.rowspan) for cell in row.cells]
        for row in read_table(html).rows
    ]
    return write_table(rows or [[Cell(html)]])
