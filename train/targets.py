"""Send each sample's target from the rank that tokenised it to the ranks that train on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist

from train import ranks
from ucr.runtime.ranks import connect


@dataclass(frozen=True)
class Target:
    holder: int  # the rank that has its tokens
    length: int
    tokens: np.ndarray | None = None  # [length] in int32, on that rank


def deliver_targets(rows: Sequence[Sequence[Target | None]], sp: int) -> dict[int, list[np.ndarray | None]]:
    """Exchange a step's targets, and return the tokens of this rank's rows by row number.

    All ranks call this. Each group of `sp` neighbouring ranks takes a row in turn.
    """
    me, count = ranks.rank(), ranks.world_size()
    mine = range(len(rows))[me // sp :: count // sp]
    sent: list[list[np.ndarray]] = [[] for _ in range(count)]
    expected: list[list[int]] = [[] for _ in range(count)]
    for number, row in enumerate(rows):
        first = number * sp % count
        for target in filter(None, row):
            if target.tokens is not None:
                for reader in set(range(first, first + sp)) - {me}:
                    sent[reader].append(target.tokens)
            elif number in mine:
                expected[target.holder].append(target.length)
    received = [iter(part) for part in _exchange(sent, expected)] if count > 1 else []

    def tokens_of(target: Target) -> np.ndarray:
        return next(received[target.holder]) if target.tokens is None else target.tokens

    return {number: [tokens_of(target) if target else None for target in rows[number]] for number in mine}


def _exchange(sent: list[list[np.ndarray]], expected: list[list[int]]) -> list[list[np.ndarray]]:
    """Send the arrays `sent[r]` to rank r, and receive from it arrays of the lengths `expected[r]`."""
    outgoing = np.concatenate([np.empty(0, np.int32), *(tokens for part in sent for tokens in part)])
    incoming = np.empty(sum(map(sum, expected)), np.int32)
    dist.all_to_all_single(
        torch.from_numpy(incoming),
        torch.from_numpy(outgoing),
        [sum(part) for part in expected],
        [sum(map(len, part)) for part in sent],
        connect(),
    )
    arrays = iter(np.split(incoming, np.cumsum([length for part in expected for length in part], dtype=int)))
    return [[next(arrays) for _ in part] for part in expected]
