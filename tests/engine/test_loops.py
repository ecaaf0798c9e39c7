import pytest

import ucr
from dictation import dictate
from support import nano_file, random_nano
from ucr.engine.loops import is_looping, looped_blocks, retraced


def loops(text):
    """With a token for each word."""
    words = text.split()
    vocabulary = sorted({*words})
    return is_looping([*map(vocabulary.index, words)], lambda tokens: " ".join(vocabulary[t] for t in tokens))


def test_a_loop_is_text_that_repeats_at_length():
    sentence = " ".join(map(str, range(100))) + " "
    assert loops(sentence + "a b c " * 90)
    assert not loops(sentence * 3 + "a b c " * 80)
    assert [loops(sentence * times) for times in (5, 6)] == [False, True]


@pytest.mark.parametrize(
    ("cell", "row"), [("<td> 0 </td> ", "<tr> {}</tr> "), ("<ecel> ", "{}<nl> ")], ids=["HTML", "OTSL"]
)
def test_a_page_of_equal_cells_is_honest_and_an_endless_table_is_not(cell, row):
    assert not loops(row.format(cell * 20) * 100)
    assert loops(row.format(cell * 20) * 121)
    assert loops(cell * 1600)


def test_blocks_that_go_over_the_same_ground_are_a_loop_and_equal_lines_are_not():
    lines = [ucr.Block("text", "yes / no", (50, top, 900, top + 20)) for top in range(0, 980, 20)]
    again = [ucr.Block("text", f"{n}.", (50 + n, 955, 900, 975)) for n in range(9)]
    assert (looped_blocks(lines), looped_blocks(lines + again)) == (0, 9)
    for container in ("image", "list"):
        assert retraced([ucr.Block(container, "", (0, 0, 1000, 1000)), *lines]) == 0


def test_text_that_repeats_under_new_boxes_is_a_loop():
    blocks = [ucr.Block("text", "ab"[n % 2] * 70, (0, 10 * n, 900, 10 * n + 9)) for n in range(20)]
    assert (looped_blocks(blocks[:12]), looped_blocks(blocks)) == (0, 18)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "chunk_pages", "texts"),
    [
        ("srswa", None, [f"<PAGE>one<PAGE>{'lo' * 999}", "<PAGE>three"]),
        ("srswa", 0, [f"<PAGE>one<PAGE>{'lo' * 144}?three"]),
        ("rswa", None, [f"<PAGE>one<PAGE>{'lo' * 144}?three"]),
    ],
)
def test_a_loop_costs_only_its_page(tmp_path, monkeypatch, rule, chunk_pages, texts):
    nano_file(tmp_path / "book.tiff", 3)
    dictate(monkeypatch, model := random_nano(rule), *texts)
    decoding = ucr.Decoding(chunk_pages=chunk_pages)
    pages = ucr.parse(tmp_path / "book.tiff", model, decoding=decoding, check=False).pages
    assert [(x.raw, x.status) for x in pages] == [("one", "ok"), ("lo" * 144, "truncated"), ("three", "ok")]
    assert [[(x.at, x.rule) for x in page.forced] for page in pages] == [[], [(288, "loop")], []]


@pytest.mark.parametrize(
    ("rest", "status"), [("", "empty_table"), ("<BLOCK>table[0, 9, 99, 99]<FORK><table></table>", "ok")]
)
def test_a_table_that_is_left_empty_is_no_success(tmp_path, monkeypatch, rest, status):
    nano_file(tmp_path / "page.tiff", 1)
    dictate(monkeypatch, model := random_nano("swa"), f"<PAGE><BLOCK>table[0, 0, 99, 99]<FORK>{rest}")
    assert ucr.parse(tmp_path / "page.tiff", model, check=False).pages[0].status == status
