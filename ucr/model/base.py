"""The base class of models: a family's processor and vision encoder, with the shared decoder."""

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

BLANK_COLOURS = 16  # the most kinds of blank tile whose features are cached
VIEWS_PER_PASS = 8  # the encoder's batch size on a GPU
THREADS = 8  # threads that resize pages, so that a GPU does not wait for one core


@dataclass(frozen=True)
class Release:
    """A model in its family's released form."""

    config: ModelConfig  # the config that `tensors` fit, which may be padded
    fields: dict[str, Any]  # the fields of config.json
    tensors: StoredTensors
    files: dict[str, Any] = field(default_factory=dict)  # further JSON files, by name


class Model(Processor, nn.Module):
    """A vision-language model. Build one with `ucr.load_model`.

    Each family has a subclass, which its `model.py` names `MODEL`.
    """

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
        """Return the decoder's weights under the family's released names."""

    @abstractmethod
    def encoder_tensors(self) -> StoredTensors:
        """Return the encoder's weights under the family's released names."""

    @abstractmethod
    def released_form(self) -> Release:
        """Return the model in its released form, inverting `translate_config` as far as the fields allow."""

    @abstractmethod
    def views_of(self, image: Image, pages_in_prompt: int) -> PageViews:
        """Turn an RGB page into the encoder's input views. This needs neither the weights nor the device."""

    def views_per_pass(self, side: int) -> int:
        """Return the encoder's batch size.

        On a CPU it is 1, as a batch is no faster and takes more memory.
        """
        return 1 if self.decoder.device.type == "cpu" else VIEWS_PER_PASS

    def join_views(self, page: PageViews, features: Sequence[Tensor]) -> Tensor:
        """Join the encoder's outputs for a page's views into the page's features [image tokens, C]."""
        return torch.cat(list(features))

    def encode(self, images: Sequence[Image], pages_in_prompt: int) -> Tensor:
        """Encode pages into features [image tokens, C]. The resolution may depend on `pages_in_prompt`."""
        with ThreadPoolExecutor(THREADS) as threads:
            pages = list(threads.map(lambda image: self.views_of(image, pages_in_prompt), images))
        return torch.cat(self.encode_views(pages))

    def encode_views(self, pages: Sequence[PageViews]) -> list[Tensor]:
        """Return the features [image tokens, C] of each page. Identical blank tiles are encoded only once."""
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
        """Encode views in batches of one size, across pages, without making the host wait for the device."""
        encoded: dict[Hashable, Tensor] = {}
        for side in sorted({view.side for view in views.values()}):
            keys, at_once = [key for key in views if views[key].side == side], self.views_per_pass(side)
            for start in range(0, len(keys), at_once):
                batch = keys[start : start + at_once]
                pixels = torch.stack([upload(views[key].pixels, self.decoder.device) for key in batch])
                encoded |= zip(batch, self.encoder(self.normalisation(pixels)), strict=True)
        return encoded

    def preprocessing(self) -> str:
        """Return a stable cache key for all that decides a page's features besides the encoder's weights."""
        config = self.config
        described = {"family": config.family, "vision": config.vision, "images": self.image_settings()}
        return json.dumps(described, sort_keys=True)

    def image_settings(self) -> dict[str, Any]:
        """Return the settings that turn a page into the encoder's input."""
        return asdict(self.config.views or ViewConfig())

    def save_assets(self, folder: Path) -> None:
        """Write what the constructor needs besides the config."""
        write_text(folder / "tokenizer.json", self.tokenizer.to_str(pretty=True))

    def reconfigure(self, config: ModelConfig) -> None:
        """Replace the config with one that the existing modules already fit."""
        super().reconfigure(config)
        self.decoder.config = config.decoder

    def switch_attention(self, attention: AttentionConfig) -> None:
        """Switch to another attention rule, keeping the weights. Routers are added or dropped as needed."""
        config = replace(self.config.decoder, attention=attention)
        for module in list(self.decoder.modules()):
            if isinstance(module, Attention):
                module.switch_rule(attention)
        self.reconfigure(replace(self.config, decoder=config))

    def switch_forks(self, on: bool) -> None:
        """Switch between forked output, with a child branch for each block, and a single sequence."""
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
