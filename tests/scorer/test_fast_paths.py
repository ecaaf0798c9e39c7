"""Each shortcut gives what the plain statement of its rule gives."""

import re
from functools import cache
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from rapidfuzz.distance import Levenshtein

from eval.scorer import PROFILES, TrueBlock
from eval.scorer.cut.elements import Element
from eval.scorer.cut.markdown import images
from eval.scorer.limits import Limits
from eval.scorer.match.distances import ned, ned_matrix
from eval.scorer.match.lines import MatchLine
from eval.scorer.match.runs import fuse
from eval.scorer.match.sequences import align
from eval.scorer.match.windows import Windows
from eval.scorer.scan import MATHS, spans
from ucr.metrics import trees
from ucr.metrics.trees import Tree, tree_distance


def word(rng, longest, letters="abcde"):
    return "".join(rng.choices(letters, k=rng.randint(1, longest)))


def damaged(text, rng, share):
    return (
        "".join(rng.choice(["", "x", letter * 2]) if rng.random() < share else letter for letter in text)
        or "x"
    )


def window(short, long):
    starts = range(len(long) - len(short) + 1)
    return min(
        (Levenshtein.distance(short, long[i : i + len(short)]) / len(short) for i in starts), default=9
    )


def plain_run(truth, lines, start, locked):
    end = start + 1
    while end < len(lines) and end not in locked:
        run = lines[start:end]
        longer = " ".join([*run, lines[end]])
        if ned(truth, longer) > ned(truth, " ".join(run)) or window(lines[end], truth) >= 0.6:
            break
        if any(window(line, truth) > 0.6 for line in run):
            break
        end += 1
        if len(longer) > len(truth):
            break
    return range(start, end), ned(truth, " ".join(lines[start:end]))


def plain_fuse(truths, lines, threshold):
    locked = {j for j, line in enumerate(lines) if any(ned(truth, line) < threshold for truth in truths)}
    starts = [j for j in range(len(lines)) if j not in locked]
    proposals = [
        min((plain_run(truth, lines, start, locked) for start in starts), key=lambda run: run[1])
        for truth in truths
        if starts and all(ned(truth, line) >= threshold for line in lines)
    ]
    clusters = []
    for run, cost in sorted(proposals, key=lambda proposal: proposal[0].start):
        if not clusters or not any(set(run) & set(other) for other, _ in clusters[-1]):
            clusters.append([])
        clusters[-1].append((run, cost))
    winners = []
    for cluster in clusters:
        alternatives = []
        for run, cost in cluster:
            fitting = [a for a in alternatives if run in a or not any(set(run) & set(other) for other in a)]
            for alternative in fitting:
                alternative[run] = min(cost, alternative.get(run, cost))
            if not fitting:
                alternatives.append({run: cost})
        winners += min(alternatives, key=lambda runs: sum(runs.values()) / len(runs))
    return [run for run in winners if len(run) > 1]


@pytest.mark.slow
@pytest.mark.parametrize("version", ["v1.5", "marathon"])
def test_runs(version):
    rng, profile, fused = Random(0), PROFILES[version], 0
    for _ in range(200):
        truths = [word(rng, 60, rng.choice(["ab", "abcdefgh"])) for _ in range(rng.randint(1, 6))]
        pieces = [piece for truth in truths for piece in re.findall(f".{{1,{rng.randint(2, 40)}}}", truth)]
        lines = [damaged(piece, rng, rng.random() / 2) for piece in pieces if rng.random() < 0.9] or ["a"]
        lines += lines[-rng.randint(1, 4) :] * rng.randint(0, 3)  # a loop
        runs = fuse(truths, lines, ned_matrix(truths, lines), profile, Limits())
        assert [line for run in runs for line in run] == list(range(len(lines)))
        assert [run for run in runs if len(run) > 1] == plain_fuse(truths, lines, profile.lock_threshold)
        fused += len(runs) < len(lines)
    assert fused > 100


@pytest.mark.parametrize("threshold", [0.4, 0.6])
def test_windows(threshold):
    rng = Random(0)
    longs = [word(rng, 150, "abcdefghij中文š") for _ in range(25)]
    shorts = [
        damaged(long[rng.randint(0, 30) : rng.randint(0, 150)], rng, rng.random()) for long in longs * 3
    ]
    windows = Windows(shorts, longs, threshold, lambda cost: None)
    best = np.array([[window(short, long) for long in longs] for short in shorts])
    assert windows.possible[best <= threshold].all() and not windows.possible[best < 9].all()
    for (i, j), value in np.ndenumerate(best):
        assert windows.within(shorts[i], longs[j]) == (value < threshold)
        assert windows.within(shorts[i], longs[j], inclusive=True) == (value <= threshold)


