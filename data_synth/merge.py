"""Merging data sets, such as the shards of a labelling job, and joining their pages anew."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from hashlib import blake2b
from pathlib import Path
from typing import Any, TypeVar

from datasets import Dataset, concatenate_datasets

from data_synth.assemble import DatasetJob, assemble
from data_synth.dataset import (
    DROPPED,
    MANIFEST,
    held_out_rows,
    load_dataset,
    read_manifest,
    read_rows,
    stream_rows,
)
from data_synth.join import EDITION, is_held_out
from data_synth.rows import Dropped, PageRow, read_dropped
from ucr.bounds import PartialShare, Share
from ucr.console import progress_bar
from ucr.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Settings(DatasetJob):
    inputs: (
        Path | list[Path]
    )  # a data set, a folder of them (such as the shards of a labelling job), or [A,B]
    # None takes the inputs' own, so that no document changes its split.
    seed: int | None = None  # type: ignore[assignment]
    eval_share: PartialShare | None = None  # type: ignore[assignment]
    consecutive_share: Share | None = None  # type: ignore[assignment]


S = TypeVar("S", bound=Settings)


def run(given: Settings) -> int:
    settings, folders = inherit(given), find_sets(given.inputs)

    def items() -> Iterator[PageRow | Dropped]:
        seen: dict[tuple[str, int], bytes] = {}
        with progress_bar() as bar:
            task = bar.add_task("joining", total=len(read_sets(settings.inputs)), note="pages")
            for folder in folders:
                yield from dropped_before(folder)
                editions: dict[str, str] = {}
                for row in stream_rows(folder):
                    bar.advance(task)
                    # Another printing or labelling of a document shares its split, but no neighbours.
                    document, content = row["document"], _content(row)
                    name = editions.get(document) or document
                    while seen.get((name, row["number"]), content) != content:
                        name = editions[document] = name + f"{EDITION}{content.hex()[:8]}"
                    is_copy = (name, row["number"]) in seen
                    seen[name, row["number"]] = content
                    yield (
                        Dropped(row["source"], "in an earlier input") if is_copy else row | {"document": name}
                    )

    return assemble(items(), settings, settings.out, origin(settings.inputs), held_out(given))


def dropped_before(folder: Path) -> Iterator[Dropped]:
    """What an input left out. A failure was its own run's, and does not set this one's exit code."""
    return (replace(dropped, failed=False) for dropped in read_dropped(folder / DROPPED))


def _content(row: PageRow) -> bytes:
    return blake2b(row["image"]["bytes"] + repr(row["blocks"]).encode(), digest_size=8).digest()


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
    """Fill the keys that are null from the inputs' recipes."""
    recipes = [read_manifest(folder)["recipe"] for folder in find_sets(settings.inputs)]
    unset = [key for key in ("seed", "eval_share", "consecutive_share") if getattr(settings, key) is None]
    return replace(settings, **{key: max(recipe.get(key, 0) for recipe in recipes) for key in unset})


def held_out(settings: Settings) -> set[str] | None:
    """The documents that any input holds out. None if `eval_share` is given, which draws them anew."""
    if settings.eval_share is not None:
        return None
    names: set[str] = set()
    for folder in find_sets(settings.inputs):
        data, recipe = load_dataset(folder), read_manifest(folder)["recipe"]
        documents = [name.partition(EDITION)[0] for name in data["pages"]["document"]]
        if "eval" in data:
            names |= {documents[page] for page in held_out_rows(data)}
        else:  # such as a shard, too small for a split of its own
            names |= {
                x
                for x in set(documents)
                if is_held_out(x, recipe.get("seed", 0), recipe.get("eval_share", 0))
            }
    return names
