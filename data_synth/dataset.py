"""Writing a data set into its folder. `ucr.dataset` reads it."""

import json
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml

from data_synth.card import CARD, CARD_HEADER, card_header, card_text, is_our_card
from data_synth.lending import LENT, borrow, give_back, lent_parts
from data_synth.parts import PART_NAME, write_parts
from data_synth.rows import Dropped, PageRow
from ucr.console import show_error
from ucr.dataset.format import (
    DESCRIPTION,
    FILES,
    FORMAT_VERSION,
    HASHES,
    INDEX,
    MANIFEST,
    PARTS,
    SAMPLES,
    read_manifest,
)
from ucr.dataset.parts import Part
from ucr.dataset.sources import refuse_url
from ucr.dataset.stored import Dataset, SampleList, listed_parts, open_dataset
from ucr.dataset.table import POINTERS, PageTable
from ucr.errors import InputError
from ucr.store.files import digest_files, make_folder, write_json, write_text
from ucr.store.outputs import Outputs

log = logging.getLogger(__name__)

DROPPED = "dropped.jsonl"
WORK = ".work"  # what an unfinished run keeps in `out` to resume from
VERSION_2_FILES = [
    "dataset_dict.json",
    *(
        f"{split}/{name}"
        for split in ("pages", "train", "eval")
        for name in ("data-[0-9]*.arrow", "state.json", "dataset_info.json")
    ),
]
DIGESTED_AT_ONCE = 10_000  # pages


class StagedSet:
    """A data set that is being written into the folder `staging`, and will be moved to `out`."""

    def __init__(self, out: Path, staging: Path, *, writes_card: bool = True) -> None:
        self.out, self.staging, self._writes_card = out, staging, writes_card
        self.dropped: Counter[str] = Counter()  # by reason
        self.failed = False
        self.parts: dict[str, Part] = {}  # once it is written, by their paths from `out`
        (staging / DROPPED).touch()

    def store(self, items: Iterable[PageRow | Dropped], *, images: bool = True) -> PageTable:
        """Write the rows into new parts, and note what was dropped."""
        return PageTable.of_parts(write_parts(self._rows(items), self.staging / PARTS, images=images))

    def drop(self, items: Iterable[Dropped]) -> None:
        self.store(items)

    def _rows(self, items: Iterable[PageRow | Dropped]) -> Iterator[PageRow]:
        with (self.staging / DROPPED).open("a", encoding="utf-8") as file:
            for item in items:
                if not isinstance(item, Dropped):
                    yield item
                    continue
                file.write(json.dumps(asdict(item)) + "\n")
                self.dropped[item.reason] += 1
                if item.failed:
                    self.failed = True
                    is_named = item.source in item.detail
                    show_error(item.detail if is_named else f"{item.source}: {item.detail or item.reason}")

    def write(self, pages: PageTable, samples: Mapping[str, SampleList], facts: Mapping[str, Any]) -> Dataset:
        """Write all but the report. `facts` go into the manifest, and must include the `recipe`."""
        self.parts = {self._path_of(part): part for part in pages.parts}
        labellers = pc.value_counts(pages.index["labeller"]).to_pylist()
        manifest = {
            "format_version": FORMAT_VERSION,
            "digest": content_digest(pages, samples),
            "pages": len(pages),
            "samples": {split: len(found) for split, found in samples.items()},
            "labellers": {x["values"]: x["counts"] for x in labellers},
            "dropped": dict(self.dropped),
            **facts,
        }
        write_json(self.staging / FILES, {"parts": [_entry(*x) for x in self.parts.items()]})
        _write_table(pages.index, self.staging / INDEX)
        for split, found in samples.items():
            _write_table(found.to_arrow(), make_folder(self.staging / SAMPLES) / f"{split}.parquet")
        write_json(self.staging / MANIFEST, manifest | self._replaced_manifest(manifest))

        data = Dataset(self.out, manifest, pages, dict(samples))
        header = card_header(data, list(self.parts), _is_as_stored(pages))
        if self._writes_card:
            write_text(self.staging / CARD, card_text(data, header, bool(self.borrowed)))
        else:
            write_text(self.staging / CARD_HEADER, yaml.safe_dump(header, sort_keys=False))
        return data

    @property
    def borrowed(self) -> list[Part]:
        """The parts that lie in other sets."""
        return [part for path, part in self.parts.items() if not path.startswith(f"{PARTS}/")]

    def _path_of(self, part: Part) -> str:
        if part.path.parent in (self.staging / PARTS, self.out / PARTS):
            return f"{PARTS}/{part.path.name}"
        return Path(os.path.relpath(part.path, self.out.resolve())).as_posix()

    def _replaced_manifest(self, manifest: dict[str, Any]) -> dict[str, str]:
        """Return the manifest's `replaces` entry, if this set replaces one of version 2 with equal content.

        A run identifies a version 2 set by its manifest's text, so the new set inherits that text.
        """
        with suppress(InputError):
            old = read_manifest(self.out)
            if old["recipe"].get("separator") != manifest["recipe"].get("separator"):
                return {}
            if old["format_version"] == FORMAT_VERSION:
                is_same = "replaces" in old and old["digest"] == manifest["digest"]
                return {"replaces": old["replaces"]} if is_same else {}
            data = open_dataset(self.out)
            is_alike = {split: len(found) for split, found in data.samples.items()} == manifest["samples"]
            if is_alike and content_digest(data.pages.hashed(), data.samples) == manifest["digest"]:
                return {"replaces": (self.out / MANIFEST).read_text(encoding="utf-8")}
        return {}


