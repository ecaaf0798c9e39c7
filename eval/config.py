"""The settings of an evaluation. `configs/eval.yaml` gives their defaults and says what each one does."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from data_synth.marathon import Marathon
from ucr.errors import InputError


@dataclass(frozen=True, kw_only=True)
class BenchConfig(Marathon):
    name: Literal["marathon"]


@dataclass(frozen=True, kw_only=True)
class EvalConfig:
    bench: BenchConfig
    model: str | None
    predictions: Path | None
    out: Path
    device: str | None
    blank_control: bool

    def __post_init__(self) -> None:
        if self.model and self.predictions:
            raise InputError("model= and predictions= exclude each other; give one")
