"""Where downloads and CDM's renderings are kept from one run to the next."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ucr" / name
