import pytest
import torch

from ucr.engine.guard import PageGuard

TOKENS = "$Pab"  # the end, the page marker, and text


def run(wishes, pages, cap=9, page_token=1):
    """The model wishes for these tokens in turn, and its second choice is always `b`."""
    guard, chosen = PageGuard(pages, cap, eos_token=0, page_token=page_token), ""
    for wish in wishes:
        logits = torch.tensor([0.0, 0, 0, 1])
        logits[TOKENS.index(wish)] = 2
        chosen += TOKENS[guard.choose(logits)]
    return chosen, guard.forced, guard.capped


@pytest.mark.parametrize(
    ("wishes", "settings", "result"),
    [
        ("PaPa$", {"pages": 2}, ("PaPa$", 0, set())),
        ("Pa$Pa$", {"pages": 2}, ("PabPa$", 1, set())),  # too early an end
        ("PaPaP", {"pages": 2}, ("PaPa$", 0, set())),  # a marker too many
        ("Paaaaaa", {"pages": 2, "cap": 2}, ("PaaPaa$", 2, {0, 1})),
        ("PaaPaa$", {"pages": 2, "cap": 2}, ("PaaPaa$", 0, set())),  # exactly at the cap
        ("aaa", {"pages": 1, "cap": 2, "page_token": None}, ("aa$", 1, {0})),
        ("a$", {"pages": 3, "page_token": None}, ("a$", 0, set())),
    ],
)
def test_guard(wishes, settings, result):
    assert run(wishes, **settings) == result
