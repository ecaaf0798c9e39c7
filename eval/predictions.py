"""Find each document's prediction in a folder that ucr, MinerU, marker or docling wrote."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from unicodedata import normalize

from eval.scorer import Unit, find_prediction
from ucr.errors import InputError

MARKDOWN = (".md", ".markdown", ".mmd")
RAW = ".txt"


def name_key(name: str) -> str:
    """Normalise a file name to NFC, because macOS decomposes accents and other systems do not."""
    return normalize("NFC", name)


class PredictionFolder:
    """Looks up predictions in a folder, listing each directory only once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.listing = cache(_listing)

    def of(self, unit: Unit) -> Path | None:
        """Find a unit's prediction. The official scorers' names come first, so that we pick the same file."""
        return find_prediction(self.path, unit) or self.find(unit.stem, self.path)

    def find(self, name: str, folder: Path) -> Path | None:
        """Try `name.md`, `name/name.md`, `name/full.md`, `name/METHOD/name.md` and `name.txt` in turn."""
        names = [name, f"{name}.pdf"]
        if found := self._file(folder, names, MARKDOWN):
            return found
        for own in (path for name in names for path in self._named(folder, name) if path.is_dir()):
            if found := self._file(own, [name, "full"], MARKDOWN):
                return found
            methods = (path for paths in self.listing(own).values() for path in paths if path.is_dir())
            if runs := [found for method in methods if (found := self._file(method, [name], MARKDOWN))]:
                return _only(runs)
        return self._file(folder, [name], [RAW])

    def _named(self, folder: Path, name: str) -> list[Path]:
        """Return the entries with exactly this name, or else those that differ from it only in case."""
        paths = self.listing(folder).get(name_key(name).casefold(), [])
        return [path for path in paths if name_key(path.name) == name_key(name)] or paths

    def _file(self, folder: Path, stems: Iterable[str], suffixes: Iterable[str]) -> Path | None:
        for stem in stems:
            for suffix in suffixes:
                paths = self._named(folder, stem + suffix)
                # `A.md` is no prediction for `a`, which may be another document.
                if files := [x for x in paths if name_key(x.stem) == name_key(stem) and x.is_file()]:
                    return _only(files)
        return None


def _listing(folder: Path) -> dict[str, list[Path]]:
    entries = defaultdict(list)
    for path in sorted(folder.iterdir()) if folder.is_dir() else []:
        entries[name_key(path.name).casefold()].append(path)
    return entries


def _only(paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise InputError(f"{paths[0]} and {paths[1]} both predict one document; move one away")
    return paths[0]
