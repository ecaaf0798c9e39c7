"""Labels that are kept on disk as they are made, so that labelling and curation resume."""

from dataclasses import dataclass
from pathlib import Path

from data_synth.label.results import Labels
from data_synth.rows import row_blocks
from ucr.errors import InputError
from ucr.store.files import read_json, write_json


@dataclass(frozen=True)
class LabelCache:
    """The folder belongs to one labeller. A page's `key` is a relative path that follows from its content."""

    folder: Path

    def has(self, key: str) -> bool:
        return self._path(key).exists()

    def read(self, key: str) -> Labels | None:
        """None if the entry is absent or damaged."""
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
        write_json(self._path(key), labels._asdict() | {"blocks": blocks})

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.json"
