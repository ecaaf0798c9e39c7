"""The styles of the suite, and the pages of the two that are for nano."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any, Literal, NamedTuple

from ucr.document import Page
from ucr.model.sources import ADAPTER_MANIFEST, is_adapter, locate
from ucr.nano import pages as nano
from ucr.store.files import read_json, replace_file

Style = Literal["works", "a4", "nano", "prose"]
RENDERED = ("works", "a4")  # by typst, so their pages depend on its version and on ours
TRAINING_DATA = "training_data.json"  # beside a trained model's weights: the manifest of its data set


class Printed(NamedTuple):
    attributes: dict[str, str]
    sheets: Iterable[Any]  # each has `blocks`, `size` and `render`


def kind_of(style: str) -> str:
    """Return the words by which results name a suite of this style."""
    return "real works" if style == "works" else f"generated, {style} pages"


def style_for(model: str) -> Style:
    """Choose a model's default style: real works, or for a nano model the style it was last trained on."""
    folder = locate(model, weights=False)
    fields = read_json(folder / (ADAPTER_MANIFEST if is_adapter(folder) else "config.json"))
    views = fields.get("config", fields).get("views")
    if not isinstance(views, dict) or views.get("global_size") != nano.COLUMNS * nano.GLYPH_WIDTH:
        return "works"
    manifests = [read_json(folder / TRAINING_DATA)] if (folder / TRAINING_DATA).exists() else []
    for manifest in manifests:
        if manifest.get("recipe", {}).get("style") == "nano":
            return "nano"
        manifests += manifest.get("origin", {}).get("sets", [])
    return "prose"


def print_prose(rng: Random, pages: int, signs: bool) -> Printed:
    table = {} if signs else str.maketrans("$#", "+/")
    composed = ((replace(b, text=b.text.translate(table)) for b in nano.compose(rng)) for _ in range(pages))
    return Printed({"language": "english"}, (nano.ProseSheet(tuple(blocks)) for blocks in composed))


def print_nano(seed: str, pages: int) -> Printed:
    from data_synth.typeset import Printing, seeded_volume  # scoring a suite that exists needs no fonts

    printing = Printing(style="nano", blank_share=0.01, repeated_share=0.02, rotated_share=0.003)
    return Printed({"language": "english", "layout": "1_columns"}, seeded_volume(seed, pages, printing))


def without_links(sheet: Any, style: Style) -> Any:
    """Return the sheet as if no page break cut any of its items."""
    if style == "nano":
        return replace(sheet, pieces=[x.relinked(continues=False, appends=False) for x in sheet.pieces])
    return replace(sheet, blocks=tuple(replace(x, continues=False, appends=False) for x in sheet.blocks))


def write_tiff(pages: Sequence[Page], path: Path) -> None:
    """Write pages of the prose style as one lossless TIFF file."""
    first, *rest = (nano.render(page.blocks) for page in pages)
    with replace_file(path) as partial:
        first.save(partial, save_all=True, append_images=rest, compression="tiff_adobe_deflate")
