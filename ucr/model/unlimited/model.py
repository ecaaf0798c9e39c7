"""The Unlimited family's model."""

from collections.abc import Sequence
from pathlib import Path

import torch
from PIL.Image import Image
from tokenizers import Tokenizer
from torch import Tensor

from ucr.model.base import Model, Release
from ucr.model.config import ModelConfig
from ucr.model.pixels import Normalisation, PageViews, View
from ucr.model.unlimited import exporting, tensors
from ucr.model.unlimited.encoder import DeepEncoder
from ucr.model.unlimited.processor import UnlimitedProcessor
from ucr.model.unlimited.views import global_view, tile_grid, tiles
from ucr.model.weights import StoredTensors, renamed


class Unlimited(Model, UnlimitedProcessor):
    unused_tensors = tensors.UNUSED_TENSORS
    decoder_tensors = staticmethod(tensors.decoder_tensors)
    normalisation = Normalisation(mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))

    encoder: DeepEncoder

    def __init__(self, config: ModelConfig, tokenizer: Tokenizer, folder: Path | None) -> None:
        super().__init__(config, tokenizer, folder)
        self.encoder = DeepEncoder(config.vision, config.decoder.hidden_size)

    def encoder_tensors(self) -> StoredTensors:
        return tensors.fuse_clip_projections(renamed(self.encoder, tensors.ENCODER_NAMES))

    def released_form(self) -> Release:
        return exporting.released_form(self)

    def views_of(self, image: Image, pages_in_prompt: int) -> PageViews:
        grid = tile_grid(image.size, self.views, pages_in_prompt)
        mosaic = tiles(image, grid, self.views) if any(grid) else []
        overview = global_view(image, self.views, stretch=self.stretches_pages)
        return PageViews([View.of(overview), *map(View.of_tile, mosaic)], grid)

    def views_per_pass(self, side: int) -> int:
        return self.encoder.views_per_pass(side, on_gpu=self.decoder.device.type != "cpu")

    def join_views(self, page: PageViews, features: Sequence[Tensor]) -> Tensor:
        overview, *mosaic = features
        return self.encoder.lay_out(overview, torch.stack(mosaic) if mosaic else None, page.grid)


MODEL = Unlimited
