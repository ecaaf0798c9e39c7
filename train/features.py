"""Encode a row's pages, divided among its ranks, and cache the features on disk if the encoder is frozen."""

import io
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from PIL import Image
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from train import ranks
from train.batches import PreparedPage, Row, RowImages
from ucr.attention.shards import Shards
from ucr.errors import InputError
from ucr.model.base import Model
from ucr.model.feature_cache import FeatureCache
from ucr_kernels.transfer import upload

PAGES_AT_ONCE = 16  # pages that share encoder passes; a long row has hundreds


class Features:
    def __init__(
        self, model: Model, cache: Path | None = None, group: dist.ProcessGroup | None = None
    ) -> None:
        self._model, self._group = model, group
        self.cache = FeatureCache(model, cache) if cache else None

    def prepare(self, images: RowImages) -> list[list[PreparedPage]]:
        """Do the host's share of the work on a row's pages. This can run in a worker process."""
        pages = self._pages(images)
        mine = range(len(pages))[Shards.of(len(pages), self._group).mine]
        prepared = (
            self._prepared(image, in_prompt) if number in mine else PreparedPage(image.size)
            for number, (image, in_prompt) in enumerate(pages)
        )
        return [list(islice(prepared, len(sample))) for sample in images]

    def __call__(self, row: Row) -> Tensor:
        """Return the whole row's image features [image tokens, C].

        The row's ranks each encode an equal share of the pages, wherever those lie in the sequence.
        """
        model, pages = self._model, self._pages(row.images)
        shares = Shards.of(len(pages), self._group)
        weight = model.decoder.embed_tokens.weight
        parts, mine = [weight.new_empty(0, weight.shape[1])], pages[shares.mine]
        uses_files = self.cache or not all(isinstance(page, PreparedPage) for page, _ in pages)
        with ranks.together() if uses_files else nullcontext():
            for start in range(0, len(mine), PAGES_AT_ONCE):
                parts += self._features([self._prepared(*x) for x in mine[start : start + PAGES_AT_ONCE]])
        if not mine and self._learns:
            # ZeRO reduces the gradients that a rank has, and hangs if another rank has others.
            parts.append(model.encode([Image.new("RGB", (64, 64))], 1)[:0])
        counts = iter(model.image_tokens(image.size, in_prompt) for image, in_prompt in pages)
        sizes = [sum(next(counts) for _ in range(share)) for share in shares.sizes]
        return Shards(sizes, self._group).gather(torch.cat(parts))

    @property
    def _learns(self) -> bool:
        return torch.is_grad_enabled() and any(x.requires_grad for x in self._model.encoder.parameters())

    def _pages(self, images: RowImages) -> list[tuple[Image.Image | PreparedPage, int]]:
        """Pair each page with the number of pages in its prompt, on which its views depend."""
        return [(x, self._model.pages_in_prompt(len(sample))) for sample in images for x in sample]

    def _prepared(self, page: Image.Image | PreparedPage, pages_in_prompt: int) -> PreparedPage:
        if isinstance(page, PreparedPage):
            return page
        image, entry = _decode(page), None
        if self.cache:
            entry = self.cache.path(image, pages_in_prompt)
            if (features := self.cache.read_on_host(entry)) is not None:
                return PreparedPage(image.size, features=features, entry=entry)
        return PreparedPage(image.size, self._model.views_of(image, pages_in_prompt), entry=entry)

    def _features(self, pages: Sequence[PreparedPage]) -> list[Tensor]:
        if self.cache is None:
            return self._encode(pages)
        by_entry = {page.entry: page for page in pages if page.entry}
        found = {}
        for entry, page in by_entry.items():
            if page.features is not None:
                found[entry] = upload(page.features, self._model.decoder.device)
            elif (features := self.cache.read(entry)) is not None:  # written since the page was prepared
                found[entry] = features
        missing = [entry for entry in by_entry if entry not in found]
        for entry, features in zip(missing, self._encode([by_entry[x] for x in missing]), strict=True):
            found[entry] = features
            self.cache.write(entry, features)
        return [found[page.entry] for page in pages if page.entry]

    def _encode(self, pages: Sequence[PreparedPage]) -> list[Tensor]:
        model, views = self._model, [page.views for page in pages if page.views]
        if self._learns and model.decoder.checkpointing:
            return [checkpoint(model.encode_views, [page], use_reentrant=False)[0] for page in views]
        return model.encode_views(views)


def _decode(image: Image.Image) -> Image.Image:
    try:
        if "file" not in image.info:
            return image.convert("RGB")
        # Decode through a second handle, so that the row does not keep the pixels.
        return Image.open(io.BytesIO(image.info["file"])).convert("RGB")
    except (OSError, SyntaxError, ValueError):
        raise InputError(
            f"{image.info.get('name')}: its image is damaged; make or copy the set again"
        ) from None
