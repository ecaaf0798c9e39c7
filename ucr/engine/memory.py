"""What the caches may take together, and what one prompt's may come to."""

import torch

from ucr.attention.cache import SPARE_FRAMES
from ucr.attention.router_state import SPARE
from ucr.model.base import Model

CPU_BUDGET = 4e9
GPU_SHARE = 0.7  # of its free memory; the rest is for activations


def default_budget(device: torch.device) -> float:
    return GPU_SHARE * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else CPU_BUDGET


def row_bytes(model: Model) -> int:
    """Of one token's keys and values in all layers."""
    config = model.config.decoder
    return 2 * config.layers * config.kv_heads * config.head_dim * model.decoder.norm.weight.element_size()


def most_bytes(model: Model, prompt: int, pages: int, cap: int, branches: int) -> int:
    """The peak of a cache whose prompt has so many tokens, if every page runs to the cap."""
    config = model.config.decoder
    attention = config.attention
    trunk, children = min(prompt + pages * cap, config.context), branches if config.forks else 0
    spare = (SPARE_FRAMES + 1) * attention.block_size
    rows = attention.visibility.most_rows(prompt, trunk)
    if rows == trunk:  # nothing is freed
        rows = (trunk + bool(children) * cap + children * spare) * 9 // 8  # storage grows by eighths
    elif children:  # each has two windows
        rows = (rows + spare + 2 * children * (attention.window + spare)) * 9 // 8
    # While the storage is replaced, one of its tensors exists twice.
    size = (rows + spare) * row_bytes(model) * (2 * config.layers + 1) // (2 * config.layers)
    if attention.visibility.selects or attention.scheme.separates_pages:
        size += attention.window * row_bytes(model) * 2  # the text tail of the chunk before
    if attention.visibility.selects:
        vectors = prompt + attention.window + trunk // attention.block_size + 3 * SPARE
        size += vectors * config.layers * attention.router_dim * torch.float32.itemsize
    return size
