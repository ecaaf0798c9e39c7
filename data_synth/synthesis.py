"""The task `typeset`: pages of seeded content, for nano or on A4, or the user's files in the same styles."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

from data_synth.inputs import find_files
from data_synth.jobs import Job, run_job
from data_synth.join import Joining
from data_synth.render import render_seeded, sources, task
from data_synth.rows import Dropped, PageRow
from data_synth.typeset import Printing, batches
from ucr.bounds import PositiveInt, Share
from ucr.errors import InputError

PROSE_BATCH = 500  # pages


@dataclass(frozen=True, kw_only=True)
class Recipe(Joining, Printing):
    # The number of pages to generate.
    pages: PositiveInt = 1000
    # The minimum and maximum number of pages in a generated document.
    document_pages: tuple[PositiveInt, PositiveInt] = (4, 24)
    # Markdown files, or folders of them, to typeset in place of generated content.
    inputs: Path | list[Path] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.document_pages[0] > self.document_pages[1]:
            raise InputError(f"document_pages={list(self.document_pages)} must be [fewest,most]; swap them")
        if self.inputs == []:
            raise InputError("inputs= is empty; name Markdown files, or leave it out for seeded content")
        a4_only = ["scanned_share", "chinese_share", "fonts"]
        unused = {"a4": [], "nano": a4_only, "prose": [*a4_only, "inputs", "rotated_share", "repeated_share"]}
        unused["notes"] = unused["prose"]
        if given := [key for key in unused[self.style] if getattr(self, key)]:
            raise InputError(f"{given[0]} does not apply to style={self.style}; use +recipe=a4")


@dataclass(frozen=True, kw_only=True)
class Settings(Recipe, Job):
    blank_share: Share = 0.02


def run(settings: Settings) -> int:
    printing, seed = Printing.of(settings), settings.seed
    printing.check()
    if settings.inputs:
        return _typeset_files(settings, settings.inputs)
    if settings.style in ("prose", "notes"):
        pages = range(settings.pages)
        parts = [pages[start : start + PROSE_BATCH] for start in pages[::PROSE_BATCH]]
        return run_job(settings, parts, partial(batches.prose_pages, printing, seed), pages=len)
    rng, left = Random(f"lengths/{seed}"), settings.pages
    lengths = []
    while left:
        lengths.append(min(left, rng.randint(*settings.document_pages)))
        left -= lengths[-1]
    work = partial(seeded_document, printing, seed)
    return run_job(settings, list(enumerate(lengths)), work, pages=lambda document: document[1])


def synthesise(recipe: Recipe, out: Path, workers: int = 0) -> int:
    return run(Settings(**vars(recipe), out=out, workers=workers))


def seeded_document(printing: Printing, seed: int, document: tuple[int, int]) -> Iterator[PageRow | Dropped]:
    """Yield a seeded document's rows. No benchmark's name begins like its seed, so their texts differ."""
    index, pages = document
    name = f"typeset/{printing.style}/{seed}/{index}"
    if printing.style == "nano":
        return batches.nano_document(printing, name, pages)
    return task.volume_rows(render_seeded(name, pages, printing), name, name)


def _typeset_files(settings: Settings, inputs: Path | list[Path]) -> int:
    found, printing = find_files(inputs, settings.out), Printing.of(settings)
    if settings.style == "a4" and (works := task.find_works(found)):
        work = partial(task.render_files, printing, settings.seed)
        return run_job(settings, works, work, pages=task.estimated_pages, crashed=task.crashed)
    if not (files := [file for file in found if file.path.suffix.lower() in sources.MARKDOWN]):
        raise InputError(f"inputs={inputs} holds no Markdown file; name a .md file, or a folder of them")
    return run_job(settings, files, partial(batches.markdown_document, printing, settings.seed))
