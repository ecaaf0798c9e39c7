"""Labels that are kept on disk as they are made, so that labelling and curation resume."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from data_synth.label.results import Labels
from data_synth.rows import row_blocks
from ucr.errors import InputError
from ucr.store.files import read_json, writing


@dataclass(frozen=True)
class LabelCache:
    """One labeller's cached labels. A page's `key` is a relative path derived from its content."""

    folder: Path

    def count(self, keys: Iterable[str]) -> int:
        """Return how many of these pages are kept. Listing the folder is quicker than asking for each."""
        kept = {f"{path.parent.name}/{path.stem}" for path in self.folder.glob("*/*.json")}
        return sum(key in kept for key in keys)

    def read(self, key: str) -> Labels | None:
        """Return a page's cached labels, or None if the entry is absent or damaged."""
        try:
            kept = read_json(self._path(key))
            tags, error, labeller = (
                tuple(kept.get("tags", ())),
                kept.get("error", ""),
                kept.get("labeller", ""),
            )
            return Labels(row_blocks(kept), tags, error, labeller)
        except (InputError, KeyError, TypeError):
            return None

    def write(self, key: str, labels: Labels) -> None:
        blocks = [block.to_dict() for block in labels.blocks]
        # Object stores cannot rename a file into place. An entry that a kill cuts short is read as absent.
        with writing(path := self._path(key)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(labels._asdict() | {"blocks": blocks}))

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.json"
