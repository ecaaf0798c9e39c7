"""A row's image features: shared out among its ranks, and cached on disk if the encoder is frozen."""

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import torch
import torch.distributed as dist
from PIL import Image
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from train import ranks
from train.batches import Row
from ucr.attention.shards import Shards
from ucr.errors import InputError
from ucr.model.base import Model
from ucr.model.feature_cache import FeatureCache

THREADS = 8  # that decode images; torchrun leaves torch itself only one
PAGES_AT_ONCE = 16  # that are held as pixels; a long row has hundreds

Page = tuple[Image.Image, int]  # with the number of pages in its prompt, on which its views depend


class Features:
    def __init__(
        self, model: Model, cache: Path | None = None, group: dist.ProcessGroup | None = None
    ) -> None:
        self._model, self._group = model, group
        self._cache = FeatureCache(model, cache) if cache else None

    def __call__(self, row: Row) -> Tensor:
        """[image tokens, C], of the whole row. Its ranks encode equally many pages, wherever those stand."""
        model = self._model
        pages = [(x, model.pages_in_prompt(len(images))) for images in row.images for x in images]
        shares = Shards.of(len(pages), self._group)
        weight = model.decoder.embed_tokens.weight
        parts = [weight.new_empty(0, weight.shape[1])]
        with ranks.together():
            mine = pages[shares.mine]
            for start in range(0, len(mine), PAGES_AT_ONCE):
                parts += self._cached(mine[start : start + PAGES_AT_ONCE])
        if not mine and self._learns:
            # ZeRO reduces the gradients that a rank has, and hangs if another rank has others.
            parts.append(model.encode([Image.new("RGB", (64, 64))], 1)[:0])
        counts = iter(model.image_tokens(image.size, in_prompt) for image, in_prompt in pages)
        sizes = [sum(next(counts) for _ in range(share)) for share in shares.sizes]
        return Shards(sizes, self._group).gather(torch.cat(parts))

    @property
    def _learns(self) -> bool:
        return torch.is_grad_enabled() and any(x.requires_grad for x in self._model.encoder.parameters())

    def _cached(self, pages: Sequence[Page]) -> list[Tensor]:
        cache = self._cache
        with ThreadPoolExecutor(THREADS) as threads:
            images = threads.map(_decode, (image for image, _ in pages))
            pages = [(image, in_prompt) for image, (_, in_prompt) in zip(images, pages, strict=True)]
        if cache is None:
            return self._encode(pages)
        paths = [cache.path(*page) for page in pages]
        found = {path: cache.read(path) for path in paths}
        missing = {path: page for path, page in zip(paths, pages, strict=True) if found[path] is None}
        for path, features in zip(missing, self._encode(list(missing.values())), strict=True):
            found[path] = features
            cache.write(path, features)
        return [x for path in paths if (x := found[path]) is not None]

    def _encode(self, pages: Sequence[Page]) -> list[Tensor]:
        model, parts = self._model, []
        # Neighbours in prompts of as many pages are prepared alike, so they can share passes of the encoder.
        for in_prompt, run in groupby(pages, key=lambda page: page[1]):
            images = [image for image, _ in run]
            if self._learns and model.decoder.checkpointing:
                parts += [checkpoint(model.encode, [x], in_prompt, use_reentrant=False) for x in images]
            else:
                sizes = [model.image_tokens(image.size, in_prompt) for image in images]
                parts += model.encode(images, in_prompt).split(sizes)
        return parts


def _decode(image: Image.Image) -> Image.Image:
    try:
        if "file" not in image.info:
            return image.convert("RGB")
        # Through a second handle, so that the row does not keep the pixels.
        return Image.open(io.BytesIO(image.info["file"])).convert("RGB")
    except (OSError, SyntaxError, ValueError):
        raise InputError(
            f"{image.info.get('name')}: its image is damaged; make or copy the set again"
        ) from None
