"""The finished pages of a document that is still being read, from which a killed run goes on."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from ucr.document import Block, Page
from ucr.engine.horizon import Carry
from ucr.engine.loops import looped_blocks
from ucr.errors import InputError
from ucr.model.weights import save_tensors
from ucr.store.files import read_json, remove_if_empty, replace_file, write_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
SUMS = ("tokens", "decode_steps", "forced_tokens", "rereads", "seconds")
MEANS = ("blocks_offered", "blocks_selected")  # over the tokens


@dataclass(frozen=True)
class FinishedPage:
    page: Page
    stats: dict[str, float]
    script: list[int]  # see `Written`
    unfinished: tuple[Block, ...] | None = None  # if it was read in pieces. It is not stored.

    def unfinished_blocks(self) -> tuple[Block, ...]:
        """Those in which the model looped or was cut off."""
        if self.unfinished is not None or self.page.status != "truncated":
            return self.unfinished or ()
        return self.page.blocks[-1 - looped_blocks(self.page.blocks[:-1]) :]

    def followed_by(self, other: "FinishedPage", rereads: int = 0) -> "FinishedPage":
        """With the record of a further pass over the page. The blocks and the status stay."""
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
    """A file for each page, and one for the state at the start of the current chunk. All are atomic.

    The folder belongs to one input, model and set of options. What is damaged in it is read again.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def add(self, entry: FinishedPage) -> None:
        fields = {"format_version": FORMAT_VERSION, **entry.page.to_dict()}
        path = self.folder / f"page-{entry.page.number:06}.json"
        write_json(path, fields | {"stats": entry.stats, "script": entry.script})

    def entries(self) -> dict[int, FinishedPage]:
        """By page number."""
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

    def begin_chunk(self, start: int, carry: Carry | None) -> None:
        """`start` is the index of its first page."""
        tensors = {"start": torch.tensor(start)} | (carry.to_tensors() if carry else {})
        with replace_file(self.folder / "chunk.safetensors") as partial:
            save_tensors(tensors, partial, format_version=str(FORMAT_VERSION))

    def chunk(self, device: torch.device) -> tuple[int, Carry | None]:
        if not (path := self.folder / "chunk.safetensors").exists():
            return 0, None
        try:
            tensors = load_file(path)
            return int(tensors.pop("start")), Carry.from_tensors(tensors, device) if tensors else None
        except (SafetensorError, KeyError):
            log.warning("%s is damaged, so the pages are gone through again from the first", path)
            return 0, None

    def remove(self) -> None:
        for path in [*self.folder.glob("page-[0-9]*.json"), *self.folder.glob(".*.partial.*")]:
            path.unlink()
        (self.folder / "chunk.safetensors").unlink(missing_ok=True)
        remove_if_empty(self.folder)
