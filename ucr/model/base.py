"""A model is its family's processor with weights: the family's encoder, and the one decoder."""

import json
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import torch
from PIL.Image import Image
from tokenizers import Tokenizer
from torch import Tensor, nn

from ucr.attention.config import AttentionConfig
from ucr.document.dialects.hpd import Hpd
from ucr.errors import InputError
from ucr.model.config import ForkConfig, ModelConfig, ViewConfig
from ucr.model.decoder import Decoder
from ucr.model.layers import Attention
from ucr.model.pixels import Normalisation, PageViews, View
from ucr.model.processor import Processor
from ucr.model.weights import StoredTensors
from ucr.store.files import write_text
from ucr_kernels.transfer import upload

BLANK_COLOURS = 16  # that are remembered
VIEWS_PER_PASS = 8  # on a GPU
THREADS = 8  # that resize pages, so that a GPU does not wait for one core


@dataclass(frozen=True)
class Release:
    """A model in its family's released form."""

    config: ModelConfig  # of `tensors`, which may be padded
    fields: dict[str, Any]  # of config.json
    tensors: StoredTensors
    files: dict[str, Any] = field(default_factory=dict)  # further JSON files, by name


class Model(Processor, nn.Module):
    """Each family has a subclass, as `MODEL` in its `model.py`. Build one with `ucr.load_model`."""

    unused_tensors: ClassVar[str]  # a pattern for names that are stored and never read

    encoder: nn.Module  # normalised views [V, 3, side, side] -> features [V, ..., C]
    normalisation: Normalisation
    # The features of tiles of one colour, by their shape and colour. Only a model that is frozen keeps them.
    blank_tiles: dict[Hashable, Tensor] | None = None

    def __init__(self, config: ModelConfig, tokenizer: Tokenizer, folder: Path | None) -> None:
        super().__init__(config, tokenizer, folder)
        self.decoder = Decoder(config.decoder)

    @staticmethod
    @abstractmethod
    def decoder_tensors(decoder: Decoder) -> StoredTensors:
        """The decoder's weights under the family's released names."""

    @abstractmethod
    def encoder_tensors(self) -> StoredTensors:
        """The encoder's weights under the family's released names."""

    @abstractmethod
    def released_form(self) -> Release:
        """The inverse of `translate_config`, as far as the released fields can describe this model."""

    @abstractmethod
    def views_of(self, image: Image, pages_in_prompt: int) -> PageViews:
        """An RGB page as the encoder sees it. This needs neither the weights nor the device."""

    def views_per_pass(self, side: int) -> int:
        """A batch is no faster on a CPU, and takes many times the memory."""
        return 1 if self.decoder.device.type == "cpu" else VIEWS_PER_PASS

    def join_views(self, page: PageViews, features: Sequence[Tensor]) -> Tensor:
        """What `encoder` gave for each of a page's views -> the page's features [image tokens, C]."""
        return torch.cat(list(features))

    def encode(self, images: Sequence[Image], pages_in_prompt: int) -> Tensor:
        """Pages -> their features [image tokens, C]. The resolution may depend on `pages_in_prompt`."""
        with ThreadPoolExecutor(THREADS) as threads:
            pages = list(threads.map(lambda image: self.views_of(image, pages_in_prompt), images))
        return torch.cat(self.encode_views(pages))

    def encode_views(self, pages: Sequence[PageViews]) -> list[Tensor]:
        """The features [image tokens, C] of each page. A blank tile is encoded only once."""
        views = [view for page in pages for view in page.views]
        keys: list[Hashable] = [
            (view.side, *view.blank) if view.blank else number for number, view in enumerate(views)
        ]
        known = {} if self.blank_tiles is None else self.blank_tiles
        new = {key: view for key, view in zip(keys, views, strict=True) if key not in known}
        encoded = self._encode_in_passes(new)
        known |= {key: encoded[key].clone() for key, view in new.items() if view.blank}
        features = iter([known[key] if key in known else encoded[key] for key in keys])
        if len(known) > BLANK_COLOURS:
            known.clear()
        return [self.join_views(page, list(islice(features, len(page.views)))) for page in pages]

    def _encode_in_passes(self, views: dict[Hashable, View]) -> dict[Hashable, Tensor]:
        """Views of one size share passes, whatever their pages. The host never waits for the device."""
        encoded: dict[Hashable, Tensor] = {}
        for side in sorted({view.side for view in views.values()}):
            keys, at_once = [key for key in views if views[key].side == side], self.views_per_pass(side)
            for start in range(0, len(keys), at_once):
                batch = keys[start : start + at_once]
                pixels = torch.stack([upload(views[key].pixels, self.decoder.device) for key in batch])
                encoded |= zip(batch, self.encoder(self.normalisation(pixels)), strict=True)
        return encoded

    def preprocessing(self) -> str:
        """All that decides a page's features besides the encoder's weights, as a stable key for a cache."""
        config = self.config
        described = {"family": config.family, "vision": config.vision, "images": self.image_settings()}
        return json.dumps(described, sort_keys=True)

    def image_settings(self) -> dict[str, Any]:
        """How a page becomes the encoder's input."""
        return asdict(self.config.views or ViewConfig())

    def save_assets(self, folder: Path) -> None:
        """Write what the constructor needs besides the config."""
        write_text(folder / "tokenizer.json", self.tokenizer.to_str(pretty=True))

    def reconfigure(self, config: ModelConfig) -> None:
        """Take a config that the modules fit already."""
        super().reconfigure(config)
        self.decoder.config = config.decoder

    def switch_attention(self, attention: AttentionConfig) -> None:
        """Put the same weights under another rule. Routers that SR-SWA needs are new; others are dropped."""
        config = replace(self.config.decoder, attention=attention)
        for module in list(self.decoder.modules()):
            if isinstance(module, Attention):
                module.switch_rule(attention)
        self.reconfigure(replace(self.config, decoder=config))

    def switch_forks(self, on: bool) -> None:
        """Write a layout branch and a child for each block, or else one sequence."""
        forks = None
        if on:
            fork, child = map(self.tokenizer.token_to_id, ("<FORK>", "<CHILD>"))
            if self.config.dialect != Hpd.name or fork is None or child is None:
                raise InputError(
                    f"forks need the dialect hpd and its tokens, and this model writes "
                    f"{self.config.dialect}; train it with dialect=hpd"
                )
            forks = ForkConfig(fork_token=fork, child_token=child)
        self.reconfigure(replace(self.config, decoder=replace(self.config.decoder, forks=forks)))

    def stored_tensors(self) -> StoredTensors:
        return self.decoder_tensors(self.decoder) | self.encoder_tensors()
