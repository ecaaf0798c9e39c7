"""Edit distance between ordered trees: Zhang and Shasha's algorithm, a row of its tables at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]
# The cost, from 0 to 1, of turning each label of the first list into each label of the second.
Relabel = Callable[[list[Any], list[Any]], Matrix]

MAX_PAIRS = 64_000_000  # the most pairs of nodes; each takes 8 bytes
MAX_STEPS = 400_000_000  # entries of the dynamic programme
_ROW_OVERHEAD = 1000  # what NumPy's calls for one row cost, in entries


@dataclass(frozen=True)
class Tree:
    """Nodes in postorder. The subtree of node i is the nodes from `leftmost[i]` to i."""

    labels: list[Any]
    leftmost: list[int]

    @classmethod
    def walk(cls, root: Any, children: Callable[[Any], Iterable[Any]], label: Callable[[Any], Any]) -> "Tree":
        tree, stack = cls([], []), [(root, iter(children(root)), 0)]
        while stack:
            node, remaining, first = stack[-1]
            if (child := next(remaining, None)) is not None:
                stack.append((child, iter(children(child)), len(tree)))
            else:
                stack.pop()
                tree.labels.append(label(node))
                tree.leftmost.append(first)
        return tree

    def __len__(self) -> int:
        return len(self.labels)

    def keyroots(self) -> list[list[int]]:
        """Group the inner nodes that are the root or have a left sibling by how many such nest below."""
        highest = {first: node for node, first in enumerate(self.leftmost) if first < node}
        levels: list[list[int]] = []
        for node in sorted(highest.values()):
            below = [depth for depth, level in enumerate(levels) if level[-1] >= self.leftmost[node]]
            depth = max(below, default=-1) + 1
            if depth == len(levels):
                levels.append([])
            levels[depth].append(node)
        return levels

    def pieces(self, size: int) -> Iterator["Tree"]:
        """Yield stretches of `size` nodes, each under a copy of the root."""
        for start in range(0, len(self) - 1, size):
            end = min(start + size, len(self) - 1)
            leftmost = [max(first - start, 0) for first in self.leftmost[start:end]]
            yield Tree([*self.labels[start:end], self.labels[-1]], [*leftmost, 0])


class Distance(NamedTuple):
    value: float
    exact: bool  # False if the trees were past the limits, and were compared piece by piece


def tree_distance(a: Tree, b: Tree, relabel: Relabel) -> Distance:
    """Return the edit distance of two trees. Insertion and deletion cost 1, and equal labels must cost 0."""
    if a == b:
        return Distance(0.0, True)
    if len(a) * len(b) <= MAX_PAIRS and _steps(a, b) <= MAX_STEPS:
        return Distance(_zhang_shasha(a, b, relabel), True)
    size, root = 4096, Tree(a.labels[-1:], [0])
    while True:
        pairs = list(zip_longest(a.pieces(size), b.pieces(size), fillvalue=root))
        if size == 1 or sum(_steps(*pair) for pair in pairs) <= MAX_STEPS:
            return Distance(sum(_zhang_shasha(*pair, relabel) for pair in pairs), False)
        size //= 2


def _steps(a: Tree, b: Tree) -> int:
    if len(a) > len(b):
        a, b = b, a
    rows = sum(node - a.leftmost[node] + 1 for level in a.keyroots() for node in level)
    return rows * sum(
        _ROW_OVERHEAD + sum(node - b.leftmost[node] for node in level) for level in b.keyroots()
    )


def _zhang_shasha(a: Tree, b: Tree, relabel: Relabel) -> float:
    if len(a) > len(b):  # few long rows are quicker than many short ones
        a, b = b, a
    # A cost of relabelling is read once, to find the distance of the two subtrees, which takes its place.
    distances = relabel(a.labels, b.labels)
    _fill_leaves(distances, a, b)
    _fill_leaves(distances.T, b, a)
    rows = sorted(node for level in a.keyroots() for node in level)
    for level in b.keyroots():
        columns = _Columns.of(b, level)
        for keyroot in rows:
            _fill_forests(distances, a, keyroot, columns)
    return float(distances[-1, -1])


def _fill_leaves(distances: Matrix, a: Tree, b: Tree) -> None:
    """Fill in the distances of a's leaves.

    A leaf becomes the cheapest node of the other subtree, and the rest is inserted.
    """
    leaves = [node for node, first in enumerate(a.leftmost) if first == node]
    for node in reversed(range(len(b))):  # parents first, while their descendants still hold costs
        if (first := b.leftmost[node]) < node:
            distances[leaves, node] = distances[leaves, first : node + 1].min(axis=1) + node - first


class _Columns(NamedTuple):
    """The tables of several disjoint keyroots side by side. Each opens with a column for the empty forest."""

    node: NDArray[np.intp]  # the last node of the column's forest
    size: NDArray[np.float64]  # of that forest
    before: NDArray[np.intp]  # the column of that forest without the last node's subtree
    empty: NDArray[np.intp]  # the columns of the empty forests
    whole: NDArray[np.intp]  # the columns whose forest is the subtree of an inner node
    ramp: NDArray[np.float64]  # rises by 1 a column, and between tables by more than any entry can save

    @classmethod
    def of(cls, tree: Tree, keyroots: list[int]) -> "_Columns":
        leftmost = np.array(tree.leftmost)
        widths = keyroots - leftmost[keyroots] + 2
        empty = np.cumsum(widths) - widths
        start, first = np.repeat(empty, widths), np.repeat(leftmost[keyroots], widths)
        size = np.arange(len(start)) - start
        node = first + np.maximum(size - 1, 0)
        whole = np.flatnonzero((leftmost[node] == first) & (size > 1))
        return cls(node, size * 1.0, start + leftmost[node] - first, empty, whole, 2.0 * start + size)


def _fill_forests(distances: Matrix, a: Tree, keyroot: int, columns: _Columns) -> None:
    first, row = a.leftmost[keyroot], columns.size
    inner = columns.node[columns.whole]
    waiting = {a.leftmost[node]: node for node in range(first, keyroot + 1)}  # the last reader of each row
    before: dict[int, Matrix] = {}
    for node in range(first, keyroot + 1):
        leaf = a.leftmost[node]
        if leaf == node:
            before[leaf] = row.take(columns.before)
        earlier = before.pop(leaf) if waiting[leaf] == node else before[leaf]
        mapped = earlier + distances[node].take(columns.node)
        subtree = leaf == first and node > first
        if subtree:
            mapped[columns.whole] = row[columns.whole - 1] + distances[node, inner]
        mapped[columns.empty] = np.inf
        # Insertions chain along the row: a running minimum, once the ramp has taken out their cost.
        row = np.minimum.accumulate(np.minimum(mapped, row + 1) - columns.ramp) + columns.ramp
        if subtree:
            distances[node, inner] = row[columns.whole]
