"""Labellers whose every reading is kept on disk, so that an interrupted run resumes."""

from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, Self

from data_synth.curate.views import VIEWS
from data_synth.label.labellers import identify, load_labeller
from data_synth.label.paddle import PIPELINES, Options, takes_one_core
from data_synth.rows import PageRow, row_blocks, row_image
from ucr.document import Block
from ucr.errors import InputError
from ucr.files import read_json, write_json


class Reading(NamedTuple):
    blocks: tuple[Block, ...]
    error: str = ""  # why the labeller did not finish the page


@dataclass(frozen=True)
class Reader:
    name: str  # as the user gave it
    shown: str  # as a row's `labeller` has it
    options: Options
    cache: Path

    @classmethod
    def find(cls, key: str, name: str, options: Options, work: Path) -> Self:
        """A wrong name fails here, before any page is read. Other weights under a name get another cache."""
        if options.device:  # one key serves both, and PaddleOCR calls gpu what PyTorch calls cuda
            spellings = ("cuda", "gpu") if name in PIPELINES else ("gpu", "cuda")
            options = replace(options, device=options.device.replace(*spellings))
        try:
            shown, identity = identify(name, options)
        except InputError as error:
            raise InputError(str(error).replace("labeller=", f"{key}=", 1)) from None
        return cls(name, shown, options, work / identity)

    @property
    def takes_one_core(self) -> bool:
        return takes_one_core(self.name, self.options)

    def read(self, row: PageRow, view: int = 0) -> Reading:
        page = sha256(row["image"]["bytes"]).hexdigest()
        path = self.cache / page[:2] / f"{page[2:32]}-{view}.json"
        try:
            kept = read_json(path)
            return Reading(row_blocks(kept), kept["error"])
        except (InputError, KeyError):  # not yet read, or damaged
            labeller = load_labeller(self.name, self.options)
        try:
            reading = Reading(VIEWS[view].restore(labeller(VIEWS[view].show(row_image(row)))))
        except InputError as error:
            reading = Reading((), str(error).partition("; ")[0])
        write_json(path, {"blocks": [block.to_dict() for block in reading.blocks], "error": reading.error})
        return reading
