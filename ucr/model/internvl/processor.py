"""The InternVL family's prompts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from ucr.errors import InputError
from ucr.model.cells import Cell, tile_by_tile
from ucr.model.config import ModelConfig
from ucr.model.internvl import released
from ucr.model.internvl.tiling import Tiling
from ucr.model.processor import Processor, Size
from ucr.settings import build

PROMPT_TOKENS = ("<|im_start|>", "<|im_end|>", "<img>", "</img>", "<IMG_CONTEXT>")
PATCH_SIZE = 14  # as released


class InternVLProcessor(Processor):
    model_types = (released.MODEL_TYPE,)
    translate_config = staticmethod(released.translate_config)

    def __init__(self, config: ModelConfig, tokenizer: Tokenizer, folder: Path | None) -> None:
        super().__init__(config, tokenizer, folder)
        if missing := [token for token in PROMPT_TOKENS if tokenizer.token_to_id(token) is None]:
            raise InputError(f"{folder}: tokenizer.json lacks {missing[0]}; copy the checkpoint's own there")
        source = f"{folder}: config.json: vision"
        self.tiling = build(Tiling, config.vision.get("tiling"), f"{source}.tiling")
        self.tower_settings = build(dict[str, Any], config.vision.get("tower"), f"{source}.tower")

    @classmethod
    def recognises(cls, released: dict[str, Any]) -> bool:
        # HPD-Parsing's own model_type is unconfirmed, so it is known by its keys.
        return super().recognises(released) or {"llm_config", "fork_token_id"} <= released.keys()

    @property
    def _side(self) -> int:
        """The side of a tile in tokens, where a token is 2 x 2 patches."""
        patch = self.tower_settings.get("patch_size", PATCH_SIZE)
        return self.tiling.side // (patch if isinstance(patch, int) else patch[0]) // 2

    def image_tokens(self, size: Size, pages_in_prompt: int) -> int:
        return self.tiling.count(size) * self._side**2

    def image_cells(self, size: Size, pages_in_prompt: int) -> list[Cell]:
        columns, rows = self.tiling.grid(size)
        cells = tile_by_tile("tiles", columns, rows, self._side)
        has_thumbnail = self.tiling.count(size) > columns * rows
        return cells + tile_by_tile("global view", 1, 1, self._side) if has_thumbnail else cells

    def shown_scale(self, size: Size, pages_in_prompt: int) -> float:
        columns, rows = self.tiling.grid(size)
        return self.tiling.side * min(columns / size[0], rows / size[1])

    def joint_prompt(self, sizes: Sequence[Size]) -> list[int]:
        instruction, decoder = self.instruction(len(sizes)), self.config.decoder
        marker = [] if decoder.page_token is None else [decoder.page_token]
        tokens = self.tokenize(f"<|im_start|>system\n{released.SYSTEM}<|im_end|>\n<|im_start|>user\n")
        for size in sizes:
            image = [decoder.image_token] * self.image_tokens(size, len(sizes))
            tokens += marker + self.tokenize("<img>") + image + self.tokenize("</img>")
        return tokens + self.tokenize(f"\n{instruction}<|im_end|>\n<|im_start|>assistant\n")


PROCESSOR = InternVLProcessor
