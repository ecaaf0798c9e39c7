"""One Llama-style decoder for every family and every attention rule."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ucr.attention.cache import Cache, Rows
from ucr.attention.keys import CachedKeys, RowKeys
from ucr.attention.layout import Layout, PageTracker
from ucr.attention.observing import Observer
from ucr.attention.plan import Feed, Plan
from ucr.attention.rotary import Rotary
from ucr.attention.shards import Shards
from ucr.attention.sieve import Router
from ucr.errors import InputError
from ucr.model.config import DecoderConfig
from ucr.model.layers import Context, Layer, RMSNorm, TokenEmbedding
from ucr.model.mtp import DraftBlock
from ucr.model.new_rows import NewRows
from ucr_kernels import resolve_backend
from ucr_kernels.transfer import upload

PIECE = 2048  # the most prompt tokens in one prefill pass, which bounds its activations


class Decoder(nn.Module):
    """The Llama-style language model that every family shares, under any attention rule.

    `Decoder.from_pretrained(source, device="cpu", dtype=None)` loads the decoder of a model folder or hub id,
    and a loaded model has its own as `model.decoder`. `score` gives the logits of a known sequence, and
    `prefill` and `step` decode through a KV cache.

    There is no batch dimension, since samples are packed into one sequence: T tokens of width C.
    """

    # Set by `ucr.model.loading`, which knows the families.
    from_pretrained: ClassVar[Callable[..., "Decoder"]]
    rotary: type[Rotary] = Rotary

    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.config = config
        self.backend = "auto"  # the attention backend: auto, reference, tiled or triton
        self.checkpointing = False  # keep only each layer's input, and compute the rest again in backward
        self.embed_tokens = TokenEmbedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(Layer(config, index) for index in range(config.layers))
        self.norm = RMSNorm(config.hidden_size, config.norm_eps)
        tied = config.tied_embeddings
        self.lm_head = None if tied else nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.mtp = (
            DraftBlock(config.hidden_size, config.mtp.mlp_size, config.norm_eps) if config.mtp else None
        )
        self.new_rows: NewRows | None = None  # only while added tokens are trained
        self._observers: list[Observer] = []
        # transformers' MoE block leaves its gate and its stacked experts uninitialised.
        for name, weight in self.named_parameters():
            if ".experts." in name or ".gate." in name:
                bound = weight.shape[-1] ** -0.5
                nn.init.uniform_(weight, -bound, bound)
            if "o_proj" in name or "down_proj" in name:
                weight.data.mul_(0.2)  # so that a new model's layers do not drown its embeddings

    @property
    def device(self) -> torch.device:
        return self.embed_tokens.weight.device

    @property
    def routers(self) -> list[Router]:
        return [module for module in self.modules() if isinstance(module, Router)]

    def describe(self) -> str:
        """Describe the attention rule, the kernels, the device and the dtype in one line, for the log."""
        dtype = str(self.embed_tokens.weight.dtype).removeprefix("torch.")
        backend = resolve_backend(self.backend, self.device)
        return f"attention {self.config.attention}; {backend} kernels on {self.device} in {dtype}"

    def embed_text(self, ids: Tensor) -> Tensor:
        """Embed tokens [T] as [T, C]."""
        x = self.embed_tokens(ids)
        return self.new_rows.embed(ids, x) if self.new_rows else x

    def embed(self, ids: Tensor, is_image: Tensor, image_features: Tensor | None) -> Tensor:
        """Embed tokens [T] as [T, C], with `image_features` [image tokens, C] where `is_image` [T] is set."""
        x = self.embed_text(ids)
        wanted = (int(is_image.sum()), x.shape[1])
        features = x[:0] if image_features is None else image_features
        if features.shape != wanted:
            raise InputError(f"image_features has shape {tuple(features.shape)}; the prompt needs {wanted}")
        return x.index_put((is_image,), features.to(x))

    def forward(self, x: Tensor, layout: Layout, shards: Shards | None = None) -> Tensor:
        """Return the final hidden states [T, C] of a packed sequence of embeddings x [T, C].

        `layout` is the sequence's token layout. Under sequence parallelism, `shards` is given: x and the
        result then hold this rank's tokens, and `layout` still covers the whole sequence.
        """
        shards = shards or Shards([len(x)])
        return self.run(x, RowKeys(self.config.attention, layout, shards, self.backend, self._observers))

    @contextmanager
    def observed_by(self, observer: Observer) -> Iterator[None]:
        """Within this context, call `observer` with each layer's attention inputs during `forward`.

        Layers that a later backward pass recomputes are not observed.
        """
        self._observers.append(observer)
        try:
            yield
        finally:
            self._observers.remove(observer)

    def logits(self, hidden: Tensor) -> Tensor:
        """Project hidden states [..., C] to logits [..., vocab] in float32."""
        logits = self.lm_head(hidden) if self.lm_head else self.embed_tokens.project(hidden)
        return (self.new_rows.score(hidden, logits) if self.new_rows else logits).float()

    def tracker(self, prompt: Sequence[int], context_page: int = 0) -> PageTracker:
        config, scheme = self.config, self.config.attention.scheme
        if scheme.counts_pages and config.page_token not in prompt:
            raise InputError(
                f"{scheme.name} positions need the token <PAGE> ({config.page_token}) in the prompt"
            )
        return PageTracker(
            prompt, config.image_token, config.page_token, context_page, separate=scheme.separates_pages
        )

    def lay_out(self, prompt: Sequence[int], output: Sequence[int]) -> Layout:
        """Return the token layout of a whole sample, given the token ids of its prompt and output.

        A forked output is the layout branch followed by each child, from its <CHILD> on.
        """
        layout_branch, forks = self.tracker(prompt), self.config.forks
        trunk, *contents = self._branches(output)
        rows, parents = [layout_branch.advance(token) for token in prompt], []
        for token in trunk:
            if forks and token == forks.fork_token:
                parents.append(copy(layout_branch))
            rows.append(layout_branch.advance(token))
        for parent, content in zip(parents, contents, strict=False):
            child = parent.child(first_index=len(rows))
            rows += map(child.advance, content)
        return Layout.of(rows)

    def new_cache(self, prompt: Sequence[int], context_page: int = 0) -> Cache:
        config = self.config
        row = self.norm.weight.new_empty(config.kv_heads, config.head_dim)
        return Cache(config.attention, self.tracker(prompt, context_page), config.layers, row)

    def feed(self, feeds: Sequence[Feed], x: Tensor | None = None) -> Tensor:
        """Run one forward pass over the next tokens of some branches, and return hidden states [T, C].

        The branches do not advance. x, if given, is the tokens' embeddings [T, C].
        """
        plan = Plan(self.config.attention, feeds)
        return self.follow(plan, upload(plan.packed.data, self.device), x)

    def follow(self, plan: Plan, data: Tensor, x: Tensor | None = None) -> Tensor:
        """Run the device's part of `feed`. `data` is the plan's packed tensor, already on the device."""
        keys = CachedKeys(plan, data, self.backend)
        return self.run(self.embed_text(keys.tokens) if x is None else x, keys)

    def append(
        self, cache: Cache, tokens: Sequence[int], image_features: Tensor | None = None
    ) -> Iterator[Tensor]:
        """Feed tokens to the trunk and advance it, yielding the hidden states [T, C] piece by piece."""
        ids = torch.tensor(tokens, dtype=torch.long, device=self.device)
        is_image = ids == self.config.image_token
        is_image[max(cache.trunk.prompt_length - cache.trunk.length, 0) :] = False
        x = self.embed(ids, is_image, image_features)
        cache.reserve()
        for at in range(0, len(tokens), PIECE):
            hidden = self.feed([Feed(cache, cache.trunk, tokens[at : at + PIECE])], x[at : at + PIECE])
            cache.trunk.skip(tokens[at : at + PIECE])
            yield hidden

    def adopt(self, cache: Cache, tokens: Sequence[int], rows: Rows) -> None:
        """Append tokens to the trunk whose KV-cache entries were computed in another cache."""
        cache.put(tokens, rows, self.routers)

    def prefill(self, prompt: list[int], image_features: Tensor | None) -> tuple[Tensor, Cache]:
        """Prefill a new KV cache with a prompt, and return the prompt's hidden states [T, C] and the cache.

        `image_features` [image tokens, C] replace the prompt's image tokens, in order. Continue with `step`.
        """
        cache = self.new_cache(prompt)
        return torch.cat([*self.append(cache, prompt, image_features)]), cache

    def step(self, token: int, cache: Cache, branch: PageTracker | None = None) -> Tensor:
        """Feed one token, by default to the trunk, and return its hidden state [1, C]."""
        branch = branch or cache.trunk
        hidden = self.feed([Feed(cache, branch, [token])])
        branch.advance(token)
        return hidden

    @torch.no_grad()
    def score(
        self,
        input_ids: Tensor | Sequence[int],
        *,
        prompt_length: int | Tensor,
        image_features: Tensor | None = None,
        cached: bool = False,
    ) -> Tensor:
        """Return the logits [T, vocab] of one sample, whose token ids are `input_ids` [T].

        The first `prompt_length` tokens are the prompt, and `image_features` [image tokens, C] replace its
        image tokens, in order. By default this is one teacher-forced pass, as in training. With `cached`, the
        tokens after the prompt go through the KV cache one by one, as in generation.
        """
        ids, length = torch.as_tensor(input_ids, device=self.device), int(prompt_length)
        if ids.ndim != 1 or not 0 < length <= len(ids):
            raise InputError(
                f"input_ids of shape {tuple(ids.shape)} must be [T], with 0 < prompt_length <= T"
            )
        tokens = ids.tolist()
        if cached:
            return self.logits(self._stepwise(tokens[:length], tokens[length:], image_features))
        layout = self.lay_out(tokens[:length], tokens[length:]).to(self.device)
        is_image = (ids == self.config.image_token) & (layout.index < length)
        return self.logits(self(self.embed(ids, is_image, image_features), layout))

    def _branches(self, output: Sequence[int]) -> list[Sequence[int]]:
        forks = self.config.forks
        cuts = [index for index, token in enumerate(output) if forks and token == forks.child_token]
        branches = [output[start:end] for start, end in pairwise([0, *cuts, len(output)])]
        if forks and len(cuts) > (opened := branches[0].count(forks.fork_token)):
            raise InputError(f"the output has {len(cuts)} <CHILD> tokens and only {opened} <FORK>")
        return branches

    def _stepwise(self, prompt: list[int], output: list[int], image_features: Tensor | None) -> Tensor:
        prefilled, cache = self.prefill(prompt, image_features)
        hidden, forks, (trunk, *contents) = [prefilled], self.config.forks, self._branches(output)
        for token in trunk:
            if forks and token == forks.fork_token:
                cache.fork()
            hidden.append(self.step(token, cache))
        for child, content in zip(cache.branches[1:], contents, strict=False):
            hidden += [self.step(token, cache, child) for token in content]
        return torch.cat(hidden)

    def run(self, x: Tensor, keys: RowKeys | CachedKeys) -> Tensor:
        """Run all layers and the final norm on embeddings [T, C], which attend through `keys`."""
        config, attention = self.config, self.config.attention
        rotary_of = partial(
            self.rotary.of, keys.layout, attention.scheme, theta=config.rope_theta, dtype=x.dtype
        )
        rotary = router_rotary = rotary_of(config.head_dim)
        if attention.visibility.selects and attention.router_dim != config.head_dim:
            router_rotary = rotary_of(attention.router_dim)
        context = Context(rotary, router_rotary, keys)
        recompute = self.checkpointing and torch.is_grad_enabled()
        for layer in self.layers:
            x = checkpoint(layer, x, context, use_reentrant=False) if recompute else layer(x, context)
        return self.norm(x)
