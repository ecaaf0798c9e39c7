"""The InternVL family's encoder and model."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from PIL.Image import Image
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import InternVLVisionConfig, InternVLVisionModel

from ucr.model.base import Model, Release
from ucr.model.config import ModelConfig
from ucr.model.decoder import Decoder
from ucr.model.internvl import released
from ucr.model.internvl.processor import InternVLProcessor
from ucr.model.pixels import Normalisation, PageViews, View
from ucr.model.tokenizer_files import tokenizer_files
from ucr.model.tower_config import check_keys
from ucr.model.weights import StoredTensors, renamed


class InternVLEncoder(nn.Module):
    def __init__(self, tower: dict[str, Any], width: int) -> None:
        super().__init__()
        config = InternVLVisionConfig(**tower, attention_bias=True, attn_implementation="sdpa")
        check_keys(tower, config, "vision.tower")
        self.vision_model = InternVLVisionModel(config)
        self.side = config.image_size[0] // config.patch_size[0] // 2  # a tile's side, in tokens
        merged = 4 * config.hidden_size
        self.projector = nn.Sequential(
            nn.LayerNorm(merged), nn.Linear(merged, width), nn.GELU(), nn.Linear(width, width)
        )

    def forward(self, tiles: Tensor) -> Tensor:
        """Encode tiles [V, 3, pixels, pixels] as [V, side * side, C]. A token is 2 x 2 patches."""
        patches = self.vision_model(tiles.to(next(self.parameters()))).last_hidden_state[:, 1:]
        squares = patches.unflatten(1, (self.side, 2, self.side, 2)).transpose(2, 3)
        return self.projector(squares.flatten(3).flatten(1, 2))


class InternVL(Model, InternVLProcessor):
    unused_tensors = r"(?!)"  # matches no name
    normalisation = Normalisation(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))

    encoder: InternVLEncoder

    def __init__(self, config: ModelConfig, tokenizer: Tokenizer, folder: Path | None) -> None:
        super().__init__(config, tokenizer, folder)
        self.encoder = InternVLEncoder(self.tower_settings, config.decoder.hidden_size)

    @staticmethod
    def decoder_tensors(decoder: Decoder) -> StoredTensors:
        return renamed(decoder, released.DECODER_NAMES)

    def encoder_tensors(self) -> StoredTensors:
        return renamed(self.encoder, released.ENCODER_NAMES)

    def released_form(self) -> Release:
        config, id_of = self.config, self.tokenizer.token_to_id
        fields = released.config_fields(config, id_of("<FORK>"), id_of("<CHILD>"))
        files = tokenizer_files(config, self.tokenizer, pad="<|endoftext|>")
        return Release(config, fields, self.stored_tensors(), files)

    def switch_forks(self, on: bool) -> None:
        """Switch the instruction too, since it is what chooses between the released model's two modes."""
        super().switch_forks(on)
        self.reconfigure(replace(self.config, instruction=released.FORKED if on else released.SERIAL))

    def image_settings(self) -> dict[str, Any]:
        return asdict(self.tiling)

    def views_of(self, image: Image, pages_in_prompt: int) -> PageViews:
        return PageViews([View.of_tile(tile) for tile in self.tiling.tiles(image)])


MODEL = InternVL
