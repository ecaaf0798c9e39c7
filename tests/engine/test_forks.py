import pytest

from dictation import changed, dictate
from engine.prompts import PLAIN, chatty, decoded
from ucr.engine.memory import row_bytes
from ucr.engine.options import Decoding
from ucr.engine.scheduler import Engine

HEADER = "<BLOCK>t"


def write(monkeypatch, trunk, children, decoding=PLAIN, cap=900, pages=1):
    model = changed(chatty("srswa", forks=True), max_page_tokens=cap)
    dictate(monkeypatch, model, "<PAGE>" + trunk.replace("F", f"{HEADER}<FORK>"), *children)
    done = decoded(model, (30,) * pages, decoding)
    return done, [page.raw.split(f"{HEADER}<CHILD>")[1:] for page in done.pages]


def test_children_run_side_by_side_and_are_spliced_in_order(monkeypatch):
    texts = ["the first and much the longest", "a <FORK> stays", "", "last"]
    done, pages = write(monkeypatch, "FF<PAGE>FF", texts, pages=2)
    assert pages == [texts[:2], texts[2:]]
    assert done.steps == 4 + len(texts[0]) + 1  # to its <FORK>, then its tokens and its end


def test_a_child_shares_its_prefix():
    model = chatty("full", forks=True)
    done = decoded(model, (900,))
    assert len(done.children) > 1
    assert done.peak_bytes < 1.5 * 900 * row_bytes(model)


def test_children_go_first_within_the_limit(monkeypatch):
    seen, schedule = [], Engine._schedule

    def spy(engine, running):
        chosen = schedule(engine, running)
        seen.append("".join("t" if branch is x.trunk else "c" for x, branch in chosen))
        return chosen

    monkeypatch.setattr(Engine, "_schedule", spy)
    texts = [f"child number {n} of them" for n in range(5)]
    assert write(monkeypatch, "FFFFF", texts, Decoding(draft="none", branches=2))[1] == [texts]
    assert {*seen} >= {"t", "ct", "cc"}
    assert max(map(len, seen)) == 2


def test_a_looping_child_harms_only_its_block(monkeypatch):
    done, pages = write(monkeypatch, "FFF<PAGE>F", ["one", "lo" * 999, "three", "four"], pages=2)
    assert pages == [["one", "lo" * 144, "three"], ["four"]]
    assert [(page.status, [x.rule for x in page.forced]) for page in done.pages] == [
        ("truncated", ["loop"]),
        ("ok", []),
    ]


@pytest.mark.parametrize("branches", [1, 64])
def test_the_budget_cuts_the_longest_children_whatever_their_order(monkeypatch, branches):
    texts = ["0123456789" * 9, "short", "abcdefghij" * 4]
    done, pages = write(monkeypatch, "FFF", texts, Decoding(draft="none", branches=branches), cap=65)
    assert pages == [[texts[0][:30], "short", texts[2][:30]]]
    assert [(x.rule, x.wanted) for x in done.pages[0].forced] == [("budget", "0"), ("budget", "a")]
    assert done.pages[0].status == "truncated"


def test_the_cap_on_forks_ends_the_page(monkeypatch):
    decoding = Decoding(draft="none", max_forks=2)
    done, pages = write(monkeypatch, "FFF?F", "abc", decoding, pages=2)
    assert pages == [["a", f"b{HEADER}"], ["c"]]
    assert [(page.status, len(page.forced)) for page in done.pages] == [("truncated", 1), ("ok", 0)]
