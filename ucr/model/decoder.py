"""One Llama-style decoder for every family and every attention rule."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ucr.attention.cache import Cache
from ucr.attention.layout import Layout, PageTracker
from ucr.attention.positions import Rotary
from ucr.attention.rules import block_starts, key_ranges, page_gate
from ucr.attention.shards import Shards
from ucr.errors import InputError
from ucr.model.config import DecoderConfig
from ucr.model.layers import Context, Layer, RMSNorm
from ucr.model.mtp import DraftBlock
from ucr_kernels import Ranges, resolve_backend


class Decoder(nn.Module):
    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.config = config
        self.backend = "auto"  # of the attention operator: auto, reference, tiled or triton
        self.checkpointing = False  # keep only each layer's input, and compute the rest again in backward
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(Layer(config, index) for index in range(config.layers))
        self.norm = RMSNorm(config.hidden_size, config.norm_eps)
        tied = config.tied_embeddings
        self.lm_head = None if tied else nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.mtp = (
            DraftBlock(config.hidden_size, config.mtp.mlp_size, config.norm_eps) if config.mtp else None
        )
        # transformers' MoE block leaves its gate and its stacked experts uninitialised.
        for name, weight in self.named_parameters():
            if ".experts." in name or ".gate." in name:
                bound = weight.shape[-1] ** -0.5
                nn.init.uniform_(weight, -bound, bound)
            if "o_proj" in name or "down_proj" in name:
                weight.data.mul_(0.2)  # so that a new model's layers do not drown its embeddings

    @staticmethod
    def from_pretrained(
        source: str | Path, *, device: str | torch.device = "cpu", dtype: torch.dtype | None = None
    ) -> "Decoder":
        """The decoder of a model folder or hub id. It needs neither the encoder nor the tokenizer."""
        from ucr.model.loading import load_decoder  # loading knows the families, which build on this class

        return load_decoder(source, device=device, dtype=dtype)

    @property
    def device(self) -> torch.device:
        return self.embed_tokens.weight.device

    def describe(self) -> str:
        """For the log: the rule, and the kernels that will run it."""
        dtype = str(self.embed_tokens.weight.dtype).removeprefix("torch.")
        backend = resolve_backend(self.backend, self.device)
        return f"attention {self.config.attention}; {backend} kernels on {self.device} in {dtype}"

    def embed(self, ids: Tensor, is_image: Tensor, image_features: Tensor | None) -> Tensor:
        """Tokens [T] -> [T, C]. The features [image tokens, C] replace the image tokens, in order."""
        x = self.embed_tokens(ids)
        wanted = (int(is_image.sum()), x.shape[1])
        features = x[:0] if image_features is None else image_features
        if features.shape != wanted:
            raise InputError(f"image_features has shape {tuple(features.shape)}; the prompt needs {wanted}")
        return x.index_put((is_image,), features.to(x))

    def forward(self, x: Tensor, layout: Layout, shards: Shards | None = None) -> Tensor:
        """A packed row of embeddings [T, C] -> its final hidden states [T, C].

        With `shards`, x and the result are this rank's tokens, and `layout` is still the whole row's.
        """
        return self._run(x, layout, key_ranges(self.config.attention, layout), None, shards)

    def logits(self, hidden: Tensor) -> Tensor:
        """[..., C] -> [..., vocab] in float32."""
        return (self.lm_head(hidden) if self.lm_head else hidden @ self.embed_tokens.weight.T).float()

    def tracker(self, prompt: Sequence[int]) -> PageTracker:
        config = self.config
        if config.attention.positions == "page2d" and config.page_token not in prompt:
            raise InputError(f"page2d positions need the token <PAGE> ({config.page_token}) in the prompt")
        return PageTracker(prompt, config.image_token, config.page_token)

    def lay_out(self, prompt: Sequence[int], output: Sequence[int]) -> Layout:
        """A whole sample. A forked output is the layout branch and then each child, from its <CHILD> on."""
        layout_branch, forks = self.tracker(prompt), self.config.forks
        cuts = [index for index, token in enumerate(output) if forks and token == forks.child_token]
        trunk, *contents = (output[start:end] for start, end in pairwise([0, *cuts, len(output)]))
        rows, parents = [layout_branch.advance(token) for token in prompt], []
        for token in trunk:
            if forks and token == forks.fork_token:
                parents.append(copy(layout_branch))
            rows.append(layout_branch.advance(token))
        if len(contents) > len(parents):
            raise InputError(f"the output has {len(contents)} <CHILD> tokens and only {len(parents)} <FORK>")
        for parent, content in zip(parents, contents, strict=False):
            child = parent.child(first_index=len(rows))
            rows += map(child.advance, content)
        return Layout.of(rows)

    def prefill(self, prompt: list[int], image_features: Tensor | None) -> tuple[Tensor, Cache]:
        """The hidden states [T, C] of a prompt, and a cache from which `step` goes on."""
        cache = Cache(self.config.attention, self.config.layers, self.tracker(prompt))
        ids = torch.tensor(prompt, device=self.device)
        x = self.embed(ids, ids == self.config.image_token, image_features)
        return self._run(x, *cache.advance(prompt, self.device), cache), cache

    def step(self, token: int, cache: Cache) -> Tensor:
        """Feed one token, and return its hidden state [1, C]."""
        x = self.embed_tokens.weight[token : token + 1]
        return self._run(x, *cache.advance([token], self.device), cache)

    @torch.no_grad()
    def score(
        self,
        input_ids: Tensor | Sequence[int],
        *,
        prompt_length: int | Tensor,
        image_features: Tensor | None = None,
        cached: bool = False,
    ) -> Tensor:
        """The logits [T, vocab] of one sample [T], of which the first `prompt_length` tokens are the prompt.

        By default this is one teacher-forced pass, as in training. With `cached`, the tokens after the prompt
        go through the cache one by one, as in generation.
        """
        ids, length = torch.as_tensor(input_ids, device=self.device), int(prompt_length)
        if ids.ndim != 1 or not 0 < length <= len(ids):
            raise InputError(
                f"input_ids of shape {tuple(ids.shape)} must be [T], with 0 < prompt_length <= T"
            )
        tokens = ids.tolist()
        if cached:
            hidden, cache = self.prefill(tokens[:length], image_features)
            return self.logits(torch.cat([hidden, *(self.step(token, cache) for token in tokens[length:])]))
        layout = self.lay_out(tokens[:length], tokens[length:]).to(self.device)
        is_image = (ids == self.config.image_token) & (layout.index < length)
        return self.logits(self(self.embed(ids, is_image, image_features), layout))

    def _run(
        self, x: Tensor, layout: Layout, ranges: Tensor, cache: Cache | None, shards: Shards | None = None
    ) -> Tensor:
        config, attention = self.config, self.config.attention
        mine = layout[shards.mine] if shards else layout
        rotary_of = partial(Rotary.of, mine, attention.positions, theta=config.rope_theta, dtype=x.dtype)
        rotary = router_rotary = rotary_of(config.head_dim)
        candidates = None
        if attention.rule == "srswa":
            starts = cache.block_starts if cache else block_starts(attention, layout)
            candidates = page_gate(attention, mine, starts)
            if attention.router_dim != config.head_dim:
                router_rotary = rotary_of(attention.router_dim)
        context = Context(
            rotary, Ranges(ranges), router_rotary, candidates, cache, self.backend, shards or Shards([len(x)])
        )
        recompute = self.checkpointing and torch.is_grad_enabled()
        for layer in self.layers:
            x = checkpoint(layer, x, context, use_reentrant=False) if recompute else layer(x, context)
        return self.norm(x)
