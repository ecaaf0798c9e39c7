"""The settings of an evaluation. `configs/eval.yaml` gives their defaults and says what each one does."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PlainValidator, PositiveInt, TypeAdapter

from data_synth.marathon import Marathon
from ucr.engine.options import Decoding
from ucr.errors import InputError
from ucr.model.config import ImageMode


@dataclass(frozen=True, kw_only=True)
class BenchConfig(Marathon):
    """The generated suite."""

    name: Literal["marathon"]
    style: Literal["auto", "prose", "nano", "a4"] = "prose"  # type: ignore[assignment]
    cdm: bool = True


@dataclass(frozen=True, kw_only=True)
class PublishedConfig:
    name: Literal["omnidocbench", "mpdocbench", "marathondocbench"]
    version: Literal["v1.6", "v1.5"] | None = None  # of OmniDocBench
    ground_truth: Path | None = None
    images: Path | None = None
    documents: PositiveInt | None = None
    cdm: bool = True


@dataclass(frozen=True, kw_only=True)
class FolderConfig:
    name: Literal["folder"]
    ground_truth: Path
    images: Path | None = None
    documents: PositiveInt | None = None
    dpi: PositiveInt = 144
    cdm: bool = True


AnyBench = BenchConfig | PublishedConfig | FolderConfig


def _bench(value: Any) -> AnyBench:
    """Chosen by name here, because the errors of a union would not spell the keys as the user does."""
    if isinstance(value, AnyBench):
        return value
    if not isinstance(value, dict):
        raise InputError("bench must name a file of configs/bench/, as in bench=omnidocbench")
    schema = {"marathon": BenchConfig, "folder": FolderConfig}.get(value.get("name", ""), PublishedConfig)
    return TypeAdapter(schema).validate_python(value, extra="forbid")


def _listed(value: Any) -> Any:
    """A lone path gets the error that shows how to give two."""
    return [value] if isinstance(value, str) else value


@dataclass(frozen=True, kw_only=True)
class WandbConfig:
    mode: Literal["offline", "online", "disabled"] = "disabled"
    project: str = "ucr"
    group: str | None = None


@dataclass(frozen=True, kw_only=True)
class EvalConfig:
    bench: Annotated[AnyBench, PlainValidator(_bench)]
    model: str | None
    predictions: Path | None
    out: Path
    device: str | None
    blank_control: bool
    dtype: Literal["float32", "bfloat16"] | None = None
    image_mode: ImageMode | None = None
    decoding: Decoding = field(default_factory=Decoding)
    page_by_page: bool = False
    missing: Literal["official", "empty", "skip"] = "official"
    workers: PositiveInt = 1
    compare: Annotated[tuple[Path, ...] | None, BeforeValidator(_listed)] = None
    report: Path | None = None
    wandb: WandbConfig = WandbConfig()

    def __post_init__(self) -> None:
        if self.model and self.predictions:
            raise InputError("model= and predictions= exclude each other; give one")
        if self.compare is not None and len(self.compare) != 2:
            raise InputError("compare= takes two runs, as in 'compare=[outputs/base,outputs/tuned]'")
        if self.compare and (self.model or self.predictions):
            raise InputError("compare= reads two finished runs; leave model= and predictions= out")
        if self.report and (self.model or self.predictions or self.compare):
            raise InputError("report= reads a sweep; leave model=, predictions= and compare= out")
