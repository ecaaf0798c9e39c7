"""The decoder's aid. A row has T tokens of width C."""

from math import ceil
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from train.batches import IGNORE, Row, Sample, Totals
from train.loss import Metrics, NextToken, Passes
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
from ucr.attention.sieve import Router
from ucr.model.base import Model
from ucr.model.layers import Attention, Context
from ucr.nano import pages as nano

AID_WEIGHT = 0.5


class Pointer:
    """The papers' objective, plus a loss for each half of the match: what was just written, and where.

    Under SR-SWA it also tells the routers where. A head that has learnt to read attends so sharply that the
    sieve's bias hardly changes the loss, and routers then learn little from that alone.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.opener = model.tokenize("<CHILD>" if model.config.dialect == "hpd" else "<FORK>")[0]  # of a text
        self.glyph_of = torch.full((model.config.decoder.vocab_size,), IGNORE, device=model.decoder.device)
        self.glyph_of[character_tokens(model)] = self.glyph_of.new_tensor(CHARACTERS)

    def __call__(self, passes: Passes, row: Row, totals: Totals) -> tuple[Tensor, Metrics]:
        require_nano_pages(row)
        layers: Any = self.model.decoder.layers
        finder, reader = layers[1].self_attn, layers[-1].self_attn
        with watch(layers[1]) as second_layer, watch(finder) as finds, watch(reader) as reads:
            objective, metrics = NextToken()(passes, row, totals)
        sources = [self._sources(sample) for sample in row.samples]
        sums = {
            "recall_loss": self._recall_loss(row, second_layer[0][0]),
            "pointer_loss": _pointer_loss(row, sources, finder, *finds[0])
            + _pointer_loss(row, sources, reader, *reads[0]),
        }
        if finder.router:
            sums["router_loss"] = _router_loss(row, sources, finder.router, *finds[0])
            sums["router_loss"] += _router_loss(row, sources, reader.router, *reads[0])
        aids = {name: loss / totals.supervised_tokens for name, loss in sums.items()}
        return objective + AID_WEIGHT * sum(aids.values()), metrics | aids

    def _recall_loss(self, row: Row, hidden: Tensor) -> Tensor:
        """After the first layer [T, C], a token's code is followed by those of the characters before it."""
        written = (row.labels != IGNORE).nonzero()
        before = self.glyph_of[row.ids[written - torch.arange(1, CONTEXT, device=written.device)]]
        slots = F.rms_norm(hidden[written[:, 0]], hidden.shape[1:])[:, CODE : CONTEXT * CODE]
        scores = slots.reshape(-1, CODE) @ glyph_codes().to(hidden).T / 2
        return F.cross_entropy(scores, before.flatten(), reduction="sum") / (CONTEXT - 1)

    def _sources(self, sample: Sample) -> list[int]:
        """For each token of the target, the visual token that shows the next character, or IGNORE."""
        image = self.model.config.decoder.image_token
        images = [index for index, token in enumerate(sample.prompt) if token == image]
        firsts = images[:: len(images) // sample.page_count]
        pages = [upright(sample, page) for page in range(sample.page_count)]
        if any(blocks and not page.blocks for blocks, page in zip(sample.blocks, pages, strict=True)):
            pages = []  # later blocks would be paired with the wrong texts
        blocks = [(first, x.tokens, b) for first, x in zip(firsts, pages, strict=False) for b in x.blocks]
        sources = [IGNORE] * len(sample.target)
        if self.model.config.dialect == "hpd":  # where a figure has no <CHILD>
            blocks = [(first, tokens, block) for first, tokens, block in blocks if block.text]
        openers = [index for index, token in enumerate(sample.target) if token == self.opener]
        for opener, (first_image, tokens, block) in zip(openers, blocks, strict=False):
            for run in nano.runs(block):
                for index, cell in enumerate(run.cells, opener + run.start):
                    line, column = divmod(int(tokens[cell // 2]), SIDE)
                    sources[index] = first_image + line * (SIDE + 1) + column
        return sources


def _pointer_loss(
    row: Row, sources: list[list[int]], attention: Attention, x: Tensor, context: Context
) -> Tensor:
    """The first head of `attention`, whose input is x [T, C], looks from each target token to its source."""
    lengths = [len(sample) for sample in row.samples]
    q, k = (
        context.rotary(F.linear(x, projection.weight[: attention.head_dim])[:, None])[:, 0].split(lengths)
        for projection in (attention.q_proj, attention.k_proj)
    )
    losses = []
    for queries, keys, wanted in zip(q, k, sources, strict=True):
        scores = queries[-len(wanted) :] @ keys[: -len(wanted)].T / attention.head_dim**0.5
        losses.append(F.cross_entropy(scores, row.ids.new_tensor(wanted), reduction="sum"))
    return torch.stack(losses).sum()


def _router_loss(row: Row, sources: list[list[int]], router: Router, x: Tensor, context: Context) -> Tensor:
    """`router`, whose input is x [T, C], gives each target token's best score to the block of its source."""
    lengths, size = [len(sample) for sample in row.samples], router.config.block_size
    q, k = (part.split(lengths) for part in router(x, context.router_rotary))
    losses = []
    for queries, keys, wanted in zip(q, k, sources, strict=True):
        blocks = keys.unfold(0, size, size).mT[: ceil((len(keys) - len(wanted)) / size)]  # with some prompt
        scores = router.score(queries[-len(wanted) :], router.summarise(blocks))
        block_of = [IGNORE if token == IGNORE else token // size for token in wanted]
        losses.append(F.cross_entropy(scores, row.ids.new_tensor(block_of), reduction="sum"))
    return torch.stack(losses).sum()