@contextmanager
def new_set(out: Path) -> Iterator[StagedSet]:
    """Lock `out`, and yield a new set that replaces the one in it if the block ends without an error.

    The staged may use parts that are in `out/pages` already: those of the earlier set, and any that
    tasks write there meanwhile. They stay where they are, and are not read.
    """
    refuse_url(out)
    listed = _listed_parts(out)
    earlier = {
        f"{PARTS}/{x.path.name}": x
        for x in listed
        if x.path.parent == out.resolve() / PARTS and x.path.exists()
    }
    outputs = Outputs(out, unrecorded=[*VERSION_2_FILES, f"{SAMPLES}/eval.parquet", *earlier])
    has_only_parts = all(PART_NAME.fullmatch(path.name) for path in out.glob(f"{PARTS}/[!.]*"))
    outputs.check_folder(MANIFEST, "a data set", allowed=[WORK, LENT, *([PARTS] if has_only_parts else [])])
    # Hashing every part would take hours in a large set, so here its size vouches for it.
    outputs.check(trusted={name for name, part in earlier.items() if part.path.stat().st_size == part.size})
    has_users_card = (out / CARD).is_file() and not is_our_card(out / CARD)
    kept: set[str] = set()
    placed: dict[str, str] = {}
    with outputs.write(keep=kept.__contains__, placed=placed) as staging:
        yield (staged := StagedSet(out, staging, writes_card=not has_users_card))
        for path in staging.glob(f"{PARTS}/*"):
            if f"{PARTS}/{path.name}" not in staged.parts:
                path.unlink()
        for name, part in staged.parts.items():
            if name.startswith(f"{PARTS}/") and not (staging / name).exists():
                kept.add(name)
                if part.sha256:  # version 2 did not list it
                    placed[name] = part.sha256
        lent = {name: why for name, why in lent_parts(out).items() if name not in staged.parts}
        kept.update(lent)
        borrow(staged.borrowed, out)
        _remove_strays(out, {*staged.parts, *kept, *earlier, *outputs.digests})
    give_back(listed, out)
    for why in dict.fromkeys(lent.values()):
        size = sum((out / name).stat().st_size for name in lent if lent[name] == why)
        log.warning(f"kept {size / 1e6:,.1f} MB of earlier pages in {out / PARTS}, because {why}")


def save_rows(out: Path, rows: Iterable[PageRow], samples: Mapping[str, Sequence[Sequence[int]]]) -> None:
    """Write a set with exactly these samples, and without checks or a report. Tests and benchmarks use it."""
    with new_set(out) as staged:
        pages, lists = staged.store(rows), {split: SampleList.of(found) for split, found in samples.items()}
        held_out = np.isin(np.arange(len(pages)), lists["eval"].pages if "eval" in lists else [])
        pages = pages.with_columns(split=pc.if_else(held_out, "eval", "train"), held_out=held_out)
        staged.write(pages, lists, {"recipe": {}})


def stream_rows(folder: Path) -> Iterator[PageRow]:
    """Iterate over a set's pages in the form that `page_row` gives, ready to be stored again."""
    return open_dataset(folder).pages.rows(image=True)


def content_digest(pages: PageTable, samples: Mapping[str, SampleList]) -> str:
    """Return a digest of the pages and samples, whichever files hold them."""
    digest, columns = sha256(), pages.index.select([*DESCRIPTION, *HASHES])
    for start in range(0, len(pages), DIGESTED_AT_ONCE):
        digest.update(repr(columns.slice(start, DIGESTED_AT_ONCE).to_pydict()).encode())
    for found in samples.values():
        digest.update(found.pages.astype("<i8").tobytes() + found.starts.astype("<i8").tobytes())
    return digest.hexdigest()[:16]


def _entry(path: str, part: Part) -> dict[str, Any]:
    """Describe a part for the list of files.

    A part of another set also gets its absolute path, so that a set that is moved alone still finds it.
    """
    entry = {
        "path": path,
        "rows": part.rows,
        "bytes": part.size,
        "sha256": part.sha256,
        "images": part.has_images,
    }
    return entry if path.startswith(f"{PARTS}/") else entry | {"absolute": str(part.path)}


def _write_table(table: pa.Table, path: Path) -> None:
    with path.open("wb") as file:
        pq.write_table(table, file, compression="zstd", use_dictionary=False, row_group_size=100_000)


def _is_as_stored(pages: PageTable) -> bool:
    """Return whether the rows of the parts, one after another, are exactly these pages."""
    rows = np.arange(sum(part.rows for part in pages.parts))
    if not all(np.array_equal(pages.column(name), rows) for name in POINTERS):
        return False
    stored = pa.chunked_array(x for part in pages.parts for x in part.read(["tags"])["tags"].chunks)
    return bool(stored.cast(pages.index["tags"].type).equals(pages.index["tags"]))


def _listed_parts(out: Path) -> list[Part]:
    """Return the parts of the set in `out`, if there is one of the current version."""
    with suppress(InputError):
        return listed_parts(out)
    return []


def _remove_strays(out: Path, wanted: set[str]) -> None:
    """Remove what unfinished tasks left. A part's name proves that it is ours and unchanged."""
    for path in out.glob(f"{PARTS}/*.parquet"):
        is_stray = PART_NAME.fullmatch(path.name) and f"{PARTS}/{path.name}" not in wanted
        if is_stray and digest_files([path]).startswith(path.stem):
            path.unlink()
    for path in out.glob(f"{PARTS}/.{'[0-9a-f]' * 32}.partial"):
        path.unlink()
