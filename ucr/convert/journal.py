"""The finished pages of a document that is still being read, from which a killed run goes on."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from ucr.document import Block, Page
from ucr.engine.horizon import Carry
from ucr.engine.loops import looped_blocks
from ucr.errors import InputError
from ucr.model.weights import save_tensors
from ucr.store.files import read_json, remove_if_empty, replace_file, write_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
SUMS = ("tokens", "decode_steps", "forced_tokens", "rereads", "seconds")
MEANS = ("blocks_offered", "blocks_selected")  # these are averaged over the tokens


@dataclass(frozen=True)
class FinishedPage:
    page: Page
    stats: dict[str, float]
    script: list[int]  # see `Written`
    unfinished: tuple[Block, ...] | None = None  # if it was read in pieces. It is not stored.

    def unfinished_blocks(self) -> tuple[Block, ...]:
        """Return the blocks in which the model looped or was cut off."""
        if self.unfinished is not None or self.page.status != "truncated":
            return self.unfinished or ()
        return self.page.blocks[-1 - looped_blocks(self.page.blocks[:-1]) :]

    def followed_by(self, other: "FinishedPage", rereads: int = 0) -> "FinishedPage":
        """Add the output and statistics of a further pass over the page, keeping the blocks and status."""
        page, tokens = self.page, int(self.stats.get("tokens", 0))
        forced = page.forced + tuple(replace(x, at=x.at + tokens) for x in other.page.forced)
        page = replace(page, raw=f"{page.raw}\n{other.page.raw}", forced=forced)
        return FinishedPage(page, total([self.stats, other.stats, {"rereads": rereads}]), self.script)


def total(parts: list[dict[str, float]]) -> dict[str, float]:
    sums = {key: sum(part.get(key, 0) for part in parts) for key in SUMS}
    sieved = [part for part in parts if MEANS[0] in part]
    if tokens := sum(part["tokens"] for part in sieved):
        sums |= {key: sum(part[key] * part["tokens"] for part in sieved) / tokens for key in MEANS}
    return sums | {"peak_kv_bytes": max((part.get("peak_kv_bytes", 0) for part in parts), default=0)}


class Journal:
    """Stores a file for each finished page, and for the start of each unfinished part's current chunk.

    All writes are atomic. The folder belongs to one input, model and set of options. A page whose file is
    damaged is read again.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def add(self, entry: FinishedPage) -> None:
        fields = {"format_version": FORMAT_VERSION, **entry.page.to_dict()}
        path = self.folder / f"page-{entry.page.number:06}.json"
        write_json(path, fields | {"stats": entry.stats, "script": entry.script})

    def entries(self) -> dict[int, FinishedPage]:
        """Load the finished pages, by page number."""
        found = []
        for path in sorted(self.folder.glob("page-*.json")):
            try:
                fields = read_json(path)
                found.append(
                    FinishedPage(Page.from_dict(fields), dict(fields["stats"]), list(fields["script"]))
                )
            except (InputError, KeyError, TypeError, ValueError):
                log.warning("%s is damaged, so its page is read again", path)
        return {entry.page.number: entry for entry in found}

    def begin_chunk(self, part: range, start: int, carry: Carry | None) -> None:
        """Record that a part's next chunk begins at the page index `start`, with this carry."""
        tensors = {"start": torch.tensor(start)} | (carry.to_tensors() if carry else {})
        with replace_file(self._chunk_file(part.start)) as partial:
            save_tensors(tensors, partial, format_version=str(FORMAT_VERSION))

    def chunk(self, part: range, device: torch.device) -> tuple[int, Carry | None] | None:
        """Return the start of the chunk at which a part stopped, and its carry, if they were stored."""
        # In a journal of a document that was read as one part, the first file may be of any page.
        for path in filter(Path.exists, map(self._chunk_file, dict.fromkeys([part.start, 0]))):
            try:
                with safe_open(path, "pt") as file:
                    if (start := int(file.get_tensor("start"))) not in part:
                        continue
                    tensors = {name: file.get_tensor(name) for name in set(file.keys()) - {"start"}}
                return start, Carry.from_tensors(tensors, device) if tensors else None
            except (SafetensorError, KeyError):
                log.warning("%s is damaged, so its part is gone through again from the first page", path)
        return None

    def end_part(self, part: range) -> None:
        self._chunk_file(part.start).unlink(missing_ok=True)

    def remove(self) -> None:
        for pattern in ("page-[0-9]*.json", "chunk*.safetensors", ".*.partial.*"):
            for path in self.folder.glob(pattern):
                path.unlink()
        remove_if_empty(self.folder)

    def _chunk_file(self, part_start: int) -> Path:
        return self.folder / (f"chunk-{part_start:06}.safetensors" if part_start else "chunk.safetensors")
