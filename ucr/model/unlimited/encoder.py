"""The DeepEncoder: transformers' SAM and CLIP towers, the projector, and the order of a page's tokens."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import UnlimitedOcrVisionConfig, UnlimitedOcrVisionModel
from transformers.models.unlimited_ocr.modeling_unlimited_ocr import UnlimitedOcrSamVisionSdpaAttention

from ucr.model.tower_config import check_keys
from ucr.model.unlimited.views import COMPRESSION, Grid

PATCHES_PER_PASS = 2**15  # summed over the views that are encoded together
SCORES_PER_PASS = 2**24  # per head of a global SAM block, which is one 1024-pixel view
SCORES_PER_GPU_PASS = 4 * SCORES_PER_PASS


class DeepEncoder(nn.Module):
    def __init__(self, vision: dict[str, Any], width: int) -> None:
        super().__init__()
        config = UnlimitedOcrVisionConfig(**vision, attn_implementation="sdpa")
        check_keys(vision, config, "vision")
        self.patch_size: int = config.sam_config.patch_size
        self.has_global_blocks = bool(config.sam_config.global_attn_indexes)
        self.tower = UnlimitedOcrVisionModel(config)
        for layer in self.tower.sam_encoder.layers:
            layer.attn.__class__ = _SamAttention
        features = config.encoder_config.hidden_size + config.sam_config.downsample_channels[-1]
        self.projector = nn.Linear(features, width)
        self.newline = nn.Parameter(torch.randn(width))
        self.separator = nn.Parameter(torch.randn(width))

    def cells(self, side: int) -> int:
        """Return the number of image tokens along one side of a view of `side` pixels."""
        return side // self.patch_size // COMPRESSION

    def views_per_pass(self, side: int, on_gpu: bool) -> int:
        """Return how many views to encode at once.

        A global SAM block holds a bias for each pair of patches, which is most of a pass's memory.
        """
        patches = (side // self.patch_size) ** 2
        views = PATCHES_PER_PASS // patches
        if self.has_global_blocks:
            views = min(views, (SCORES_PER_GPU_PASS if on_gpu else SCORES_PER_PASS) // patches**2)
        return max(1, views)

    def forward(self, pixels: Tensor) -> Tensor:
        """Encode views [V, 3, side, side] into features [V, cells, cells, C]."""
        cells = self.cells(pixels.shape[-1])
        features = self.projector(self.tower(pixels.to(self.newline)).last_hidden_state)
        return features.unflatten(1, (cells, cells))

    def lay_out(self, overview: Tensor, tiles: Tensor | None, grid: Grid) -> Tensor:
        """Arrange one page's tokens [N, C]: the mosaic of its tiles, its global view, and the separator."""
        maps = [overview]
        if tiles is not None:
            columns, rows = grid
            maps.insert(0, tiles.unflatten(0, (rows, columns)).transpose(1, 2).flatten(2, 3).flatten(0, 1))
        lines = [torch.cat([x, self.newline.expand(len(x), 1, -1)], dim=1).flatten(0, 1) for x in maps]
        return torch.cat([*lines, self.separator[None]])


class _SamAttention(UnlimitedOcrSamVisionSdpaAttention):
    """SAM's attention without transformers' host-side indexing, which waits for a GPU twice a layer."""

    def get_rel_pos(self, q_size: int, k_size: int, rel_pos: Tensor) -> Tensor:
        """Expand an embedding per distance [distances, D] to one per query and key [size, size, D]."""
        distances = 2 * q_size - 1  # queries and keys are the same patches
        if len(rel_pos) != distances:
            rel_pos = F.interpolate(rel_pos.T[None], size=distances, mode="linear")[0].T
        # Query i and key j take the row i - j + size - 1, which is the i-th window of rows, backwards.
        return rel_pos.unfold(0, q_size, 1).flip(2).transpose(1, 2).contiguous()
