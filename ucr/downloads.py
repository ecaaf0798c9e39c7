"""Downloading one file, with a progress bar."""

import logging
from math import ceil
from pathlib import Path

from ucr.console import progress_bar
from ucr.errors import InputError
from ucr.store.files import digest_files, replace_file

log = logging.getLogger(__name__)


def download(url: str, path: Path, remedy: str, sha256: str | None = None) -> Path:
    """Fetch `url` as `path`, unless that file is there already.

    With `sha256`, only those bytes are accepted. `remedy` ends the error's advice to check the connection.
    """

    def is_intact(file: Path) -> bool:
        return sha256 is None or digest_files([file]) == sha256

    if path.exists() and is_intact(path):
        return path
    from http.client import HTTPException, IncompleteRead
    from urllib.request import urlopen

    log.info("downloading %s", url)
    try:
        with urlopen(url, timeout=60) as response, replace_file(path) as partial, progress_bar() as bar:
            size = int(response.headers.get("Content-Length") or 0)
            unit, note = (1 << 10, "kB") if 0 < size < 1 << 20 else (1 << 20, "MB")
            task = bar.add_task(path.name, total=ceil(size / unit) or None, note=note)
            with partial.open("wb") as file:
                while chunk := response.read(1 << 20):
                    file.write(chunk)
                    bar.update(task, completed=ceil(file.tell() / unit))
            if partial.stat().st_size < size:
                raise IncompleteRead(b"")
            if not is_intact(partial):
                raise InputError(f"{url} gave a file whose SHA-256 is not {sha256}, so it was not kept")
    except (OSError, HTTPException) as error:
        raise InputError(f"{url} cannot be downloaded ({error}); check the connection, {remedy}") from None
    return path
