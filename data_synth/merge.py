"""Merging data sets, such as the shards of a labelling job, and joining their pages anew."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

from datasets import Dataset, concatenate_datasets
from pydantic import Field

from data_synth.assemble import Job, assemble
from data_synth.dataset import DROPPED, MANIFEST, load_dataset, read_manifest, read_rows, stream_rows
from data_synth.join import Share
from data_synth.rows import Dropped, PageRow, read_dropped
from ucr.console import progress_bar
from ucr.errors import InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Settings(Job):
    inputs: Path | list[Path]
    # None takes the inputs' own, so that no document changes its split.
    seed: int | None  # type: ignore[assignment]
    eval_share: Annotated[float, Field(ge=0, lt=1)] | None = None  # type: ignore[assignment]
    consecutive_share: Share | None = None  # type: ignore[assignment]


S = TypeVar("S", bound=Settings)


def run(settings: Settings) -> int:
    settings, folders = inherit(settings), find_sets(settings.inputs)

    def items() -> Iterator[PageRow | Dropped]:
        seen: set[tuple[str, int, str]] = set()
        with progress_bar() as bar:
            task = bar.add_task("joining", total=len(read_sets(settings.inputs)), note="pages")
            for folder in folders:
                yield from (replace(dropped, failed=False) for dropped in read_dropped(folder / DROPPED))
                for row in stream_rows(folder):
                    page = (row["document"], row["number"], row["labeller"])
                    yield Dropped(row["source"], "in an earlier input") if page in seen else row
                    seen.add(page)
                    bar.advance(task)

    return assemble(items(), settings, settings.out, origin(settings.inputs))


def find_sets(inputs: Path | list[Path]) -> list[Path]:
    """Each input is a data set, or a folder of them."""
    folders = []
    for path in inputs if isinstance(inputs, list) else [inputs]:
        inside = sorted(found.parent for found in path.glob(f"[!.]*/{MANIFEST}"))
        if (path / MANIFEST).exists() or not inside:
            read_manifest(path)
            inside = [path]
        _check_shards(path, inside)
        folders += inside
    if not folders:
        raise InputError("inputs= is empty; name a data set")
    return folders


def _check_shards(path: Path, folders: list[Path]) -> None:
    shards = [found for folder in folders if (found := re.fullmatch(r"shard-(\d+)-of-(\d+)", folder.name))]
    if path in folders or not shards:
        return
    if len(totals := {int(shard[2]) for shard in shards}) > 1:
        raise InputError(f"{path} mixes the shards of runs with shards={sorted(totals)}; remove the old ones")
    if missing := sorted(set(range(totals.pop())) - {int(shard[1]) for shard in shards}):
        raise InputError(
            f"{path}: shard={missing[0]} has not finished; run it, or list the others in inputs="
        )


def read_sets(inputs: Path | list[Path]) -> Dataset:
    """The pages of all inputs, with their images left encoded."""
    return concatenate_datasets([read_rows(load_dataset(folder)["pages"]) for folder in find_sets(inputs)])


def origin(inputs: Path | list[Path]) -> dict[str, Any]:
    """The inputs' manifests, so that a derived set still says where its labels came from."""
    return {"sets": [read_manifest(folder) for folder in find_sets(inputs)]}


def inherit(settings: S) -> S:
    recipes = [read_manifest(folder)["recipe"] for folder in find_sets(settings.inputs)]
    inherited = {}
    if settings.consecutive_share is None:
        inherited["consecutive_share"] = max(recipe.get("consecutive_share", 0) for recipe in recipes)
    for key in ("seed", "eval_share"):
        values = {recipe.get(key, 0) for recipe in recipes}
        if getattr(settings, key) is None:
            inherited[key] = max(values)
        if values != {inherited.get(key, getattr(settings, key))} and any(
            r.get("eval_share") for r in recipes
        ):
            log.warning(f"{key} is not that of every input, so documents may move between train and eval")
    return replace(settings, **inherited)
