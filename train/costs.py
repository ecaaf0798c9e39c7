"""Estimate a step's cost from the model's shapes: FLOPs for MFU, and memory for a dry run."""

import re
import resource
import sys
import time
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from train.batches import Totals
from train.config import TrainConfig
from train.logits import LOGIT_CHUNK
from train.loss import trains_drafts
from ucr.model.base import Model
from ucr.model.config import DecoderConfig
from ucr.model.unlimited.encoder import PATCHES_PER_PASS, SCORES_PER_GPU_PASS, SCORES_PER_PASS

# Dense bf16, from the makers' data sheets.
PEAK_FLOPS = {"H[128]00 PCIe": 756e12, "H[128]00": 989e12, "A[18]00": 312e12}


@dataclass(frozen=True)
class Arithmetic:
    """The decoder's forward and backward FLOPs. The encoder, routers and recomputation are not counted."""

    per_token: float
    per_supervised_token: float
    per_key: float

    @staticmethod
    def of(model: Model) -> "Arithmetic":
        decoder, config = model.decoder, model.config.decoder
        per_token, moe = 0.0, config.moe
        for name, weight in decoder.layers.named_parameters():
            used = moe.experts_per_token / moe.experts if moe and ".experts." in name else 1
            per_token += (4 + 2 * weight.requires_grad) * weight.numel() * used * (weight.ndim > 1)
        head = (decoder.lm_head or decoder.embed_tokens).weight
        per_key = 12 * config.layers * config.heads * config.head_dim
        per_supervised = (4 + 2 * head.requires_grad) * head.numel()
        if decoder.mtp and config.mtp and trains_drafts(decoder):
            block = sum(weight.numel() for weight in decoder.mtp.parameters() if weight.ndim > 1)
            per_supervised += config.mtp.depth * (per_supervised + 6 * block)
        return Arithmetic(per_token, per_supervised, per_key)

    def flops(self, totals: Totals, keys_per_query: float) -> float:
        per_token = self.per_token + self.per_key * keys_per_query
        return totals.tokens * per_token + totals.supervised_tokens * self.per_supervised_token


@cache
def peak_flops(device: torch.device, dtype: torch.dtype) -> float:
    """Return a known GPU's published peak FLOP/s, or else measure the device's rate on a matmul."""
    on_gpu = device.type == "cuda"
    name = torch.cuda.get_device_name(device) if on_gpu and dtype == torch.bfloat16 else ""
    if known := [rate for pattern, rate in PEAK_FLOPS.items() if re.search(pattern, name)]:
        return known[0]
    side, seconds = 4096 if on_gpu else 384, []
    x = torch.linspace(-1, 1, side * side, device=device).view(side, side).to(dtype)
    for _ in range(8):
        started = time.perf_counter()
        (x @ x)[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return 2 * side**3 / min(seconds)


def peak_memory(device: torch.device) -> int:
    """Return the peak memory so far in bytes: of the tensors on a GPU, or of the whole process on a CPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def estimate_memory(model: Model, config: TrainConfig, ranks: int, uses_zero: bool) -> dict[str, float]:
    """Estimate each rank's peak tensor memory in bytes, assuming full rows and an even expert load."""
    trainer, decoder = config.trainer, model.config.decoder
    size, tokens = 2 if trainer.precision == "bf16" else 4, config.longest_row / config.parallel.sp
    held = learning = 0.0  # the parameters that one rank holds, and those that it trains
    for name, weight in model.named_parameters():
        share = weight.numel() / (config.parallel.ep if ".experts." in name else 1)
        held, learning = held + share, learning + share * weight.requires_grad
    all_learning = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    stage = trainer.zero_stage * uses_zero
    in_fp32 = size == 2 and (trainer.fp32_gradients or not uses_zero)
    gradients = (all_learning / ranks if stage == 2 else learning) * (size + 4 * in_fp32)
    # AdamW keeps two moments, and an fp32 master copy under bf16 or ZeRO.
    optimiser = (all_learning / ranks if stage else learning) * (8 + 4 * (size == 2 or stage > 0))

    layers = [_saved_by_layer(decoder, index, size) * tokens for index in range(decoder.layers)]
    inputs = decoder.layers * tokens * decoder.hidden_size * size
    kept = inputs if trainer.activation_checkpointing else sum(layers)
    if decoder.mtp and trains_drafts(model.decoder):  # as if every token were supervised
        block = decoder.hidden_size * (12 + 7 * size) + 4 * decoder.mtp.mlp_size * size
        kept += (
            decoder.mtp.depth
            * tokens
            * (2 * decoder.hidden_size * size if trainer.activation_checkpointing else block)
        )
    # Only one of these is in memory at a time: a layer's backward, a chunk of logits or an encoder pass.
    in_backward = max(layers) * (trainer.activation_checkpointing + 0.3)
    logits = 3 * 4 * min(LOGIT_CHUNK, tokens) * decoder.vocab_size
    return {
        "weights": held * size,
        "gradients": gradients,
        "optimiser": optimiser,
        "activations": kept + 4 * tokens * decoder.hidden_size * size,
        "working memory": max(
            in_backward, logits, _encoder_pass(model, size, config.cluster.gpus > 0) - kept
        ),
    }


def _saved_by_layer(config: DecoderConfig, index: int, size: int) -> float:
    """Return the bytes per token that autograd saves in layer `index`."""
    width, attention, moe = config.hidden_size, config.attention, config.moe
    saved = 2 * width * (4 + 2 * size) + 2 * (config.heads + config.kv_heads) * config.head_dim * size
    if attention.visibility.selects:
        saved += 8 * 4 * attention.router_dim + 40 * max(16, attention.top_k)
    if moe is None or index < moe.dense_layers:
        return saved + 4 * config.mlp_size * size
    routed = moe.experts_per_token * (2 * width + 4 * moe.expert_size)
    return saved + (routed + 4 * moe.shared_experts * moe.expert_size) * size + 4 * width * (size == 2)


def _encoder_pass(model: Model, size: int, on_gpu: bool) -> float:
    """Return the bytes that one pass of a frozen DeepEncoder needs.

    Other encoders count as 0, because the few tiles in their pass take less memory than a decoder layer.
    """
    if model.config.family != "unlimited":
        return 0
    tower: Any = model.encoder.tower
    sam = tower.config.sam_config
    if sam.global_attn_indexes:
        return 3 * (SCORES_PER_GPU_PASS if on_gpu else SCORES_PER_PASS) * sam.num_attention_heads * size
    return 16 * PATCHES_PER_PASS * sam.hidden_size * size
