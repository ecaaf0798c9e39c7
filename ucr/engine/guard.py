"""Choosing a branch's tokens. The no-repeat rule applies first and the page guard last, so the guard wins."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor


class Overruled(NamedTuple):
    at: int  # its index among the tokens that the guard has chosen
    token: int
    wanted: int | None  # None: the model was not asked
    rule: str


@dataclass
class PageGuard:
    """Chooses tokens greedily, subject to the page count, the token cap of a page and the no-repeat rule.

    The output must have one page for each input page. So EOS is banned before the last page, and a surplus
    page marker is treated as EOS.
    """

    pages: int
    cap: int  # the most tokens in a page
    eos_token: int
    page_token: int | None  # None: the guard can only end the output
    no_repeat: int = 0  # the length n of a banned n-gram; 0 is off
    window: int = 0  # the tokens in which an n-gram may not recur
    ends_each_page: bool = False  # the model writes EOS after every page, and never a marker
    repeatable: Container[int | None] = ()  # tokens that the no-repeat rule never bans
    opened: int = 0  # markers written so far
    length: int = 0  # tokens since the last marker
    overruled: list[Overruled] = field(default_factory=list)
    _chosen: int = 0
    _cut: str | None = None
    _history: str = ""  # a character for each token, so that str.find does the search

    def cut(self, rule: str, *, is_final: bool = False) -> None:
        """End the page at the next token, and with `is_final` the whole output."""
        self._cut = rule
        if is_final:
            self.pages = self.opened

    def choose(self, logits: Tensor, best: int | None = None) -> int:
        """Choose the next token from logits [vocab]. `best` is their argmax, if the caller already has it."""
        wanted = token = int(logits.argmax()) if best is None else best
        marker = self.page_token if self.opened < self.pages else None  # None: no page is left to open
        repeats, rule = self._repeats(), ""
        if self.ends_each_page and self.page_token is not None:
            banned = [*repeats, self.page_token]  # whose logit is that of the token it was copied from
        else:
            banned = repeats + [self.eos_token] * (marker is not None)
        if token in banned:
            rule = "no_repeat" if token in repeats else "page_count"
            allowed = logits.index_fill(0, logits.new_tensor(banned, dtype=torch.long), -torch.inf)
            token = int(allowed.argmax())
            if token in banned:  # nothing is left
                self._cut = "no_repeat"
        cut = self._cut or ("cap" if self.length >= self.cap else None)
        if cut and (token in banned or token not in (self.eos_token, self.page_token)):
            token, rule = self.eos_token if marker is None else marker, cut
        if token == self.page_token and marker is None:
            # Under SR-SWA a page cannot see that it is the last, so a marker too many is a normal ending.
            token = self.eos_token
        elif token == self.eos_token and marker is not None and self.ends_each_page:
            token = marker
        if rule:
            self.overruled.append(Overruled(self._chosen, token, wanted, rule))
        self.record([token])
        return token

    def record(self, tokens: Iterable[int]) -> None:
        """Count tokens as written."""
        for token in tokens:
            self.remember([token])
            self._chosen += 1
            self.length += 1
            if token == self.page_token:
                self.turn_page()

    def remember(self, tokens: Iterable[int]) -> None:
        """Add tokens to the history of the no-repeat rule."""
        if self.no_repeat:
            self._history = (self._history + "".join(map(chr, tokens)))[-self.window :]

    def turn_page(self) -> None:
        self.opened, self.length, self._cut = self.opened + 1, 0, None

    def _repeats(self) -> list[int]:
        """Return the tokens that would repeat an n-gram within the no-repeat window."""
        history, found = self._history, []
        if not 0 < self.no_repeat <= len(history):
            return []
        prefix, at = history[len(history) - self.no_repeat + 1 :], -1
        while (at := history.find(prefix, at + 1, len(history) - 1)) >= 0:
            found.append(ord(history[at + len(prefix)]))
        return [token for token in found if token not in self.repeatable]
