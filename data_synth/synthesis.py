"""Recipes that typeset their own pages."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

from pydantic import PositiveInt

from data_synth import nano
from data_synth.assemble import Job, assemble
from data_synth.join import Joining, Share
from data_synth.rows import PageRow, page_row
from ucr.console import progress_bar


@dataclass(frozen=True, kw_only=True)
class Recipe(Joining):
    pages: PositiveInt
    blank_share: Share


@dataclass(frozen=True, kw_only=True)
class Settings(Recipe, Job):
    pass


def run(settings: Settings) -> int:
    return synthesise(settings, settings.out)


def synthesise(recipe: Recipe, out: Path) -> int:
    def pages() -> Iterator[PageRow]:
        with progress_bar() as bar:
            task = bar.add_task("typesetting", total=recipe.pages, note="pages")
            for index in range(recipe.pages):
                # A generator for each page, named apart from the benchmarks', so that no text is shared.
                source = f"nano/{recipe.seed}/{index}"
                rng = Random(source)
                blocks = () if rng.random() < recipe.blank_share else nano.compose(rng)
                yield page_row(nano.render(blocks), blocks, source, labeller="typesetter")
                bar.advance(task)

    return assemble(pages(), recipe, out)
