"""A data set at a URL. Tasks write its parts there, and the rest is made here and uploaded."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from data_synth.card import CARD
from data_synth.dataset import WORK, StagedSet
from data_synth.locations import refresh
from data_synth.parts import PART_NAME
from ucr.dataset.format import FORMAT_VERSION, MANIFEST, PARTS, SAMPLES, SPLITS, read_manifest
from ucr.errors import InputError
from ucr.store.files import lock_folder


@contextmanager
def new_remote_set(out: Path, private: Path) -> Iterator[StagedSet]:
    """Do what `new_set` does, for a set at a URL.

    Object stores have no locks, so the lock is in `private` and only binds this user.
    """
    with lock_folder(private, shown=out), TemporaryDirectory(prefix="ucr-") as scratch:
        _check(out)
        card, ours = out / CARD, out / WORK / CARD
        has_users_card = card.exists() and not (ours.exists() and ours.read_bytes() == card.read_bytes())
        staging = Path(scratch)
        yield (staged := StagedSet(out, staging, writes_card=not has_users_card))

        refresh(out / PARTS)
        # The manifest is removed first and uploaded last, so that nobody opens a mix of two sets.
        for path in [out / MANIFEST, *(out / SAMPLES / f"{split}.parquet" for split in SPLITS)]:
            path.unlink(missing_ok=True)
        if not has_users_card:
            _upload(staging / CARD, ours)
        files = [path for path in staging.rglob("*") if path.is_file()]
        for path in sorted(files, key=lambda path: path.name == MANIFEST):
            _upload(path, out / path.relative_to(staging).as_posix())
        for path in list((out / PARTS).iterdir()):
            if PART_NAME.fullmatch(path.name) and f"{PARTS}/{path.name}" not in staged.parts:
                path.unlink()


def _check(out: Path) -> None:
    if not (root := [out, *out.parents][-1]).exists():  # making a folder would also make a mistyped bucket
        raise InputError(f"{root} does not exist; check out=, or create it")
    if (out / MANIFEST).exists():
        if read_manifest(out)["format_version"] != FORMAT_VERSION:
            raise InputError(f"{out} holds a data set of an earlier version; name a new folder")
    elif out.exists() and not (out / WORK).exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not a data set; name a new or empty folder")


def _upload(path: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with path.open("rb") as source, target.open("wb") as sink:
        shutil.copyfileobj(source, sink)
