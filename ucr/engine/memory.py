"""The limits on a batch, and an upper bound on the memory of one prompt's KV cache."""

from typing import NamedTuple

import torch

from ucr.attention.cache import SPARE_FRAMES
from ucr.attention.router_state import SPARE
from ucr.engine.options import Decoding
from ucr.model.base import Model
from ucr.model.decoder import Decoder
from ucr_kernels.transfer import has_own_memory

STEP_TOKENS = 2048  # the most tokens in a decode step; drafts are cut to fit, which bounds the logits
MOST_CHILDREN = 64  # a trunk pauses while it has so many live ones, which bounds its cache
# The caches take this share of a GPU's free memory, or on a small one what the activations leave.
GPU_SHARE, LEAST_SHARE = 0.7, 0.1
ENCODER_BYTES = 2e9  # the memory of one encoder pass over several views
LOGIT_BYTES = 14  # per logit of a full step: in two dtypes, and again in the graphs of drafts


class Limits(NamedTuple):
    batch: int
    branches: int
    memory: float  # in bytes, for all caches


def limits_of(decoding: Decoding, decoder: Decoder) -> Limits:
    """Return the batch's limits. On a GPU the counts are high, so that free memory sizes the batch."""
    default, device = Limits(16, 64, 4e9), decoder.device
    if has_own_memory(device):
        gpu = torch.get_device_module(device)
        # What PyTorch has reserved and does not use is most of the GPU after a training step.
        free = gpu.mem_get_info(device)[0] + gpu.memory_reserved(device) - gpu.memory_allocated(device)
        working = ENCODER_BYTES + STEP_TOKENS * decoder.config.vocab_size * LOGIT_BYTES
        default = Limits(256, 512, min(GPU_SHARE * free, max(free - working, LEAST_SHARE * free)))
    memory = decoding.memory_gb * 1e9 if decoding.memory_gb else default.memory
    return Limits(decoding.batch or default.batch, decoding.branches or default.branches, memory)


def row_bytes(model: Model) -> int:
    """Return the bytes of one token's keys and values in all layers."""
    config = model.config.decoder
    return 2 * config.layers * config.kv_heads * config.head_dim * model.decoder.norm.weight.element_size()


def most_bytes(model: Model, prompt: int, pages: int, cap: int, branches: int | None) -> int:
    """Return the peak bytes of a KV cache with `prompt` prompt tokens, if every page runs to the cap."""
    config = model.config.decoder
    attention = config.attention
    trunk = min(prompt + pages * cap, config.context)
    children = min(branches or MOST_CHILDREN, MOST_CHILDREN) if config.forks else 0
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
