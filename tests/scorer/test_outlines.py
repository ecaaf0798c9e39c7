"""Heading TEDS against the package that the official scorers use."""

from random import Random

import pytest
from apted import APTED, Config
from apted.helpers import Tree as Node
from rapidfuzz.distance import Levenshtein

from eval.scorer import PROFILES, score_unit, unit_from_markdown
from eval.scorer.match.distances import ned_matrix
from eval.scorer.measure.headings import Heading, outline
from ucr.metrics.trees import tree_distance


class Costs(Config):
    def rename(self, a, b):
        return Levenshtein.normalized_distance(a.name, b.name)


def nested(headings):
    above = [(0, Node("root"))]
    for level, label in headings:
        above = [entry for entry in above if entry[0] < level]
        above[-1][1].children.append(node := Node(label))
        above.append((level, node))
    return above[0][1]


@pytest.mark.slow
def test_random_outlines_score_as_they_do_officially():
    rng, overstated = Random(0), 0
    for _ in range(100):
        wanted, written = (
            [Heading(rng.randint(1, 4), "".join(rng.choices("abcde", k=5))) for _ in range(count)]
            for count in (17, 11)
        )
        texts = ["".join(f"{'#' * level} {label}\n\n" for level, label in side) for side in (wanted, written)]
        score = score_unit(unit_from_markdown("a", texts[0]), texts[1], PROFILES["mpdocbench"])
        official = APTED(nested(written), nested(wanted), Costs()).compute_edit_distance()
        assert score.metrics["heading_teds"] == pytest.approx(1 - official / 18)
        least = tree_distance(outline(written), outline(wanted), ned_matrix).value
        assert least <= official + 1e-9
        overstated += least < official - 1e-9
    assert overstated  # or a later apted, which gives the least distance, has been installed
