"""The KV cache of one sample. Under SWA and R-SWA the window is a ring, so the cache stops growing."""

from collections.abc import Callable

import torch
from torch import Tensor

from ucr.attention.config import AttentionConfig
from ucr.attention.layout import Layout, PageTracker
from ucr.attention.rules import block_starts, key_ranges, reference_end


class Rows:
    """Rows [N, ...] written at given slots. The storage grows in steps, and never beyond `limit`."""

    def __init__(self, limit: int | None = None) -> None:
        self.limit = limit
        self.count = 0
        self.storage = torch.empty(0)

    def write(self, slots: Tensor | slice, values: Tensor, count: int) -> Tensor:
        """Store `values`, after which `count` rows are in use, and return those rows."""
        if count > len(self.storage) or not self.count:
            capacity = self.limit or count + count // 8 + 64
            heads, width = values.shape[1:]
            # On a CPU, a head's rows are read fastest when adjacent. Triton would copy them in that order.
            grown = (
                values.new_empty(heads, capacity, width).transpose(0, 1)
                if values.is_cpu
                else values.new_empty(capacity, heads, width)
            )
            if self.count:
                grown[: self.count] = self.storage[: self.count]
            self.storage = grown
        self.storage[slots] = values
        self.count = count
        return self.storage[:count]


class LayerCache:
    def __init__(self, limit: int | None) -> None:
        self.keys, self.values, self.summaries = Rows(limit), Rows(limit), Rows()
        self.open_block = torch.empty(0)  # router keys [< block_size, D] that have no summary yet


class Cache:
    """Takes the whole prompt first and then one token at a time: `advance`, then `store` for each layer."""

    def __init__(self, config: AttentionConfig, layers: int, tracker: PageTracker) -> None:
        self.config = config
        self.tracker = tracker
        # SR-SWA keeps every row, because a fallback query may select any earlier block.
        limit = {"swa": config.window, "rswa": tracker.prompt_length + config.window}.get(config.rule)
        self.limit = limit
        self.layers = [LayerCache(limit) for _ in range(layers)]
        self.block_starts = torch.empty(0, dtype=torch.long)
        self._slots = torch.empty(0, dtype=torch.long)
        self._is_prefill = True

    @property
    def rows(self) -> int:
        """The tokens that the cache holds."""
        return min(self.tracker.length, self.limit or self.tracker.length)

    @property
    def nbytes(self) -> int:
        """The memory that is allocated, router state included."""
        return sum(
            layer.open_block.nbytes
            + sum(x.storage.nbytes for x in (layer.keys, layer.values, layer.summaries))
            for layer in self.layers
        )

    def advance(self, tokens: list[int], device: torch.device) -> tuple[Layout, Tensor]:
        """The layout of the next tokens, and their key ranges [T, R, 2] in the rows that `store` returns."""
        self._is_prefill = self.tracker.length == 0
        if len(tokens) != (self.tracker.prompt_length if self._is_prefill else 1):
            raise ValueError("a cache takes the whole prompt first, and then one token at a time")
        layout = self.tracker.extend(tokens).to(device)
        ranges = key_ranges(self.config, layout)
        self._slots = layout.index
        if self.limit:
            fixed = reference_end(self.config, layout)
            ring = fixed + (layout.index - fixed) % self.config.window
            self._slots = ring.where(layout.index >= fixed, layout.index)[-self.limit :]
            if not self._is_prefill:
                ranges = ranges.new_tensor([[[0, self.rows]]])  # the ring holds just what the rule reads
        if self.config.rule == "srswa":
            self.block_starts = torch.cat([self.block_starts.to(device), block_starts(self.config, layout)])
        return layout, ranges

    def store(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Keep the new keys and values [T, heads, D], and return all that the new queries can read."""
        state, kept = self.layers[layer], slice(-len(self._slots), None)
        all_keys = state.keys.write(self._slots, keys[kept], self.rows)
        all_values = state.values.write(self._slots, values[kept], self.rows)
        return (keys, values) if self._is_prefill else (all_keys, all_values)

    def store_router_keys(self, layer: int, keys: Tensor, summarise: Callable[[Tensor], Tensor]) -> Tensor:
        """Keep the new router keys [T, D], and return the summaries [B, D] of all complete blocks."""
        state, size = self.layers[layer], self.config.block_size
        state.open_block = torch.cat([state.open_block.to(keys.device), keys])
        blocks = len(self.block_starts)
        if (new := blocks - state.summaries.count) or self._is_prefill:
            complete = state.open_block[: new * size].view(new, size, keys.shape[1])
            state.summaries.write(slice(blocks - new, blocks), summarise(complete)[:, None], blocks)
            state.open_block = state.open_block[new * size :].clone()
        return state.summaries.storage[:blocks, 0]
