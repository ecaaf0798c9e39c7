"""What `data=` may name: a folder, or a hub id[@revision]."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ucr.dataset.format import FILES, FORMAT_VERSION, INDEX, MANIFEST, SAMPLES, read_manifest, reading
from ucr.dataset.stored import known_splits, listed_parts, open_dataset
from ucr.errors import InputError
from ucr.model.sources import HUB_ID, repository_of

OUR_FOLDERS = ("data", "outputs")  # where the docs and the defaults put data sets


def locate_dataset(source: str | Path) -> Path:
    """Return a data set's folder, downloading it first if `source` is a hub id that is not fully cached."""
    refuse_url(path := Path(source).expanduser())
    if path.exists() or not _is_hub_id(path):
        return path
    name = path.as_posix()
    with suppress(OSError, ValueError, InputError):
        if _is_whole(folder := _snapshot(name, local_files_only=True)):
            return folder
    # The manifest comes first, so that a repository of another kind is refused before its files are fetched.
    folder = _download(name, allow_patterns=[MANIFEST, FILES])
    if not (folder / MANIFEST).exists():
        raise InputError(f"{name} has no {MANIFEST}; upload a whole data set's folder, with `hf upload`")
    if (folder / FILES).exists() and not all(
        x.path.is_relative_to(folder.resolve()) for x in listed_parts(folder)
    ):
        raise InputError(
            f"{name} refers to pages that were not uploaded; upload the result of `+recipe=pack`"
        )
    return _download(name)


def refuse_url(path: Path) -> None:
    """Raise InputError for a URL, since as a path `s3://bucket` would be a local folder named `s3:`."""
    if (url := re.fullmatch(r"([a-z][a-z0-9+]+):/(.*)", path.as_posix())) and not path.exists():
        raise InputError(
            f"{url[1]}://{url[2]}: data sets are read, joined, curated and packed in folders, not at URLs; "
            "copy the set to a folder or mount its storage"
        )


def _is_hub_id(path: Path) -> bool:
    """Whether a path looks like a hub id, and not like a mistyped folder that must not be sent there."""
    parent = Path(repository_of(path.as_posix())).parent
    return bool(HUB_ID.fullmatch(path.as_posix())) and not parent.is_dir() and parent.name not in OUR_FOLDERS


def _is_whole(folder: Path) -> bool:
    manifest = read_manifest(folder)
    if manifest["format_version"] != FORMAT_VERSION:
        return bool(open_dataset(folder))
    with reading(folder):
        files = [
            folder / INDEX,
            *(folder / SAMPLES / f"{x}.parquet" for x in known_splits(manifest["samples"])),
        ]
    return all(path.exists() for path in [*files, *(part.path for part in listed_parts(folder))])


def _snapshot(name: str, **options: Any) -> Path:
    from huggingface_hub import snapshot_download  # not above, since reading a folder does not need it

    repo, _, revision = name.partition("@")
    return Path(snapshot_download(repo, repo_type="dataset", revision=revision or None, **options))


def _download(name: str, **options: Any) -> Path:
    try:
        return _snapshot(name, **options)
    except Exception as error:  # the hub passes on its HTTP client's errors, which share no other base
        raise InputError(
            f"{name}: neither a folder nor a data set that can be downloaded ({type(error).__name__}); "
            f"check the {'name, the revision' if '@' in name else 'name'} and the connection"
        ) from None
