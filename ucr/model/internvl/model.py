"""The adapter of the InternVL family."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import InternVLVisionConfig, InternVLVisionModel

from ucr.errors import InputError
from ucr.model.base import Model, Release, Size
from ucr.model.config import ModelConfig
from ucr.model.decoder import Decoder
from ucr.model.internvl import released
from ucr.model.internvl.tiling import Tiling
from ucr.model.tokenizer_files import tokenizer_files
from ucr.model.weights import StoredTensors, renamed
from ucr.settings import build

PROMPT_TOKENS = ("<|im_start|>", "<|im_end|>", "<img>", "</img>", "<IMG_CONTEXT>")


class InternVLEncoder(nn.Module):
    def __init__(self, tower: dict[str, Any], width: int) -> None:
        super().__init__()
        config = InternVLVisionConfig(**tower, attention_bias=True, attn_implementation="sdpa")
        self.vision_model = InternVLVisionModel(config)
        self.side = config.image_size[0] // config.patch_size[0] // 2  # of a tile, in tokens
        merged = 4 * config.hidden_size
        self.projector = nn.Sequential(
            nn.LayerNorm(merged), nn.Linear(merged, width), nn.GELU(), nn.Linear(width, width)
        )

    def forward(self, tiles: Tensor) -> Tensor:
        """Tiles [V, 3, pixels, pixels] -> features [V * side * side, C]. A token is 2 x 2 patches."""
        patches = self.vision_model(tiles.to(next(self.parameters()))).last_hidden_state[:, 1:]
        squares = patches.unflatten(1, (self.side, 2, self.side, 2)).transpose(2, 3)
        return self.projector(squares.flatten(3).flatten(0, 2))


class InternVL(Model):
    model_types = (released.MODEL_TYPE,)
    unused_tensors = r"(?!)"  # none
    translate_config = staticmethod(released.translate_config)

    encoder: InternVLEncoder

    def __init__(self, config: ModelConfig, tokenizer: Tokenizer, folder: Path | None) -> None:
        super().__init__(config, tokenizer, folder)
        if missing := [token for token in PROMPT_TOKENS if tokenizer.token_to_id(token) is None]:
            raise InputError(f"{folder}: tokenizer.json lacks {missing[0]}; copy the checkpoint's own there")
        source = f"{folder}: config.json: vision"
        self.tiling = build(Tiling, config.vision.get("tiling"), f"{source}.tiling")
        tower = build(dict[str, Any], config.vision.get("tower"), f"{source}.tower")
        self.encoder = InternVLEncoder(tower, config.decoder.hidden_size)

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
        """The released model knows both modes, and its instruction chooses one."""
        super().switch_forks(on)
        self.reconfigure(replace(self.config, instruction=released.FORKED if on else released.SERIAL))

    def image_settings(self) -> dict[str, Any]:
        return asdict(self.tiling)

    def image_tokens(self, size: Size, pages_in_prompt: int) -> int:
        return self.tiling.count(size) * self.encoder.side**2

    def joint_prompt(self, sizes: Sequence[Size]) -> list[int]:
        instruction, decoder = self.instruction(len(sizes)), self.config.decoder
        marker = [] if decoder.page_token is None else [decoder.page_token]
        tokens = self.tokenize(f"<|im_start|>system\n{released.SYSTEM}<|im_end|>\n<|im_start|>user\n")
        for size in sizes:
            image = [decoder.image_token] * self.image_tokens(size, len(sizes))
            tokens += marker + self.tokenize("<img>") + image + self.tokenize("</img>")
        return tokens + self.tokenize(f"\n{instruction}<|im_end|>\n<|im_start|>assistant\n")

    def encode(self, images: Sequence[Image], pages_in_prompt: int) -> Tensor:
        at_once = 1 if self.decoder.device.type == "cpu" else 8  # on a CPU a batch only takes more memory
        pages = map(self.tiling.pixel_values, images)
        return torch.cat([self.encoder(tiles) for page in pages for tiles in page.split(at_once)])
