"""Where downloads and CDM's renderings are kept from one run to the next."""

from pathlib import Path

from platformdirs import user_cache_path


def cache_folder(name: str) -> Path:
    return user_cache_path("ucr") / name
