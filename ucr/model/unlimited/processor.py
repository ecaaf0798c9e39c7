"""The Unlimited family's prompts."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tokenizers import Tokenizer

from ucr.document import Dialect
from ucr.document.dialects.hpd import Hpd
from ucr.errors import InputError
from ucr.model.cells import WHOLE_PAGE, Cell, cell_area, row_by_row
from ucr.model.config import ModelConfig, ViewConfig
from ucr.model.processor import Processor, Size
from ucr.model.unlimited import released
from ucr.model.unlimited.vendor import Defaults, read_defaults
from ucr.model.unlimited.views import COMPRESSION, PATCH_SIZE, global_side, padded_area, tile_grid


class UnlimitedProcessor(Processor):
    model_types = ("unlimited-ocr", "unlimited_ocr", "deepseek_vl_v2", "DeepseekOCR")
    translate_config = staticmethod(released.translate_config)

    def __init__(self, config: ModelConfig, tokenizer: Tokenizer, folder: Path | None) -> None:
        super().__init__(config, tokenizer, folder)
        self.defaults = read_defaults(config, folder)

    def reconfigure(self, config: ModelConfig) -> None:
        """Replace the config and drop the vendor's defaults, which do not apply to an adapted model."""
        super().reconfigure(config)
        self.defaults = Defaults()

    @property
    def views(self) -> ViewConfig:
        return self.config.views or ViewConfig()

    @property
    def stretches_pages(self) -> bool:
        """Whether a page is stretched to fill the global view, rather than padded.

        DeepSeek-OCR and Unlimited-OCR 1 stretch it in the tiny and small modes.
        """
        return self.views.mode in ("tiny", "small") and self.config.dialect == "unlimited-1"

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

    def joint_prompt(self, sizes: Sequence[Size]) -> list[int]:
        decoder = self.config.decoder
        marker = [] if decoder.page_token is None else [decoder.page_token]
        tokens = [self.config.bos_token]
        for size in sizes:
            tokens += marker + [decoder.image_token] * self.image_tokens(size, len(sizes))
        return tokens + self.tokenize(self.instruction(len(sizes)))

    def shown_scale(self, size: Size, pages_in_prompt: int) -> float:
        columns, rows = tile_grid(size, self.views, pages_in_prompt)
        tiled = self.views.tile_size * min(columns / size[0], rows / size[1])
        return max(tiled, global_side(self.views) / max(size))

    def image_tokens(self, size: Size, pages_in_prompt: int) -> int:
        """Count the tokens of the tiles and the global view, a newline per row, and a separator."""
        (columns, rows), (tile, overview) = tile_grid(size, self.views, pages_in_prompt), self._sides()
        return rows * tile * (columns * tile + 1) + overview * (overview + 1) + 1

    def image_cells(self, size: Size, pages_in_prompt: int) -> list[Cell]:
        (columns, rows), (tile, overview) = tile_grid(size, self.views, pages_in_prompt), self._sides()
        area = WHOLE_PAGE if self.stretches_pages else padded_area(size, self.views)
        return [
            *row_by_row("tiles", WHOLE_PAGE, columns * tile, rows * tile),
            *row_by_row("global view", area, overview, overview),
            Cell("global view", cell_area(area, overview, overview, overview, overview), has_pixels=False),
        ]

    def _sides(self) -> tuple[int, int]:
        """Return the sides of a tile and of the global view, in tokens."""
        pixels = (self.config.vision.get("sam_config") or {}).get("patch_size", PATCH_SIZE) * COMPRESSION
        return self.views.tile_size // pixels, global_side(self.views) // pixels


PROCESSOR = UnlimitedProcessor
