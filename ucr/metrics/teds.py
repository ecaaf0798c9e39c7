"""Tree-edit-distance similarity of two HTML tables (Zhong et al., 2020), as OmniDocBench computes it."""

from typing import Any, NamedTuple

import numpy as np
from lxml import etree
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from ucr.metrics.trees import Matrix, Tree, tree_distance


class Similarity(NamedTuple):
    value: float
    exact: bool  # False past the size limits of `ucr.metrics.trees`


class _Label(NamedTuple):
    shape: tuple[str, int, int]  # tag, colspan and rowspan
    tokens: str | tuple[str, ...]  # of a cell: its characters and inner tags


def teds(prediction: str, reference: str, structure_only: bool = False) -> float:
    """Return the TEDS of two HTML tables, which is 1 if they are equal and can be negative.

    It is 0 if either side has no table or a malformed span. Only `td` is a cell, and `thead` and `tbody` are
    nodes, so give both sides the same conventions. With `structure_only` (TEDS-S), every cell counts as
    empty.
    """
    return table_similarity(prediction, reference, structure_only).value


def table_similarity(prediction: str, reference: str, structure_only: bool = False) -> Similarity:
    """Return `teds`, and whether it is exact."""
    try:
        (a, a_size), (b, b_size) = _read(prediction, structure_only), _read(reference, structure_only)
    except (ValueError, etree.LxmlError):
        return Similarity(0.0, True)
    if not (size := max(a_size, b_size)):
        return Similarity(0.0, True)
    distance = tree_distance(a, b, _relabel)
    return Similarity(1 - distance.value / size, distance.exact)


def _read(html: str, structure_only: bool) -> tuple[Tree, int]:
    parser = etree.HTMLParser(remove_comments=True, encoding="utf-8")
    root = etree.fromstring(html.encode(errors="replace"), parser)
    if root is None or (table := root.find("body/table")) is None:
        raise ValueError("no table")

    def label(node: Any) -> _Label:
        if node.tag != "td":
            return _Label((node.tag, 0, 0), "")
        shape = ("td", int(node.get("colspan", "1")), int(node.get("rowspan", "1")))
        return _Label(shape, "" if structure_only else _tokens(node))

    tree = Tree.walk(table, lambda node: () if node.tag == "td" else node.iterchildren("*"), label)
    # Quirk: the size counts the tags inside cells, which are no nodes of the tree, and leaves out the root.
    return tree, sum(1 for _ in table.iterdescendants("*"))


def _tokens(cell: Any) -> str | tuple[str, ...]:
    if not len(cell):
        return cell.text or ""
    tokens: list[str] = []
    for event, node in etree.iterwalk(cell, events=("start", "end")):
        if event == "start":
            tokens += [f"<{node.tag}>", *(node.text or "")]
        else:
            tokens += [f"</{node.tag}>", *(node.tail or "" if node.tag != "td" else "")]
    return tuple(tokens[1:-1])


def _relabel(rows: list[_Label], columns: list[_Label]) -> Matrix:
    tokens = [[label.tokens for label in labels] for labels in (rows, columns)]
    costs = cdist(*tokens, scorer=Levenshtein.normalized_distance, dtype=np.float64)
    ids: dict[tuple[str, int, int], int] = {}
    a, b = (np.array([ids.setdefault(label.shape, len(ids)) for label in side]) for side in (rows, columns))
    costs[a[:, None] != b] = 1
    return costs
