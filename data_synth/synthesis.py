"""Recipes that typeset their own pages."""

import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from random import Random
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from data_synth import nano
from data_synth.dataset import page_row, save_dataset
from data_synth.join import join_pages
from ucr.console import progress_bar
from ucr.errors import InputError

log = logging.getLogger(__name__)

Share = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    seed: int
    pages: PositiveInt
    blank_share: Share  # of the pages
    single_share: Share  # of the samples
    min_pages: PositiveInt  # in the other samples
    max_pages: PositiveInt

    def __post_init__(self) -> None:
        if self.min_pages > self.max_pages:
            raise InputError(f"min_pages={self.min_pages} is above max_pages={self.max_pages}; lower it")


def synthesise(recipe: Recipe, out: Path) -> None:
    blocks_made = characters = 0

    def pages() -> Iterator[dict[str, Any]]:
        nonlocal blocks_made, characters
        with progress_bar() as bar:
            task = bar.add_task("typesetting", total=recipe.pages, note="pages")
            for index in range(recipe.pages):
                # A generator for each page, named apart from the benchmarks', so that no text is shared.
                source = f"nano/{recipe.seed}/{index}"
                rng = Random(source)
                blocks = () if rng.random() < recipe.blank_share else nano.compose(rng)
                blocks_made += len(blocks)
                characters += sum(len(block.text) for block in blocks)
                yield page_row(nano.render(blocks), blocks, source, labeller="typesetter")
                bar.advance(task)

    rng = Random(recipe.seed)
    samples = join_pages(recipe.pages, recipe.single_share, recipe.min_pages, recipe.max_pages, rng)
    save_dataset(out, pages, {"train": samples}, asdict(recipe))
    log.info(
        f"wrote {out}: {recipe.pages:,} pages ({characters / recipe.pages:.0f} characters and "
        f"{blocks_made / recipe.pages:.1f} blocks on average) in {len(samples):,} samples"
    )
