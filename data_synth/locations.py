"""Files and folders that are local, or at a URL of any file system that fsspec knows."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, cast
from urllib.parse import urlsplit

from pydantic import PlainSerializer, ValidatorFunctionWrapHandler, WrapValidator
from upath import UPath

from ucr.errors import InputError

# What file systems call a file's version or time. Their other facts differ between a listing and a look-up.
_VERSION_KEYS = ("ETag", "etag", "blob_id", "mtime", "Last-Modified", "modify", "CRC", "created")


def at_url(url: str) -> Path:
    """Return a path with the methods of `Path`. If it is remote, other libraries cannot open it by name."""
    for link in map(urlsplit, url.split("::")):
        if link.password or (link.query and link.scheme in ("http", "https")):
            raise InputError(
                f"a {link.scheme}:// URL has a password or a query, which would be stored with the data; "
                "give credentials in the environment or in fsspec's configuration"
            )
    try:
        path = UPath(url)
        if path.protocol in ("file", "local"):
            return Path(path.path)
        with suppress(FileNotFoundError):  # unlike `exists`, this shows a lack of credentials
            path.fs.info(path.path)
    except Exception as error:  # drivers raise their own errors, which share no other base
        raise InputError(
            f"{url}: {error}; check the URL and your credentials, and install its driver for fsspec"
        ) from None
    return cast(Path, path)


def _validate(value: Any, as_local: ValidatorFunctionWrapHandler) -> Path:
    return at_url(value) if isinstance(value, str) and "://" in value else as_local(value)


# The type of a key that takes a path or a URL.
Location = Annotated[Path, WrapValidator(_validate), PlainSerializer(str)]


def is_remote(path: object) -> bool:
    return isinstance(path, UPath) and not isinstance(path, Path)


def refresh(folder: Path) -> None:
    """Forget what fsspec has listed of a remote folder, which other processes may have written to since."""
    if isinstance(folder, UPath):
        folder.fs.invalidate_cache(folder.path)


def stamp(path: Path) -> str:
    """Return a text that changes whenever the file does, without reading it. It is empty for no file."""
    try:
        if isinstance(path, UPath):
            info = path.fs.info(path.path)
            return f"{info['size']}-{next((info[key] for key in _VERSION_KEYS if info.get(key)), '')}"
        status = path.stat()
    except OSError:
        return ""
    # Copying can keep a file's size and time of modification, but not its ctime.
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
