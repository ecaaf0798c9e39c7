"""The DeepEncoder: transformers' SAM and CLIP towers, the projector, and the order of a page's tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from transformers import UnlimitedOcrVisionConfig, UnlimitedOcrVisionModel

from ucr.model.tower_config import check_keys
from ucr.model.unlimited.views import COMPRESSION, Grid

PATCHES_PER_PASS = 2**15  # over the views that are encoded together
SCORES_PER_PASS = 2**24  # per head of a global SAM block, which is one 1024-pixel view


class DeepEncoder(nn.Module):
    def __init__(self, vision: dict[str, Any], width: int) -> None:
        super().__init__()
        config = UnlimitedOcrVisionConfig(**vision, attn_implementation="sdpa")
        check_keys(vision, config, "vision")
        self.patch_size: int = config.sam_config.patch_size
        self.has_global_blocks = bool(config.sam_config.global_attn_indexes)
        self.tower = UnlimitedOcrVisionModel(config)
        features = config.encoder_config.hidden_size + config.sam_config.downsample_channels[-1]
        self.projector = nn.Linear(features, width)
        self.newline = nn.Parameter(torch.randn(width))
        self.separator = nn.Parameter(torch.randn(width))

    def cells(self, side: int) -> int:
        """Visual tokens along one side of a view of `side` pixels."""
        return side // self.patch_size // COMPRESSION

    def forward(self, pixels: Tensor) -> Tensor:
        """Views [V, 3, side, side] -> features [V, cells, cells, C]."""
        patches, cells = (pixels.shape[-1] // self.patch_size) ** 2, self.cells(pixels.shape[-1])
        views = SCORES_PER_PASS // patches**2 if self.has_global_blocks else PATCHES_PER_PASS // patches
        passes = pixels.to(self.newline).split(max(1, views))
        features = torch.cat([self.projector(self.tower(part).last_hidden_state) for part in passes])
        return features.unflatten(1, (cells, cells))

    def lay_out(self, overview: Tensor, tiles: Tensor | None, grid: Grid) -> Tensor:
        """One page's tokens [N, C]: the mosaic of its tiles, its global view, and the separator."""
        maps = [overview]
        if tiles is not None:
            columns, rows = grid
            maps.insert(0, tiles.unflatten(0, (rows, columns)).transpose(1, 2).flatten(2, 3).flatten(0, 1))
        lines = [torch.cat([x, self.newline.expand(len(x), 1, -1)], dim=1).flatten(0, 1) for x in maps]
        return torch.cat([*lines, self.separator[None]])


def pixel_values(views: Sequence[Image.Image]) -> Tensor:
    """RGB views of one size -> [views, 3, side, side], from -1 to 1."""
    pixels = torch.from_numpy(np.stack([np.asarray(view) for view in views])).permute(0, 3, 1, 2)
    return pixels.float().div_(255).sub_(0.5).div_(0.5)
