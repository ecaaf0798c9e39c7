"""The adapter of the Unlimited family."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import torch
from PIL.Image import Image
from tokenizers import Tokenizer
from torch import Tensor

from ucr.document import Dialect
from ucr.document.dialects.hpd import Hpd
from ucr.errors import InputError
from ucr.model.base import Model, Release, Size
from ucr.model.config import ModelConfig, ViewConfig
from ucr.model.unlimited import exporting, released
from ucr.model.unlimited.encoder import DeepEncoder
from ucr.model.unlimited.views import global_view, pixel_values, tile_grid, tiles
from ucr.model.weights import StoredTensors, renamed


class Unlimited(Model):
    model_types = ("unlimited-ocr", "unlimited_ocr", "deepseek_vl_v2", "DeepseekOCR")
    unused_tensors = released.UNUSED_TENSORS
    translate_config = staticmethod(released.translate_config)
    decoder_tensors = staticmethod(released.decoder_tensors)

    encoder: DeepEncoder

    def __init__(self, config: ModelConfig, tokenizer: Tokenizer, folder: Path | None) -> None:
        super().__init__(config, tokenizer, folder)
        self.encoder = DeepEncoder(config.vision, config.decoder.hidden_size)

    @property
    def views(self) -> ViewConfig:
        return self.config.views or ViewConfig()

    def writer_of(self, dialect: str) -> Dialect:
        # As in Unlimited-OCR-2, whose headers these models know, and of which nano's tokenizer has pieces.
        return Hpd(before_box="") if dialect == Hpd.name else super().writer_of(dialect)

    def config_for(self, dialect: str) -> ModelConfig:
        config = self.config
        if dialect == Hpd.name:  # no prompt is released for it, so the model keeps its own
            several = config.multi_page_instruction or released.PROMPTS["unlimited-2"][1]
            return replace(config, dialect=dialect, multi_page_instruction=several)
        if dialect not in released.PROMPTS:
            raise InputError(
                f"this model has no prompt for {dialect}; use {', '.join(released.PROMPTS)} or hpd"
            )
        if dialect != config.dialect:
            config = replace(config, views=replace(self.views, max_tiles=released.MAX_TILES[dialect]))
        elif config.multi_page_instruction is not None:  # DeepSeek-OCR has v1's dialect, and not its prompt
            return config
        single, several = released.PROMPTS[dialect]
        return replace(config, dialect=dialect, instruction=single, multi_page_instruction=several)

    def encoder_tensors(self) -> StoredTensors:
        return released.fuse_clip_projections(renamed(self.encoder, released.ENCODER_NAMES))

    def released_form(self) -> Release:
        return exporting.released_form(self)

    def joint_prompt(self, sizes: Sequence[Size]) -> list[int]:
        decoder = self.config.decoder
        marker = [] if decoder.page_token is None else [decoder.page_token]
        tokens = [self.config.bos_token]
        for size in sizes:
            tokens += marker + [decoder.image_token] * self.image_tokens(size, len(sizes))
        return tokens + self.tokenize(self.instruction(len(sizes)))

    def image_tokens(self, size: Size, pages_in_prompt: int) -> int:
        grid = tile_grid(size, self.views, pages_in_prompt)
        return self.encoder.token_count(self.views.global_size, self.views.tile_size, grid)

    def encode(self, images: Sequence[Image], pages_in_prompt: int) -> Tensor:
        with ThreadPoolExecutor(8) as threads:  # so that a GPU does not wait for one core to resize
            views = list(threads.map(lambda image: global_view(image, self.views), images))
        overviews = self.encoder(pixel_values(views))
        pages = []
        for image, overview in zip(images, overviews, strict=True):
            grid = tile_grid(image.size, self.views, pages_in_prompt)
            mosaic = self.encoder(pixel_values(tiles(image, grid, self.views))) if any(grid) else None
            pages.append(self.encoder.lay_out(overview, mosaic, grid))
        return torch.cat(pages)
