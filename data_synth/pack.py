"""`+recipe=pack` copies a data set into one that stores exactly its own pages, to publish or move alone."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc

from data_synth.assemble import announce
from data_synth.counting import TokenCounter
from data_synth.dataset import new_set
from data_synth.merge import dropped_before
from data_synth.report import write_report
from data_synth.splitting import settle
from ucr.console import progress_bar
from ucr.dataset.sources import locate_dataset
from ucr.dataset.stored import SampleList, open_dataset
from ucr.dataset.table import PageTable
from ucr.errors import InputError

KEPT_FACTS = ("tokens_of", "in_no_sample", "recipe", "origin")  # of the manifest


@dataclass(frozen=True, kw_only=True)
class Settings:
    # The data set to copy, in any version of the format. Its samples and splits stay as they are.
    inputs: Path
    # The folder to write the copy to.
    out: Path = Path("outputs/data")


def run(settings: Settings) -> int:
    with new_set(settings.out) as staged, progress_bar() as bar:
        source = open_dataset(locate_dataset(settings.inputs))
        recipe, pages, samples = source.manifest["recipe"], source.pages, source.samples
        if not pages.has_hashes:
            pages, samples = _without_leaks(pages.hashed(), samples)
        facts = {key: source.manifest[key] for key in KEPT_FACTS if key in source.manifest}
        try:
            counter = TokenCounter(recipe.get("model"), recipe.get("separator", "<PAGE>"))
        except InputError:  # only the report needs the model, which may lie on another machine
            counter = TokenCounter(None, "<PAGE>")
            facts["recipe"] = recipe | {"model": None}
        staged.drop(dropped_before(source.folder))
        task = bar.add_task("packing", total=len(pages), note="pages")
        copies = staged.store(bar.track(pages.rows(image=True), len(pages), task_id=task))
        copies = copies.with_columns(**{name: pages.index[name] for name in ("split", "held_out", "tokens")})
        data = staged.write(copies, samples, facts)
        write_report(data, counter.processor, staged.staging)
    return announce(staged, data)


def _without_leaks(
    pages: PageTable, samples: dict[str, SampleList]
) -> tuple[PageTable, dict[str, SampleList]]:
    """Remove from the samples any page in the wrong split. Version 2 could have an image in both splits."""
    held_out, in_eval = settle(pages, pages.column("held_out"), is_drawn=False)
    is_misplaced = {"train": held_out | in_eval, "eval": ~in_eval}
    kept = {split: found.without(is_misplaced[split][found.pages]) for split, found in samples.items()}
    pages = pages.with_columns(split=pc.if_else(in_eval, "eval", "train"), held_out=held_out)
    return pages, {split: found for split, found in kept.items() if len(found) or split == "train"}
