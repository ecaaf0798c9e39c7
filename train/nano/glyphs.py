"""The encoder's aid. A page has V visual tokens, each of which shows two characters."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from train.batches import IGNORE, Row, Totals
from train.loss import Metrics, Passes
from train.nano.shared import (
    CHARACTERS,
    CODE,
    CONTEXT,
    SIDE,
    character_tokens,
    glyph_codes,
    require_nano_pages,
    upright,
    watch,
)
from ucr.document import Block
from ucr.errors import InputError
from ucr.model.base import Model
from ucr.nano import pages as nano

SLOTS = CONTEXT + 2  # the characters before a token's own two, in reading order, and those two
WAVES = (1, 2, 4, 7, 12)  # half-periods over the page, of the codes for row and column
LINE_START_WEIGHT = 4.0  # those tokens are few, and their context is far away, at the end of the line above
POINTER_WEIGHT = 0.2


class Glyphs:
    """Regresses each visual token on the codes of its slots, whether it is in a title, and its place."""

    def __init__(self, model: Model) -> None:
        decoder, tokens = model.decoder, character_tokens(model)
        codes = glyph_codes()[CHARACTERS].to(decoder.device)
        assert decoder.lm_head
        with torch.no_grad():
            decoder.embed_tokens.weight[tokens] = 0
            decoder.embed_tokens.weight[tokens, :CODE] = 1.5 * codes
            decoder.lm_head.weight.zero_()
            decoder.lm_head.weight[tokens, -CODE:] = 0.3 * codes

    def __call__(self, passes: Passes, row: Row, totals: Totals) -> tuple[Tensor, Metrics]:
        require_nano_pages(row)
        if any(sample.page_count > 1 for sample in row.samples):
            raise InputError("the objective glyphs needs single nano pages; use split=pages")
        attention = passes.model.encoder.get_submodule("tower.vision_encoder.encoder.layers.0.self_attn")
        with watch(attention) as calls:
            pages = passes.features(row).float().unflatten(0, (len(row.samples), -1))
        blocks, tokens = zip(*map(upright, row.samples), strict=True)
        order = torch.from_numpy(np.stack(tokens)).to(pages.device)[..., None]
        # Without the separator and the newline after each row, in the upright page's order: [pages, V, C]
        features = pages[:, :-1].unflatten(1, (SIDE, -1))[:, :, :-1].flatten(1, 2).take_along_dim(order, 1)
        attended = torch.cat([call[0] for call in calls])[:, 1:].take_along_dim(order, 1)
        glyphs, is_title, sources = (
            torch.from_numpy(np.stack(x)).to(features.device)
            for x in zip(*map(token_targets, blocks), strict=True)
        )

        codes, place = glyph_codes().to(features), _place_codes().to(features).expand(len(glyphs), -1, -1)
        wanted = torch.cat([codes[glyphs].flatten(-2), 3.0 * is_title[..., None], place], -1)
        error = (features - F.pad(wanted, (0, features.shape[-1] - wanted.shape[-1]))).square()
        starts_line = torch.arange(SIDE * SIDE, device=error.device)[:, None] % SIDE < SLOTS // 2
        named = (features[..., : SLOTS * CODE].unflatten(-1, (SLOTS, CODE)) @ codes.T).argmax(-1)
        means = {
            "loss": error.where(~starts_line, LINE_START_WEIGHT * error).mean(),
            "accuracy": (named == glyphs).float().mean(),
            "pointer_loss": _pointer_loss(attention, attended, sources),
        }
        metrics = {name: mean * len(glyphs) / totals.pages for name, mean in means.items()}
        return metrics["loss"] + POINTER_WEIGHT * metrics["pointer_loss"], metrics


def token_targets(blocks: Sequence[Block]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The slots' ASCII codes [V, SLOTS] (0 is none), whether a token is in a title [V], and its sources.

    The sources [3, V] are the tokens that show what it does not: two for its context, and the start of the
    next row, which tells the end of a line from the end of a block.
    """
    glyphs, is_title = np.zeros((SIDE * SIDE, SLOTS), dtype=int), np.zeros(SIDE * SIDE, dtype=bool)
    sources = np.full((3, SIDE * SIDE), IGNORE)
    for block, run in ((b, run) for b in blocks for run in nano.runs(b)):
        text, cells = [0] * (CONTEXT + 1) + list(f"{run.text}\n".encode()), run.cells
        for index, cell in enumerate(cells):
            token, half = divmod(cell, 2)
            own = index - half  # the first of the token's own characters
            glyphs[token, : CONTEXT + 1 + half] = text[own + 1 : index + CONTEXT + 2]
            is_title[token] = block.label == "title"
            if own >= 3:
                sources[:2, token] = cells[own - 3] // 2, cells[own - 1] // 2
            sources[2, token] = (token // SIDE + 1) * SIDE
    return glyphs, is_title, sources


def _pointer_loss(attention: Any, x: Tensor, sources: Tensor) -> Tensor:
    """The first heads of `attention`, whose input is x [pages, V, C], look at the sources."""
    q, k = (
        projection(x).unflatten(-1, (-1, attention.head_dim)).transpose(1, 2)[:, : sources.shape[1]]
        for projection in (attention.q_proj, attention.k_proj)
    )
    scores = q @ k.mT / attention.head_dim**0.5  # [pages, heads, V, V]
    return F.cross_entropy(scores.flatten(0, 2), sources.flatten(), reduction="sum") / sources.numel()


def _place_codes() -> Tensor:
    """[V, 4 * len(WAVES)]"""
    angles = torch.arange(SIDE)[:, None] * torch.tensor(WAVES) * math.pi / SIDE
    line = torch.cat([angles.cos(), angles.sin()], -1) * 2**0.5
    return torch.cat(torch.broadcast_tensors(line[:, None], line[None, :]), -1).flatten(0, 1)
