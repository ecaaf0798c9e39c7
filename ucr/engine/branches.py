"""The state of a page during decoding: a stretch of the trunk, and the children that it forked."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from ucr.attention.layout import PageTracker, Place
from ucr.engine.guard import Overruled, PageGuard

CUTS = ("cap", "loop", "forks", "budget")  # the rules that lose text


@dataclass(eq=False)
class Branch:
    tracker: PageTracker  # has not yet advanced past `pending`
    guard: PageGuard
    pending: int  # chosen, and not yet fed
    page: "OpenPage"
    number: int = 0  # a child's number, from 1 in the order of the forks
    tokens: list[int] = field(default_factory=list)  # the tokens chosen, without EOS
    hidden: Tensor | None = None  # the state [C] that chose `pending`
    place: int = 0  # its position in the page's text, for drafts
    is_live: bool = True
    ended: bool = False  # whether the model itself chose to end it

    def overruled(self, start: int, end: int) -> list[Overruled]:
        """Return the guard's overrides within tokens[start:end], with indices counted from `start`."""
        return [x._replace(at=x.at - start) for x in self.guard.overruled if start <= x.at < end]


@dataclass(eq=False)
class OpenPage:
    index: int  # the page's index in the prompt
    start: int  # in the trunk's tokens. They end with the marker of the next page, if there is one.
    end: int | None = None  # None while the trunk is on this page
    children: list[Branch] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)  # the layout of the tokens fed, in all its branches
    is_cut: bool = False
    may_loop: bool = False  # its last block repeated an earlier one, when it was last parsed

    @property
    def is_finished(self) -> bool:
        return self.end is not None and not any(child.is_live for child in self.children)

    def allowance(self, budget: int) -> int:
        """Return the length to which children are cut, longest first, so that together they fit the budget.

        It only falls as they grow, and its final value does not depend on the order in which they ran.
        """
        lengths = sorted(len(child.tokens) for child in self.children)
        left = budget
        for index, length in enumerate(lengths):
            if length > (share := left // (len(lengths) - index)):
                return share
            left -= length
        return budget


def splice(
    trunk: Sequence[int],
    overruled: Sequence[Overruled],
    children: Sequence[tuple[Sequence[int], Sequence[Overruled]]],
    fork_token: int,
    child_token: int,
) -> tuple[list[int], list[Overruled]]:
    """Replace the i-th <FORK> by <CHILD> and the i-th child. The guard's overrides move with their tokens."""
    tokens: list[int] = []
    moved, places, contents = [], [], iter(children)
    for token in trunk:
        places.append(len(tokens))
        if token != fork_token:
            tokens.append(token)
        elif content := next(contents, None):
            moved += [x._replace(at=x.at + len(tokens) + 1) for x in content[1]]
            tokens += [child_token, *content[0]]
    places.append(len(tokens))  # the place of EOS
    return tokens, sorted(moved + [x._replace(at=places[x.at]) for x in overruled], key=lambda x: x.at)
