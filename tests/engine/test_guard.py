import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ucr.engine.guard import PageGuard

TOKENS = "$Pab"  # the end, the page marker, and text


def run(wishes, pages, cap=9, page_token=1, **repeats):
    """The model wishes for these tokens in turn, and otherwise prefers `b`, then `a`."""
    guard, chosen = PageGuard(pages, cap, eos_token=0, page_token=page_token, **repeats), ""
    for wish in wishes:
        logits = torch.tensor([0.0, 0, 0.5, 1])
        logits[TOKENS.index(wish)] = 2
        chosen += TOKENS[guard.choose(logits)]
    assert all((TOKENS[x.token], TOKENS[x.wanted]) == (chosen[x.at], wishes[x.at]) for x in guard.overruled)
    return chosen, {x.at: x.rule for x in guard.overruled}


@pytest.mark.parametrize(
    ("wishes", "options", "result"),
    [
        ("PaPa$", {"pages": 2}, ("PaPa$", {})),
        ("Pa$Pa$", {"pages": 2}, ("PabPa$", {2: "page_count"})),  # too early an end
        ("PaPaP", {"pages": 2}, ("PaPa$", {})),  # a marker too many
        ("Paaaaaa", {"pages": 2, "cap": 2}, ("PaaPaa$", {3: "cap", 6: "cap"})),
        ("PaaPaa$", {"pages": 2, "cap": 2}, ("PaaPaa$", {})),  # exactly at the cap
        ("aaa", {"pages": 1, "cap": 2, "page_token": None}, ("aa$", {2: "cap"})),
        ("a$", {"pages": 3, "page_token": None}, ("a$", {})),
        ("Paaa$", {"pages": 1, "no_repeat": 2, "window": 9}, ("Paab$", {3: "no_repeat"})),
        ("Paaa$", {"pages": 1, "no_repeat": 2, "window": 9, "repeatable": {2}}, ("Paaa$", {})),
        ("Paabbaa$", {"pages": 1, "no_repeat": 2, "window": 3}, ("Paabbaa$", {})),  # out of the window
    ],
)
def test_guard(wishes, options, result):
    assert run(wishes, **options) == result


def test_the_page_guard_may_force_a_token_that_the_no_repeat_rule_bans():
    assert run("PaPbaP", pages=4, cap=2, no_repeat=2, window=9) == ("PaPbaP", {5: "cap"})
    # Everything is banned: the end by the page count, and the rest as repeats.
    assert run("Pabb", pages=2, no_repeat=1, window=9) == ("PabP", {3: "no_repeat"})


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.integers(2, 4), max_size=30), st.integers(1, 4), st.integers(4, 12))
def test_the_no_repeat_rule_is_its_definition(history, n, window):
    guard = PageGuard(1, 99, 0, None, n, window)
    guard.record(history)
    recent = history[-window:]
    grams = {tuple(recent[at : at + n]) for at in range(len(recent) - n + 1)}
    banned = {token for token in range(5) if (*history[len(history) - n + 1 :], token) in grams}
    assert set(guard._repeats()) == banned


def test_a_model_that_ends_each_page_turns_it_only_with_its_end_token():
    guard = PageGuard(pages=2, cap=99, eos_token=0, page_token=1, ends_each_page=True, opened=1)
    wishes = ([0.0, 2, 1], [2.0, 0, 1], [0.0, 2, 1], [2.0, 0, 1])
    assert [guard.choose(torch.tensor(logits)) for logits in wishes] == [2, 1, 2, 0]