def test_recoded_characters():
    rng, letters = Random(0), [*map(chr, range(0x4E00, 0x5000)), "a", "\0", "𝐱", "\ud800"]
    rows = ["", *(word(rng, longest, letters) for longest in (5, 50, 900) * 6)]
    columns = [damaged(row, rng, 0.3) for row in rows * 8]
    assert len("".join(set(columns))) > 20_000
    assert ned_matrix(rows, columns).tolist() == [[ned(row, column) for column in columns] for row in rows]


def test_sequences():
    rng = Random(0)
    for _ in range(40):
        references, texts = ([word(rng, 8) for _ in range(rng.randint(low, 5))] for low in (1, 0))
        inline = [rng.random() < 0.3 for _ in texts]

        def cheapest(i, j, references=references, texts=texts, inline=inline):
            if i == len(references) or j == len(texts):
                return len(references) - i + len(texts) - j
            ends = [end for end in range(j + 1, len(texts) + 1) if end == j + 1 or not any(inline[j:end])]
            matches = [ned(references[i], " ".join(texts[j:end])) + cheapest(i + 1, end) for end in ends]
            return min(1 + cheapest(i + 1, j), 1 + cheapest(i, j + 1), *matches)

        blocks = [TrueBlock(0, "equation_isolated", text) for text in references]
        elements = [Element("formula", j, j, text, inline[j]) for j, text in enumerate(texts)]
        (rows,) = align(
            *([MatchLine(x.content, x, x) for x in side] for side in (blocks, elements)), Limits()
        )
        skipped = len(texts) - sum(len(row.lines) for row in rows)
        assert sum(row.cost for row in rows) + skipped == approx(cheapest(0, 0))


@settings(max_examples=100)
@given(
    st.lists(
        st.sampled_from(["$", "$$", r"\[", r"\]", r"\(", r"\)", "![", "](", ")", "a", "\n"]), max_size=25
    )
)
def test_scanning(tokens):
    text, maths = "".join(tokens), r"\$\$.*?\$\$|\\\[.*?\\\]|\$.*?\$|\\\(.*?\\\)"
    for found, pattern in [
        (spans(text, MATHS), re.compile(maths, re.S)),
        (spans(text, MATHS, one_line=True), re.compile(maths)),
        (images(text), re.compile(r"!\[.*?\]\(.*?\)")),
    ]:
        assert [span[:2] for span in found] == [match.span() for match in pattern.finditer(text)]


def random_tree(rng, size):
    """A label and a tuple of children."""
    children, size = [], size - 1
    while size:
        children.append(random_tree(rng, taken := rng.randint(1, size)))
        size -= taken
    return word(rng, 3, "ab"), tuple(children)


@cache
def forest_distance(a, b):
    options = []
    if a:
        options.append(forest_distance(a[:-1] + a[-1][1], b) + 1)
    if b:
        options.append(forest_distance(a, b[:-1] + b[-1][1]) + 1)
    if a and b:
        below = forest_distance(a[-1][1], b[-1][1])
        options.append(forest_distance(a[:-1], b[:-1]) + below + ned(a[-1][0], b[-1][0]))
    return min(options, default=0)


def flatten(tree):
    return Tree.walk(tree, lambda node: node[1], lambda node: node[0])


def test_tree_distance():
    rng = Random(0)
    for _ in range(150):
        a, b = (random_tree(rng, rng.randint(1, 14)) for _ in range(2))
        assert tree_distance(flatten(a), flatten(b), ned_matrix) == (
            approx(forest_distance((a,), (b,))),
            True,
        )


def test_trees_past_the_limit_are_compared_in_pieces(monkeypatch):
    rows = [("tr", tuple((f"{row}.{cell}", ()) for cell in range(4))) for row in range(2000)]
    whole, start = flatten(("table", tuple(rows))), flatten(("table", tuple(rows[:10])))
    assert tree_distance(whole, start, ned_matrix) == (approx(1990 * 5), True)
    monkeypatch.setattr(trees, "MAX_PAIRS", 1000)
    assert tree_distance(whole, start, ned_matrix) == (approx(1990 * 5), False)
