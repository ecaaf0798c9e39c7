"""Evaluation by generation during a run. The loss can fall while a model learns to loop or to stop early."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from eval.long import LOST, looping_pages
from eval.scorer import UnitScore, summarise
from eval.scoring import page_text
from eval.strict import STRICT, Item, items_of, score_items
from train import ranks
from train.batches import Sample
from train.config import TrainConfig
from train.data import TrainingData
from train.engines import TrainEngine
from train.logs import STRICT_SCORES
from train.nano.synthetic import evaluation_set
from train.samples import Samples
from ucr.convert.parse import Reader
from ucr.dataset.sources import locate_dataset
from ucr.dataset.stored import Dataset, open_dataset
from ucr.document import Document, Page, Pages
from ucr.metrics import edit_distance
from ucr.model.base import Model

log = logging.getLogger(__name__)

SHOWN = 4  # predictions that are logged with the metrics


@dataclass(frozen=True)
class _Result:
    reference: str
    prediction: str
    score: UnitScore
    pages: int
    loops: int
    stopped_early: bool
    tokens: int
    steps: int


class Validation:
    """Evaluates on the same few held-out samples each time. Each rank decodes its share on its own."""

    def __init__(self, model: Model, config: TrainConfig, training: TrainingData) -> None:
        self._model, self._config = model, config.eval
        self._chosen: list[tuple[Samples, int]] = []
        if not config.eval.every:
            return
        sets = []
        for data, split in _evaluated_splits(config, training):
            if len(samples := training.untrained(data, split)):
                sets.append(Samples(model, data, split, samples))
        if not sets:
            log.warning(
                "no evaluation: no pages are held out; give eval.data=DIR, or make it with eval_share"
            )
        turns = ((s, s.shuffled(n, seed=0)) for n in range(config.eval.samples) for s in sets if n < len(s))
        self._chosen = list(turns)[: config.eval.samples]

    def is_due(self, step: int, last: int) -> bool:
        return bool(self._chosen) and (step % self._config.every == 0 or step == last)

    def run(self, engine: TrainEngine) -> dict[str, Any]:
        """Decode the samples and return their metrics. All ranks call this."""
        numbers = range(ranks.rank(), len(self._chosen), ranks.world_size())
        with engine.decoding():
            results = dict(zip(numbers, self._decode([self._chosen[x] for x in numbers]), strict=True))
        found = [result for _, result in sorted(x for part in ranks.gather(results) for x in part.items())]
        strict = summarise((x.score for x in found), STRICT)
        return {
            "scorer": STRICT.name,
            **{key: strict[key] for key in STRICT_SCORES},
            "edit_distance": fmean(edit_distance(x.prediction, x.reference) for x in found),
            "loop_rate": sum(x.loops for x in found) / sum(x.pages for x in found),
            "early_stop_rate": fmean(x.stopped_early for x in found),
            "tokens_per_step": sum(x.tokens for x in found) / max(1, sum(x.steps for x in found)),
            "predictions": [{"reference": x.reference, "prediction": x.prediction} for x in found[:SHOWN]],
        }

    def _decode(self, chosen: list[tuple[Samples, int]]) -> list[_Result]:
        model = self._model
        max_pages = self._config.max_pages if model.takes_several_pages else 1
        samples = [source.read(index, max_pages) for source, index in chosen]
        documents = (Pages.of(source.images(x)) for (source, _), x in zip(chosen, samples, strict=True))
        parsed = Reader(model).read_all(documents, [page_cap(model, sample) for sample in samples])
        return [_result(x, _as_written(model, sample)) for x, sample in zip(parsed, samples, strict=True)]


def _evaluated_splits(config: TrainConfig, training: TrainingData) -> list[tuple[Dataset, str]]:
    if config.sources and not config.eval.data:
        return [(data, "eval") for data in training.sets if "eval" in data.samples]
    folder = locate_dataset(config.eval.data or evaluation_set(config))
    data = next((x for x in training.sets if folder.exists() and folder.samefile(x.folder)), None)
    data = data or open_dataset(folder)
    return [(data, "eval" if "eval" in data.samples else "train")]


def page_cap(model: Model, sample: Sample) -> int:
    """Return a token limit of about twice the sample's longest page.

    Without it, a model that loops would take 20,000 steps on each page.
    """
    return 2 * max(len(model.target([page])) for page in sample.blocks) + 64


def _as_written(model: Model, sample: Sample) -> list[Page]:
    """Round-trip the labels through the dialect, which may spell a table or a formula differently."""
    return [Page(0, model.dialect.parse_page(model.dialect.write_page(blocks))) for blocks in sample.blocks]


def _items(pages: Sequence[Page]) -> list[Item]:
    return items_of(block for page in pages for block in page.blocks)


def _result(parsed: Document, truth: list[Page]) -> _Result:
    written, wanted = [page_text(page) for page in parsed.pages], [page_text(page) for page in truth]
    reference, prediction = "\n\n".join(wanted), "\n\n".join(written)
    # An early stop leaves the last page that has text all but empty.
    lengths = [(len(a), len(b)) for a, b in zip(written, wanted, strict=True) if b.strip()]
    stopped_early = bool(lengths) and lengths[-1][0] < (1 - LOST) * lengths[-1][1]
    return _Result(
        reference,
        prediction,
        score_items(_items(truth), _items(parsed.pages)),
        len(truth),
        looping_pages(prediction, parsed, reference, len(truth)),
        stopped_early,
        int(parsed.stats["tokens"]),
        int(parsed.stats["decode_steps"]),
    )
