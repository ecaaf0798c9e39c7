"""An opened benchmark, which keeps the model's inputs apart from the ground truth."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from eval.inputs import Input
from eval.predictions import PredictionFolder
from eval.scorer import Rules, Unit, UnitScore
from ucr.errors import InputError


@dataclass(frozen=True)
class Case:
    input: Input
    unit: Unit
    pages: int
    markdown: str | None = None  # the whole reference, for `plain_edit`, whose cost is quadratic
    # The bench's own metrics, by name. Each scores the predicted Markdown, and the summary has their mean.
    metrics: Mapping[str, Callable[[str], float]] = field(default_factory=dict)
    # Takes the Markdown of each file that predicts the case, if any. By default the suite's profile scores.
    score: Callable[..., UnitScore] | None = None


def _one_file(folder: PredictionFolder, case: Case) -> list[Path]:
    return [path] if (path := folder.of(case.unit)) else []


@dataclass(frozen=True)
class Suite:
    title: str
    profile: Rules
    cases: list[Case]
    description: dict[str, Any]  # `bench` in metrics.json
    # What must be the same for predictions to be kept, besides the model and the inputs' bytes.
    settings: dict[str, Any]
    published: dict[str, dict[str, float]] = field(default_factory=dict)  # by model, then metric
    fetch_images: Callable[[], None] = lambda: None
    remedy: str | None = None  # for a user who has only some of the images
    find: Callable[[PredictionFolder, Case], list[Path]] = _one_file  # the files that predict a case
    more_metrics: Callable[[Sequence[UnitScore]], dict[str, float]] = lambda _: {}  # for the summary


@dataclass(frozen=True)
class Occasion:
    """What a benchmark may need to know about the evaluation, which has either a model or predictions."""

    model: str | None
    predictions: Path | None
    out: Path
    workers: int
    has_config: bool = True  # False if `model` is only a name at a server


class Bench(Protocol):
    """The interface of a benchmark: a frozen dataclass of the keys under `bench`."""

    @property
    def cdm(self) -> bool: ...

    def open(self, occasion: Occasion) -> Suite: ...


def check_folder(path: Path, key: str) -> Path:
    if not path.is_dir():
        raise InputError(f"{key}={path}: no such folder; check the path")
    return path
