"""A model is its family's processor with weights: the family's encoder, and the one decoder."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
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
from ucr.model.processor import Processor
from ucr.model.weights import StoredTensors
from ucr.store.files import write_text

BLANK_COLOURS = 16  # that are remembered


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

    encoder: nn.Module
    # The features of tiles of one colour, by their shape and colour. Only a model that is frozen keeps them.
    blank_tiles: dict[tuple[float, ...], Tensor] | None = None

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
    def encode(self, images: Sequence[Image], pages_in_prompt: int) -> Tensor:
        """Pages -> their features [image tokens, C]. The resolution may depend on `pages_in_prompt`."""

    def encode_tiles(self, tiles: Tensor, at_once: int) -> Tensor:
        """Tiles [V, 3, side, side] -> what `encoder` gives for them. A blank tile is encoded only once."""
        known = {} if self.blank_tiles is None else self.blank_tiles
        is_blank = (tiles == tiles[..., :1, :1]).flatten(1).all(1).tolist()
        keys = [
            (tiles.shape[-1], *tile[:, 0, 0].tolist()) if blank else None
            for tile, blank in zip(tiles, is_blank, strict=True)
        ]
        new = [i for i, key in enumerate(keys) if key is None or (key not in known and keys.index(key) == i)]
        features: dict[int, Tensor] = {}
        for start in range(0, len(new), at_once):
            chosen = new[start : start + at_once]
            encoded = self.encoder(tiles[chosen])
            features |= dict(zip(chosen, encoded.unflatten(0, (len(chosen), -1)), strict=True))
        known |= {key: features[i].clone() for i in new if (key := keys[i])}
        whole = torch.cat([known[key] if key else features[i] for i, key in enumerate(keys)])
        if len(known) > BLANK_COLOURS:
            known.clear()
        return whole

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
