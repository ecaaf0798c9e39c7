import io
from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from data_synth.curate import duplicates, sampling
from data_synth.curate.content import plain, script
from data_synth.curate.disagreement import disagreement
from data_synth.curate.duplicates import Originals, fingerprint, resemblance
from data_synth.curate.filters import FILTERS, find_fault
from data_synth.curate.links import End, carry_links, lost_links
from data_synth.curate.look import Look
from data_synth.curate.sampling import cluster, draw, trim
from data_synth.curate.views import VIEWS
from ucr import Block
from ucr.nano import pages as nano
from ucr.nano import prose

BLOCKS = nano.compose(Random(0))
IMAGE = nano.render(BLOCKS).convert("RGB")
LOOK = Look(IMAGE)
TABLE = "<table><tr><td>Year</td><td>Sum</td></tr><tr><td>2001</td><td>17</td></tr></table>"


def last_as(label="text", text="word", **changes):
    return [*BLOCKS[:-1], replace(BLOCKS[-1], label=label, text=text, **changes)]


def strips(order):
    return [Block("text", "word", (0, 100 * row, 1000, 100 * row + 90)) for row in order]


FAULTY = {
    "impossible_box": last_as(box=(900, 10, 100, 20)),
    "doubled_block": [*BLOCKS, BLOCKS[1]],
    "text_without_ink": [*BLOCKS, Block("page_number", "7", (400, 975, 600, 995))],
    "unlabelled_ink": BLOCKS[:1],
    "garbled_text": last_as(text="(cid:12)(cid:7)\ufffd"),
    "repetition_loop": last_as(text="It began well, " + "and so on, " * 60 + "an"),
    "broken_table": last_as("table", TABLE[:-20]),
    "broken_equation": last_as("equation", r"$$ \frac{a}{b $$"),
    "backward_order": strips([5, 4, 3, 2, 1]),
}


@pytest.mark.parametrize("name", FILTERS)
def test_each_filter_finds_its_own_fault(name):
    assert find_fault(FAULTY[name], LOOK, FILTERS).reason == name.replace("_", " ")


@pytest.mark.parametrize(
    "blocks",
    [
        BLOCKS,
        strips([1, 2, 3, 4, 5]),
        [Block("text", "a label without boxes")],
        last_as(text="Contents " + ". " * 500 + "12"),
        last_as("table", "<table>" + "<tr><td>0</td><td>0</td></tr>" * 200 + "</table>"),
        last_as(
            "table", '<table><tr><td rowspan="3">a<td colspan=2>b<tr><td>c<td>d<tr><td colspan=2></table>'
        ),
        last_as("equation", r"$$ \left\{ \begin{array}{l} a \\{b} \end{array} \right. $$"),
    ],
)
def test_honest_labels_pass(blocks):
    assert find_fault(blocks, LOOK, FILTERS) is None


def test_a_blank_page_passes_only_without_text():
    look = Look(Image.new("RGB", (200, 300), "ivory"))
    assert find_fault([], look, FILTERS) is None
    assert find_fault([Block("text", "Once upon a time")], look, FILTERS).reason == "text without ink"


def test_disagreement_ignores_habits_and_sees_errors():
    one = [Block("text", "Ｔwo words"), Block("table", TABLE), Block("equation", "$$ a + b $$")]
    styled = TABLE.replace("<tr><td>Year</td>", '<thead><tr><th style="x"> Year</th>')
    other = [Block("header", "7"), Block("title", "Two"), Block("text", "words"), Block("table", styled)]
    assert disagreement(one, [*other, Block("equation", r"\[a+b\]")]) == disagreement([], []) == 0
    assert disagreement(one, []) == disagreement([], one) == 1
    assert disagreement(one, other) == pytest.approx(3 / (8 + 13 + 3))
    assert disagreement(BLOCKS, BLOCKS[::-1]) > 0.2
    flat = TABLE.replace("</tr><tr>", "")
    assert plain([Block("table", flat)]) == plain([one[1]])
    assert disagreement([Block("table", flat)], [one[1]]) > 0.2
    extra = Block("table", "<table><tr><td>x</td></tr></table>")
    assert disagreement([extra, one[1]], [one[1]]) == pytest.approx(1 / 14)


PIECES = st.lists(
    st.sampled_from(["<table>", "</table>", "<tr>", "<td rowspan=9>", "<td>", "{", "\\", "é", " "])
)
ANY_BLOCKS = st.lists(
    st.builds(
        Block,
        st.sampled_from(["text", "table", "equation", "image"]),
        PIECES.map("".join),
        st.none() | st.tuples(*[st.integers(-50, 1050)] * 4),
    ),
    max_size=3,
)


@settings(max_examples=40)
@given(ANY_BLOCKS, ANY_BLOCKS)
def test_any_label_can_be_filtered_and_compared(one, other):
    for name in FILTERS:
        find_fault(one, LOOK, [name])
    assert 0 <= disagreement(one, other) <= 1
    assert disagreement(one, one) == 0


def test_scripts():
    assert [script(x) for x in ("Plain 中", "中文的页 ab", "123")] == ["LATIN", "CJK", ""]


def mistyped(text, share, rng):
    wrong = set(rng.sample(range(len(text)), int(share * len(text))))
    return "".join("~" if index in wrong else letter for index, letter in enumerate(text))


