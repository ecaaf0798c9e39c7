"""Merging data sets, such as the shards of a labelling job, and joining their pages anew."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_synth.assemble import DatasetJob, announce, finish
from data_synth.counting import TokenCounter, counter_for
from data_synth.dataset import DROPPED, new_set
from data_synth.rows import Dropped, read_dropped
from data_synth.splitting import EDITION, draw_held_out
from ucr.bounds import PartialShare, Share
from ucr.dataset.format import DISAGREES, MANIFEST, read_manifest
from ucr.dataset.sources import locate_dataset
from ucr.dataset.stored import open_dataset
from ucr.dataset.table import PageTable, codes_of
from ucr.errors import InputError

log = logging.getLogger(__name__)

MAX_ANCESTORS = 50  # the most ancestors' manifests that a derived set's manifest repeats


@dataclass(frozen=True, kw_only=True)
class Settings(DatasetJob):
    # A data set's folder or hub id, a folder of data sets such as the shards of a labelling job, or a list
    # such as `[A,B]`.
    inputs: Path | list[Path]
    # The random seed. With null, it is that of the inputs, so that no document changes its split.
    seed: int | None = None  # type: ignore[assignment]
    # The fraction of documents that are held out in the `eval` split. With null, it is that of the inputs.
    eval_share: PartialShare | None = None  # type: ignore[assignment]
    # The fraction of documents whose pages stay in order. With null, it is that of the inputs.
    consecutive_share: Share | None = None  # type: ignore[assignment]


S = TypeVar("S", bound=Settings)


def run(given: Settings) -> int:
    folders = find_sets(given.inputs, given.out)
    settings, counter = inherit(given, folders), counter_for(given)
    with new_set(settings.out) as staged:
        pages, is_copy = _merged(read_sets(folders, counter, keeps_splits=given.eval_share is None))
        staged.drop(dropped for folder in folders for dropped in dropped_before(folder))
        sources = pages.index["source"].filter(is_copy)
        staged.drop(Dropped(source.as_py(), "in an earlier input") for source in sources)
        if is_copy.any():
            pages = pages.take(np.flatnonzero(~is_copy))
        data = finish(staged, pages, settings, origin(folders), counter=counter, is_derived=True)
    return announce(staged, data)


def read_sets(folders: Sequence[Path], counter: TokenCounter, *, keeps_splits: bool) -> list[PageTable]:
    """Read each set's pages, keeping only the splits and token counts that are still valid."""
    tables, identity = [], counter.identity
    for folder in folders:
        data = open_dataset(folder)
        pages, recipe = data.pages, data.manifest["recipe"]
        if not pages.has_hashes:
            log.info(f"{folder} is of version 2, so its images are read to find those that occur twice")
            pages = pages.hashed()
        if data.manifest.get("tokens_of") != identity:
            pages = pages.with_columns(tokens=pa.nulls(len(pages), pa.int32()))
        if not keeps_splits:
            pages = pages.with_columns(held_out=pa.nulls(len(pages), pa.bool_()))
        elif "eval" not in data.samples:  # such as a shard, too small for a split of its own
            drawn = draw_held_out(pages, recipe.get("seed", 0), recipe.get("eval_share", 0))
            pages = pages.with_columns(held_out=drawn)
        tables.append(pages)
    return tables


def _merged(tables: Sequence[PageTable]) -> tuple[PageTable, np.ndarray]:
    """Concatenate the pages, and mask each that repeats an earlier page with the same label.

    Another printing or labelling of a document becomes an edition, which shares its split but no neighbours.
    """
    pages = PageTable.concatenate(tables)
    (document, names), number = codes_of(pages.index["document"]), pages.column("number")
    content = pages.column("image_hash") ^ pages.column("label_hash")
    owner = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    places, counts = np.unique(document.astype(np.int64) << 32 | number.astype(np.uint32), return_counts=True)
    is_contested = np.isin(document, places[counts > 1] >> 32)

    is_copy, new_names = np.zeros(len(pages), bool), []
    seen: dict[tuple[str, int], int] = {}  # the first page with a name and a number
    disagrees, tagged_by = pages.has_tag([DISAGREES]), np.arange(len(pages))
    editions: dict[tuple[int, int], str] = {}  # by input and document
    for page in np.flatnonzero(is_contested):
        key = owner[page], document[page]
        name = editions.get(key) or names[document[page]].as_py()
        while content[seen.get((name, number[page]), page)] != content[page]:
            name = editions[key] = f"{name}{EDITION}{int(content[page]) % 2**32:08x}"
        first = seen.setdefault((name, number[page]), page)
        is_copy[page] = first != page
        if disagrees[page]:  # the copy that stays may be of a set whose labels were never checked
            tagged_by[first] = page
        new_names.append(name)
    if not new_names:
        return pages, is_copy
    renamed = pc.replace_with_mask(pages.index["document"], is_contested, pa.array(new_names, pa.string()))
    # A copy is dropped, but if its input held it out, its document still is.
    if not pages.index["held_out"].null_count:
        pages = pages.with_columns(held_out=np.isin(document, document[pages.column("held_out")]))
    return pages.with_columns(document=renamed, tags=pages.index["tags"].take(tagged_by)), is_copy


def dropped_before(folder: Path) -> Iterator[Dropped]:
    """Read what an input set left out. Its failures do not count towards this run's exit code."""
    return (replace(dropped, failed=False) for dropped in read_dropped(folder / DROPPED))


def find_sets(inputs: Path | list[Path], out: Path) -> list[Path]:
    """Expand each input, a data set or a folder of them, skipping earlier results in such a folder."""
    folders = []
    for path in map(locate_dataset, inputs if isinstance(inputs, list) else [inputs]):
        inside = sorted(found.parent for found in path.glob(f"[!.]*/{MANIFEST}"))
        inside = [x for x in inside if x.resolve() != out.resolve() and not x.name.startswith("replaced-")]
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


def origin(folders: Sequence[Path]) -> dict[str, Any]:
    """Collect the manifests of the inputs and their ancestors, which say where the labels came from.

    The list is flat and short. Sets that differ only in their shard or inputs appear once, with a count.
    """
    manifests = [read_manifest(folder) for folder in folders]
    kinds: dict[str, dict[str, Any]] = {}
    for place, manifest in enumerate(manifests):
        own = dict(manifest.get("origin", {}))
        manifests += own.pop("sets", [])
        recipe = manifest.get("recipe", {})
        kind = repr([(key, value) for key, value in recipe.items() if key not in ("shard", "inputs")])
        if (key := kind + repr([list(manifest.get("labellers", {})), own.get("curation")])) not in kinds:
            kinds[key] = {k: v for k, v in manifest.items() if k != "replaces"} | {"origin": own}
        elif place < len(folders):
            kinds[key]["more_like_it"] = kinds[key].get("more_like_it", 0) + 1
    left_out = {"more_sets": len(kinds) - MAX_ANCESTORS} if len(kinds) > MAX_ANCESTORS else {}
    return {"sets": list(kinds.values())[:MAX_ANCESTORS]} | left_out


def inherit(settings: S, folders: Sequence[Path]) -> S:
    """Fill the keys that are null from the inputs' recipes."""
    recipes = [read_manifest(folder)["recipe"] for folder in folders]
    unset = [key for key in ("seed", "eval_share", "consecutive_share") if getattr(settings, key) is None]
    return replace(settings, **{key: max(recipe.get(key, 0) for recipe in recipes) for key in unset})
