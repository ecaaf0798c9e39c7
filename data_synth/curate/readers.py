"""Labellers whose outputs are all cached on disk, so that an interrupted run can resume."""

from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Self

from data_synth.curate.views import VIEWS
from data_synth.label.cache import LabelCache
from data_synth.label.labellers import identify, load_labeller, takes_one_core
from data_synth.label.paddle import PIPELINES, Options
from data_synth.label.page import InputPage
from data_synth.label.results import Labels
from data_synth.rows import PageRow, row_image
from ucr.document import Pages
from ucr.errors import InputError


@dataclass(frozen=True)
class CachedLabeller:
    name: str  # as the user gave it
    shown: str  # as a row's `labeller` has it
    options: Options
    cache: LabelCache

    @classmethod
    def find(cls, key: str, name: str, options: Options, work: Path) -> Self:
        """Look up a labeller, so that a wrong name fails before any page is read.

        Other weights under the same name get another cache.
        """
        if options.device:  # one key serves both, and PaddleOCR calls gpu what PyTorch calls cuda
            spellings = ("cuda", "gpu") if name in PIPELINES else ("gpu", "cuda")
            options = replace(options, device=options.device.replace(*spellings))
        try:
            shown, identity = identify(name, options, work)
        except InputError as error:
            raise InputError(str(error).replace("labeller=", f"{key}=", 1)) from None
        return cls(name, shown, options, LabelCache(work / identity))

    @property
    def takes_one_core(self) -> bool:
        return takes_one_core(self.name, self.options)

    def read(self, row: PageRow, view: int = 0) -> Labels:
        page = sha256(row["image"]["bytes"]).hexdigest()
        key = f"{page[:2]}/{page[2:32]}-{view}"
        if (labels := self.cache.read(key)) is not None:
            return labels
        labeller = load_labeller(self.name, self.options)
        try:
            ((_, found),) = labeller.read([InputPage(Pages.of([VIEWS[view].show(row_image(row))]), 0)])
            if found.error:
                raise InputError(found.error)
            labels = Labels(VIEWS[view].restore(found.blocks), tags=found.tags)
        except InputError as error:
            labels = Labels((), error=str(error).partition("; ")[0])
        self.cache.write(key, labels)
        return labels
