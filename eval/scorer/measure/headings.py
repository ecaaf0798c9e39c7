"""Heading TEDS: how close the outline of the predicted headings is to the ground truth's."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from eval.scorer.cut.elements import Element
from eval.scorer.limits import Limits
from eval.scorer.match.distances import ned_matrix
from eval.scorer.records import Unit
from ucr.metrics.trees import Tree, tree_distance

ROOT = "root"


class Heading(NamedTuple):
    level: int
    label: str


def read_heading(paragraph: str) -> Heading | None:
    """Quirk: a heading is its whole paragraph, and a comment in code is one too."""
    if not paragraph.startswith("#"):
        return None
    if paragraph.lstrip("#")[:1].isspace():
        marks, _, label = paragraph.partition(" ")
        return Heading(len(marks), label.strip())
    return Heading(paragraph.count("#"), paragraph.replace("#", "").strip())


def parents(headings: Iterable[Heading]) -> list[int | None]:
    """The index of the nearest earlier heading of a lower level, for each heading."""
    found, above = list[int | None](), list[tuple[int, int]]()
    for index, heading in enumerate(headings):
        while above and above[-1][1] >= heading.level:
            above.pop()
        found.append(above[-1][0] if above else None)
        above.append((index, heading.level))
    return found


def heading_teds(unit: Unit, elements: Iterable[Element], limits: Limits) -> float:
    """Quirk: labels are not normalised, and truncated titles are not joined."""
    reference, prediction = _reference_tree(unit), _predicted_tree(elements)
    distance = tree_distance(prediction, reference, ned_matrix)
    if not distance.exact:
        limits.reached["tree_size"] += 1
    return 1 - distance.value / max(len(reference), len(prediction))


def _predicted_tree(elements: Iterable[Element]) -> Tree:
    headings = [heading for element in elements if (heading := read_heading(element.content))]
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
