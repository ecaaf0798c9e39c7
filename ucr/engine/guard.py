"""The page-count guard: the model writes as many pages as it was given, and none runs past the cap."""

from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass
class PageGuard:
    """Chooses each token greedily, within the rules. Without a page token the output counts as one page."""

    pages: int
    cap: int  # tokens a page
    eos_token: int
    page_token: int | None
    opened: int = 0  # markers written so far
    forced: int = 0  # tokens that were not the model's first choice
    capped: set[int] = field(default_factory=set)  # pages that were cut off, from 0
    _length: int = 0  # tokens since the last marker

    def choose(self, logits: Tensor) -> int:
        """[vocab] -> the next token."""
        best = token = int(logits.argmax())
        marker = self.page_token if self.opened < self.pages else None  # None: no page is left to open
        if best == self.eos_token and marker is not None:
            token = int(logits.index_fill(0, logits.new_tensor(best, dtype=torch.long), -torch.inf).argmax())
        if token == self.page_token and marker is None:
            # Under SR-SWA a page cannot see that it is the last, so a marker too many is a normal ending.
            best = token = self.eos_token
        if self._length >= self.cap and token not in (self.eos_token, self.page_token):
            self.capped.add(max(self.opened - 1, 0))
            token = self.eos_token if marker is None else marker

        self.forced += token != best
        self.opened += token == self.page_token
        self._length = 0 if token == self.page_token else self._length + 1
        return token