def test_hashing_finds_the_duplicates_that_all_pairs_do(tmp_path):
    rng, texts = Random(0), []
    for _ in range(60):
        copy = texts and rng.random() < 0.5
        texts.append(
            mistyped(rng.choice(texts), rng.choice([0.01, 0.03, 0.1]), rng)
            if copy
            else prose.paragraph(rng, 600)
        )
    pages = [fingerprint(b"%d" % index, text, LOOK) for index, text in enumerate(texts)]
    kept = []
    for index, page in enumerate(pages):
        if not any(resemblance(page, pages[other], 0.05) for other in kept):
            kept.append(index)
    originals = Originals(tmp_path / "db", 0.05)
    assert [index for index, page in enumerate(pages) if not originals.admit("p", page)] == kept
    assert 30 < len(kept) < 50


def test_pages_of_one_template_cost_a_bounded_number_of_comparisons(tmp_path, monkeypatch):
    calls = Counter()
    monkeypatch.setattr(duplicates, "resemblance", lambda page, *_: calls.update([page.file]))
    rng, originals = Random(0), Originals(tmp_path / "db", 0.05)
    template = prose.paragraph(rng, 400)
    for index in range(200):
        originals.admit("p", fingerprint(b"%d" % index, template + prose.paragraph(rng, 80), LOOK))
    assert 0 < max(calls.values()) < 50


def test_duplicates_must_say_and_look_the_same(tmp_path):
    def picture(seed):
        return Image.fromarray(
            np.random.default_rng(seed).integers(256, size=(9, 9, 3), dtype=np.uint8)
        ).resize((256, 256), Image.Resampling.NEAREST)

    originals, text = Originals(tmp_path / "db", 0.05), plain(BLOCKS)

    def admit(name, image, text):
        return originals.admit(name, fingerprint(image.tobytes(), text, Look(image)))

    assert not admit("first", IMAGE, text)
    assert "of first" in admit("rescan", IMAGE.rotate(1, fillcolor="white").resize((300, 300)), text[1:])
    assert "the same image" in admit("other label", IMAGE, "nothing alike")
    assert not admit(
        "same layout",
        nano.render([replace(b, text=b.text.swapcase()) for b in BLOCKS]).convert("RGB"),
        text.swapcase(),
    )
    assert not admit("turned", IMAGE.rotate(90), text)
    assert not admit("photo", picture(1), "") and not admit("another photo", picture(2), "")
    assert "of photo" in admit("smaller", picture(1).resize((200, 200)), "")


def test_clusters_follow_the_layout(monkeypatch):
    monkeypatch.setattr(sampling, "FITTED", 16)
    rng, features, columns = Random(0), io.BytesIO(), [1, 1, 1, 2, 2, 3] * 6
    for count in columns:
        image = Image.new("RGB", (120, 160), "white")
        for left in range(0, 120, 120 // count):
            for top in range(10, 150, 4):
                ImageDraw.Draw(image).line(
                    (left + 8, top, left + 120 // count - rng.randint(8, 12), top), "black"
                )
        features.write(Look(image).features().tobytes())
    assert cluster(features, len(columns), 3, 0).tolist() == [count - 1 for count in columns]


@settings(max_examples=40)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.integers(1, 70))
def test_a_draw_is_as_even_as_the_groups_allow(groups, count):
    groups, rows = np.array(groups), np.arange(len(groups))
    drawn = draw(rows, [groups, rows % 3], count)
    assert len(set(drawn)) == len(drawn) == min(count, len(rows))
    taken, had = (np.bincount(x, minlength=4) for x in (groups[drawn], groups))
    assert ((taken == had) | (taken >= taken.max() - 1)).all()


def test_trimming_takes_only_from_an_outsized_group():
    groups = np.array([0] * 90 + [1, 2, 3, 4, 5] * 6)
    assert trim(np.arange(120), [groups], 3).tolist()[:61] == [*range(60), 90]
    assert len(trim(np.arange(120), [groups], 3)) == 90


def test_a_new_label_inherits_the_links_that_leave_the_page():
    top, middle, bottom, note = (block.box for block in strips([0, 1, 2, 9]))
    old = [Block("table", "t", top, appends=True), Block("text", "a", (0, 100, 1000, 290), continues=True)]
    new = [Block("text", "b", middle, appends=True), Block("text", "c", bottom), Block("text", "d", note)]
    carried = carry_links(old, new)
    assert [(x.appends, x.continues) for x in carried] == [(False, False), (False, True), (False, False)]
    assert list(lost_links(old, carried)) == [(-1, End("continues", "table"))]
    assert carry_links(old, [Block("text", "e"), Block("text", "f")])[1].continues


def test_views_differ_and_their_boxes_come_back():
    image = Image.new("RGB", (400, 500), "white")
    image.paste("black", (40, 100, 300, 450))
    shown = [view.show(image) for view in VIEWS]
    assert len({picture.size for picture in shown}) == len(VIEWS)
    for view, picture in zip(VIEWS, shown, strict=True):
        ink = picture.convert("L").point(lambda grey: grey < 128).getbbox()
        box = tuple(round(1000 * x / side) for x, side in zip(ink, picture.size * 2, strict=True))
        assert view.restore([Block("text", "", box)])[0].box == pytest.approx((100, 200, 750, 900), abs=3)
