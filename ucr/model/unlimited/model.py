"""The Unlimited family's weights."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from PIL.Image import Image
from tokenizers import Tokenizer
from torch import Tensor

from ucr.model.base import Model, Release
from ucr.model.config import ModelConfig
from ucr.model.unlimited import exporting, tensors
from ucr.model.unlimited.encoder import DeepEncoder, pixel_values
from ucr.model.unlimited.processor import UnlimitedProcessor
from ucr.model.unlimited.views import global_view, tile_grid, tiles
from ucr.model.weights import StoredTensors, renamed


class Unlimited(Model, UnlimitedProcessor):
    unused_tensors = tensors.UNUSED_TENSORS
    decoder_tensors = staticmethod(tensors.decoder_tensors)

    encoder: DeepEncoder

    def __init__(self, config: ModelConfig, tokenizer: Tokenizer, folder: Path | None) -> None:
        super().__init__(config, tokenizer, folder)
        self.encoder = DeepEncoder(config.vision, config.decoder.hidden_size)

    def encoder_tensors(self) -> StoredTensors:
        return tensors.fuse_clip_projections(renamed(self.encoder, tensors.ENCODER_NAMES))

    def released_form(self) -> Release:
        return exporting.released_form(self)

    def encode(self, images: Sequence[Image], pages_in_prompt: int) -> Tensor:
        with ThreadPoolExecutor(8) as threads:  # so that a GPU does not wait for one core to resize
            views = list(threads.map(lambda image: global_view(image, self.views), images))
        overviews = self.encoder(pixel_values(views))
        pages = []
        for image, overview in zip(images, overviews, strict=True):
            grid = tile_grid(image.size, self.views, pages_in_prompt)
            views = tiles(image, grid, self.views) if any(grid) else []
            mosaic = self.encode_tiles(pixel_values(views), at_once=len(views)) if views else None
            pages.append(self.encoder.lay_out(overview, mosaic, grid))
        return torch.cat(pages)


MODEL = Unlimited
