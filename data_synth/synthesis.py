"""The task `typeset`: pages from seeded content, or from the user's Markdown."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from data_synth.assemble import DatasetJob, assemble
from data_synth.inputs import File, find_files
from data_synth.join import Joining
from data_synth.rows import Dropped, PageRow
from data_synth.typeset import Printing, batches
from data_synth.typeset.faces import check_font
from ucr.bounds import PositiveInt, Share
from ucr.console import progress_bar
from ucr.errors import InputError
from ucr.runtime.workers import cores, in_order

log = logging.getLogger(__name__)

PROSE_BATCH = 500  # pages


@dataclass(frozen=True, kw_only=True)
class Recipe(Joining, Printing):
    pages: PositiveInt = 1000  # of seeded content
    document_pages: tuple[PositiveInt, PositiveInt] = (4, 24)  # the fewest and the most in a seeded document
    inputs: Path | list[Path] | None = None  # Markdown files, or folders of them, in place of seeded content

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.document_pages[0] > self.document_pages[1]:
            raise InputError(f"document_pages={list(self.document_pages)} must be [fewest,most]; swap them")
        if self.inputs == []:
            raise InputError("inputs= is empty; name Markdown files, or leave it out for seeded content")
        if not self.columns:
            raise InputError("columns is empty; list the counts to draw from, as in columns=[1,2]")
        a4_only = ["scanned_share", "chinese_share", "fonts"]
        unused = {"a4": [], "nano": a4_only, "prose": [*a4_only, "inputs", "rotated_share", "repeated_share"]}
        unused["notes"] = unused["prose"]
        if given := [key for key in unused[self.style] if getattr(self, key)]:
            raise InputError(f"{given[0]} does not apply to style={self.style}; use +recipe=a4")


@dataclass(frozen=True, kw_only=True)
class Settings(Recipe, DatasetJob):
    blank_share: Share = 0.02


def run(settings: Settings) -> int:
    return synthesise(settings, settings.out, cores() if settings.workers is None else settings.workers)


def synthesise(recipe: Recipe, out: Path, workers: int = 0) -> int:
    printing = Printing(**{field.name: getattr(recipe, field.name) for field in fields(Printing)})
    for font in recipe.fonts:
        check_font(font)
    work, parts = _plan(recipe, out)

    def items() -> Iterator[PageRow | Dropped]:
        names: dict[str, str] = {}  # of the documents
        total, unit = (len(parts), "files") if recipe.inputs else (recipe.pages, "pages")
        with progress_bar() as bar:
            task = bar.add_task("typesetting", total=total, note=unit)
            processes = min(workers, len(parts)) * (len(parts) > 1)
            for batch in in_order(partial(work, printing, recipe.seed), parts, processes):
                first = batch[0]
                if recipe.inputs and isinstance(first, dict):
                    name = first["source"].rpartition("#")[0]
                    if (original := names.setdefault(first["document"], name)) != name:
                        batch = [Dropped(name, "copy of a file", f"the same as {original}")]
                yield from batch
                bar.advance(task, 1 if recipe.inputs else sum(isinstance(item, dict) for item in batch))

    return assemble(items(), recipe, out)


def _plan(recipe: Recipe, out: Path) -> tuple[Callable[[Printing, int, Any], batches.Batch], list[Any]]:
    if recipe.inputs:
        return batches.markdown_document, _markdown_files(recipe.inputs, out)
    if recipe.style in ("prose", "notes"):
        pages = range(recipe.pages)
        return batches.prose_pages, [pages[start : start + PROSE_BATCH] for start in pages[::PROSE_BATCH]]
    rng, left = Random(f"lengths/{recipe.seed}"), recipe.pages
    lengths = []
    while left:
        lengths.append(min(left, rng.randint(*recipe.document_pages)))
        left -= lengths[-1]
    return batches.seeded_document, list(enumerate(lengths))


def _markdown_files(inputs: Path | list[Path], out: Path) -> list[File]:
    found = find_files(inputs, out)
    files = [file for file in found if file.path.suffix.lower() in (".md", ".markdown")]
    if not files:
        raise InputError(f"inputs={inputs} holds no Markdown file; name a .md file, or a folder of them")
    if len(files) < len(found):
        log.info(f"passed over {len(found) - len(files):,} files that are not Markdown")
    return files
