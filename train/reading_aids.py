"""Two aids with which a random nano model learns to read in minutes, in place of DeepSeek-OCR's pre-training.

They need the typesetter's knowledge of where each glyph is, so they serve only the base stage on nano pages.

`Glyphs` trains the encoder to give each visual token the codes of the glyphs at and before it, and the
decoder's embeddings start from the same codes. Finding the next character is then a match between like
vectors and not a table of symbols to learn. `Pointer` then guides the decoder to make that match.
"""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from data_synth import nano
from train.batches import IGNORE, Row, Totals
from train.loss import NextToken
from ucr.errors import InputError
from ucr.model.base import Model
from ucr.model.layers import Context

CODE = 16  # channels for a glyph
SLOTS = 4  # glyphs for a visual token: the two before it, and its own two
SIDE = nano.ROWS  # visual tokens along a side of the page
WAVES = (1, 2, 3, 4, 6, 8, 12)  # half-periods over the page, of the codes for row and column
AID_WEIGHT = 0.5
CHARACTERS = "\n" + bytes(range(32, 127)).decode()


class Glyphs(NextToken):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        decoder, tokens = model.decoder, _character_tokens(model)
        codes = glyph_codes()[list(CHARACTERS.encode())].to(decoder.device)
        assert decoder.lm_head
        with torch.no_grad():
            decoder.embed_tokens.weight[tokens] = 0
            decoder.embed_tokens.weight[tokens, :CODE] = 1.5 * codes
            decoder.lm_head.weight.zero_()
            decoder.lm_head.weight[tokens, -CODE:] = 0.3 * codes

    def forward(self, row: Row, totals: Totals) -> tuple[Tensor, dict[str, Tensor]]:
        _require_nano_pages(row)
        features = self.image_features(row).float()
        # Without the separator, and the newline after each row: [pages, SIDE, SIDE, C]
        features = features.unflatten(0, (-1, SIDE * (SIDE + 1) + 1))[:, :-1].unflatten(1, (SIDE, -1))[
            :, :, :-1
        ]
        grids = [nano.glyph_grid(sample.blocks[0]) for sample in row.samples]
        text, bold = torch.from_numpy(np.array(grids)).to(features.device).unbind(1)  # [pages, ROWS, COLUMNS]
        glyphs = F.pad(text, (SLOTS - 2, 0), value=ord(" ")).unfold(
            -1, SLOTS, 2
        )  # [pages, SIDE, SIDE, SLOTS]

        codes, place = glyph_codes().to(features), _place_codes().to(features)
        is_bold = bold.unflatten(-1, (SIDE, 2)).amax(-1, keepdim=True)
        wanted = torch.cat(
            [codes[glyphs].flatten(-2), 3.0 * is_bold, place.expand(len(text), -1, -1, -1)], -1
        )
        loss = (features - F.pad(wanted, (0, features.shape[-1] - wanted.shape[-1]))).square()
        named = (features[..., : SLOTS * CODE].unflatten(-1, (SLOTS, CODE)) @ codes.T).argmax(-1)

        share = len(text) / totals.pages
        figures = {"loss": share * loss.mean(), "accuracy": share * (named == glyphs).float().mean()}
        return figures["loss"], figures


