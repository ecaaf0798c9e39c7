"""Heading TEDS: how close the outline of the predicted headings is to the ground truth's."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from apted import APTED, Config

from eval.scorer.cut.elements import Element
from eval.scorer.limits import Limits
from eval.scorer.match.distances import ned, ned_matrix
from eval.scorer.records import Unit
from ucr.metrics.trees import Tree, tree_distance

ROOT = "root"


class Heading(NamedTuple):
    level: int
    label: str


def read_heading(paragraph: str) -> Heading | None:
    """Parse a paragraph as a heading, if it is one.

    Quirk: a heading is its whole paragraph, and a comment in code counts as one too.
    """
    if not paragraph.startswith("#"):
        return None
    if paragraph.lstrip("#")[:1].isspace():
        marks, _, label = paragraph.partition(" ")
        return Heading(len(marks), label.strip())
    return Heading(paragraph.count("#"), paragraph.replace("#", "").strip())


def parents(headings: Iterable[Heading]) -> list[int | None]:
    """Return for each heading the index of the nearest earlier heading of a lower level."""
    found, above = list[int | None](), list[tuple[int, int]]()
    for index, heading in enumerate(headings):
        while above and above[-1][1] >= heading.level:
            above.pop()
        found.append(above[-1][0] if above else None)
        above.append((index, heading.level))
    return found


def heading_teds(unit: Unit, elements: Iterable[Element], limits: Limits) -> float:
    """Return the TEDS of the two outlines.

    Quirk: labels are not normalised, and truncated titles are not joined.
    """
    reference = _reference_tree(unit)
    prediction = outline([heading for element in elements if (heading := read_heading(element.content))])
    return 1 - _official_distance(prediction, reference, limits) / max(len(reference), len(prediction))


class _Node(NamedTuple):
    label: str
    children: list["_Node"]
    height: int


class _Costs(Config):
    def rename(self, a: _Node, b: _Node) -> float:
        return ned(a.label, b.label)


def _official_distance(a: Tree, b: Tree, limits: Limits) -> float:
    """Return the tree edit distance as the official scorers compute it, within the size limits.

    Quirk: with fractional costs, apted 1.0.3 sometimes misses the cheapest edits of a deep tree.
    """
    if a == b:
        return 0
    roots = _nested(a), _nested(b)
    height = max(root.height for root in roots)
    if limits.allow("outline_pairs", len(a) * len(b)) and limits.allow("outline_depth", height):
        return APTED(*roots, _Costs()).compute_edit_distance()
    distance = tree_distance(a, b, ned_matrix)
    if not distance.exact:
        limits.reached["tree_size"] += 1
    return distance.value


def _nested(tree: Tree) -> _Node:
    waiting: list[tuple[int, _Node]] = []  # the subtrees whose parents have not come yet
    for index, (label, first) in enumerate(zip(tree.labels, tree.leftmost, strict=True)):
        children = []
        while waiting and waiting[-1][0] >= first:
            children.append(waiting.pop()[1])
        height = max((child.height + 1 for child in children), default=0)
        waiting.append((index, _Node(label, children[::-1], height)))
    return waiting[0][1]


def outline(headings: Sequence[Heading]) -> Tree:
    children = defaultdict(list)
    for index, parent in enumerate(parents(headings)):
        children[ROOT if parent is None else parent].append(index)
    return Tree.walk(ROOT, children.__getitem__, lambda node: ROOT if node == ROOT else headings[node].label)


def _reference_tree(unit: Unit) -> Tree:
    labels = {
        block.id: block.content for block in unit.blocks if block.category == "title" and block.id != ROOT
    }
    links = [
        (parent, child)
        for parent, child in unit.outline
        if child in labels and (parent == ROOT or parent in labels)
    ]
    parent_of = {parent: ROOT for parent, _ in links if parent != ROOT} | {
        child: parent for parent, child in links
    }
    children = defaultdict(list)
    for child in sorted(parent_of, key=lambda child: (isinstance(child, str), child)):
        children[parent_of[child]].append(child)
    return Tree.walk(ROOT, children.__getitem__, lambda node: labels.get(node, ROOT))
