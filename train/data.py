"""A run's data sets, and which of their pages it may train and evaluate on."""

import logging
from collections.abc import Sequence

import numpy as np

from data_synth.splitting import settle
from train.config import Source, TrainConfig
from train.samples import Samples, select_samples
from ucr.dataset.format import DISAGREES
from ucr.dataset.sources import locate_dataset
from ucr.dataset.stored import Dataset, SampleList, open_dataset
from ucr.dataset.table import PageTable
from ucr.errors import InputError
from ucr.model.base import Model

log = logging.getLogger(__name__)


class TrainingData:
    """A run's data sets, each with its own splits.

    If sets share an image, it is kept out of either training or evaluation.
    """

    def __init__(self, config: TrainConfig, sources: Sequence[Source], *, keeps_apart: bool = True) -> None:
        """Open the data sets. With `keeps_apart=False`, their splits are used exactly as stored."""
        self._config, self._weights = config, [source.weight for source in sources]
        self._keeps_apart = keeps_apart and config.split != "eval"
        self.sets = [open_dataset(locate_dataset(source.path)) for source in sources]
        self._hashed: dict[tuple[int, bool], PageTable] = {}
        self._samples = [self._select(*x) for x in zip(self.sets, self._held_out(), strict=True)]

    def samples(self, model: Model) -> list[tuple[Samples, float]]:
        """Return each set's training samples, with the set's mixing weight."""
        chosen = zip(self.sets, self._samples, self._weights, strict=True)
        return [(Samples(model, data, self._config.split, found), weight) for data, found, weight in chosen]

    def untrained(self, data: Dataset, split: str) -> SampleList:
        """Return a split's samples for evaluation, without the pages whose images the run trains on."""
        samples, is_own = data.samples[split], any(data is own for own in self.sets)
        is_asked_for = is_own and split == "train"  # eval.data names the training set itself
        if not self._keeps_apart or is_asked_for or (is_own and self._is_settled):
            return samples
        *own, pages = self._with_hashes([*self.sets, data])
        trained = [x.column("image_hash")[found.pages] for x, found in zip(own, self._samples, strict=True)]
        is_trained = np.isin(pages.column("image_hash")[samples.pages], np.concatenate(trained))
        if count := int(is_trained.sum()):
            log.info(
                f"{data.folder}: {count:,} pages are not evaluated, because the run trains on their images"
            )
        return samples.without(is_trained)

    @property
    def _is_settled(self) -> bool:
        """Whether the splits are known to be disjoint, as they are for one set newer than version 2."""
        return len(self.sets) == 1 and self.sets[0].pages.has_hashes

    def _held_out(self) -> list[np.ndarray]:
        """Return for each set a mask of the pages that any of the sets holds out, under any name."""
        if not self._keeps_apart or self._is_settled or not any("eval" in x.samples for x in self.sets):
            return [np.zeros(len(data.pages), bool) for data in self.sets]
        pages = PageTable.concatenate(self._with_hashes(self.sets))
        held_out, in_eval = settle(pages, pages.column("held_out"), is_drawn=False)
        return np.split(held_out | in_eval, np.cumsum([len(data.pages) for data in self.sets])[:-1])

    def _select(self, data: Dataset, held_out: np.ndarray) -> SampleList:
        config = self._config
        samples = select_samples(data, config.split, config.tags, keep_disagreeing=config.keep_disagreeing)
        disagrees = data.pages.has_tag([DISAGREES]) & ~data.pages.column("held_out")
        if count := np.setdiff1d(np.flatnonzero(disagrees), samples.pages).size * (config.split != "eval"):
            log.info(f"{data.folder}: {count:,} pages are left out, because they are tagged `{DISAGREES}`")
        if not held_out.any():
            return samples
        if count := int(held_out[samples.pages].sum()):
            log.info(f"{data.folder}: {count:,} pages are left out, because an eval split has them too")
        if count and count == len(samples.pages):
            raise InputError(
                f"{data.folder}: an eval split has all its training pages too; leave it out of data="
            )
        return samples.without(held_out[samples.pages])

    def _with_hashes(self, sets: Sequence[Dataset]) -> list[PageTable]:
        """Return the sets' page tables with image hashes.

        Version 2 encoded equal pixels identically, so within one such set it is enough to hash the files.
        """
        decodes = any(data is not sets[0] for data in sets)
        for data in sets:
            if (key := (id(data), decodes)) not in self._hashed:
                if decodes and not data.pages.has_hashes:
                    log.info(
                        f"reading the images of {data.folder}; +recipe=pack upgrades it, which spares this"
                    )
                self._hashed[key] = data.pages.hashed() if decodes else data.pages.hashed_by_file()
        return [self._hashed[id(data), decodes] for data in sets]