class Pointer(NextToken):
    """The papers' objective, plus a loss for each half of the match: what was just written, and where."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.fork = model.tokenize("<FORK>")[0]
        self.glyph_of = torch.full((model.config.decoder.vocab_size,), IGNORE, device=model.decoder.device)
        self.glyph_of[_character_tokens(model)] = self.glyph_of.new_tensor(list(CHARACTERS.encode()))

    def forward(self, row: Row, totals: Totals) -> tuple[Tensor, dict[str, Tensor]]:
        _require_nano_pages(row)
        first, last = self.model.decoder.layers[0], self.model.decoder.layers[-1].get_submodule("self_attn")
        seen: list[Any] = []
        with (
            first.register_forward_hook(lambda _, __, output: seen.append(output)),
            last.register_forward_pre_hook(lambda _, arguments: seen.extend(arguments)),
        ):
            objective, figures = super().forward(row, totals)
        hidden, x, context = seen
        recall = self._recall_loss(row, hidden) / totals.supervised_tokens
        pointer = self._pointer_loss(row, last, x, context) / totals.supervised_tokens
        return objective + AID_WEIGHT * (recall + pointer), figures | {
            "recall_loss": recall,
            "pointer_loss": pointer,
        }

    def _recall_loss(self, row: Row, hidden: Tensor) -> Tensor:
        """After the first layer [T, C], a token holds the codes of the characters before it."""
        written = (row.labels != IGNORE).nonzero()
        before = self.glyph_of[row.ids[written - torch.arange(1, SLOTS, device=written.device)]]
        slots = F.rms_norm(hidden[written[:, 0]], hidden.shape[1:])[:, CODE : SLOTS * CODE]
        scores = slots.reshape(-1, CODE) @ glyph_codes().to(hidden).T / 2
        return F.cross_entropy(scores, before.flatten(), reduction="sum") / (SLOTS - 1)

    def _pointer_loss(self, row: Row, attention: Any, x: Tensor, context: Context) -> Tensor:
        """The first head of `attention`, whose input is x [T, C], looks at the next character."""
        q, k = (
            context.rotary(F.linear(x, projection.weight[: attention.head_dim])[:, None])[:, 0]
            for projection in (attention.q_proj, attention.k_proj)
        )
        lengths, losses = [len(sample) for sample in row.samples], []
        for sample, queries, keys in zip(row.samples, q.split(lengths), k.split(lengths), strict=True):
            first_image = sample.prompt.index(self.model.config.decoder.image_token)
            sources = [IGNORE] * len(sample.target)
            forks = [index for index, token in enumerate(sample.target) if token == self.fork]
            for at, block in zip(forks, sample.blocks[0], strict=True):
                cells = nano.cells(block)
                for index, cell in enumerate([*cells, cells[-1] + 1], at):  # the block's end is read too
                    sources[index] = (
                        first_image + cell // nano.COLUMNS * (SIDE + 1) + cell % nano.COLUMNS // 2
                    )
            scores = queries[len(sample.prompt) :] @ keys[: len(sample.prompt)].T / attention.head_dim**0.5
            losses.append(F.cross_entropy(scores, row.ids.new_tensor(sources), reduction="sum"))
        return torch.stack(losses).sum()


@cache
def glyph_codes() -> Tensor:
    """A code [128, CODE] for each ASCII character, with entries of unit size, pushed far from the others."""
    codes = F.normalize(torch.randn(128, CODE, generator=torch.Generator().manual_seed(0)))
    for _ in range(300):
        nearness = (10 * codes @ codes.T).fill_diagonal_(-torch.inf).softmax(-1)
        codes = F.normalize(codes - 0.3 * nearness @ codes)
    return codes * CODE**0.5


def _place_codes() -> Tensor:
    """[SIDE, SIDE, 4 * len(WAVES)]"""
    angles = torch.arange(SIDE)[:, None] * torch.tensor(WAVES) * math.pi / SIDE
    line = torch.cat([angles.cos(), angles.sin()], -1) * 2**0.5
    return torch.cat(torch.broadcast_tensors(line[:, None], line[None, :]), -1)


def _require_nano_pages(row: Row) -> None:
    size = (nano.COLUMNS * nano.GLYPH_WIDTH, nano.ROWS * nano.GLYPH_HEIGHT)
    if any(len(images) != 1 or images[0].size != size for images in row.images):
        raise InputError("the objectives glyphs and pointer need single nano pages; use split=pages on those")


def _character_tokens(model: Model) -> list[int]:
    tokens = model.tokenize(CHARACTERS)
    if len(tokens) != len(CHARACTERS):
        raise InputError("the objectives glyphs and pointer need nano's tokenizer; start from model=nano")
    return tokens
