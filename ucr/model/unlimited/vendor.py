"""The settings with which each released checkpoint's vendor runs it, and took its published scores.

They are no part of a model's config, since they say nothing of how it is trained.
"""

from dataclasses import dataclass
from pathlib import Path

from ucr.document.pages import DPI
from ucr.model.config import ImageMode, ModelConfig
from ucr.model.config_files import EXTRA_KEY
from ucr.store.files import read_json


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """The settings used where the user chooses none. These values are for a model that ucr has saved."""

    image_mode: ImageMode | None = None  # None: that of its config
    dpi: int = DPI
    no_repeat: int = 0
    no_repeat_window: int | None = None
    no_repeat_except: tuple[str, ...] = ()


# Baidu tiles a single page, and gives this version several pages only in base mode, which is `auto`.
UNLIMITED_OCR = Defaults(dpi=300, no_repeat=35)
UNLIMITED_OCR_2 = Defaults(image_mode="gundam", dpi=300, no_repeat=35)
DEEPSEEK_OCR = Defaults(no_repeat=30, no_repeat_window=90, no_repeat_except=("<td>", "</td>"))


def read_defaults(config: ModelConfig, folder: Path | None) -> Defaults:
    if folder is None or {"format_version", EXTRA_KEY} & read_json(folder / "config.json").keys():
        return Defaults()
    if config.dialect == "unlimited-2":
        return UNLIMITED_OCR_2
    return UNLIMITED_OCR if config.multi_page_instruction else DEEPSEEK_OCR
