"""The settings of a run. `configs/train.yaml` gives their defaults and says what each one does."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ucr.errors import InputError

Beta = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True, kw_only=True)
class TrainerConfig:
    max_steps: PositiveInt
    save_every: PositiveInt
    row_tokens: PositiveInt
    rows_per_step: PositiveInt
    engine: Literal["auto", "deepspeed", "torch"]
    zero_stage: Literal[0, 1, 2]
    precision: Literal["fp32", "bf16"]
    kernels: Literal["auto", "reference", "tiled", "triton"]


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    name: Literal["adamw", "muon"]
    lr: PositiveFloat
    betas: tuple[Beta, Beta]
    weight_decay: NonNegativeFloat
    clip: PositiveFloat
    warmup_steps: NonNegativeInt
    hold: Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True, kw_only=True)
class WandbConfig:
    mode: Literal["offline", "online", "disabled"]
    project: str


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    name: str
    out: Path
    model: str
    data: Path | None
    split: str
    synthetic_pages: NonNegativeInt
    seed: NonNegativeInt
    attention: dict[str, Any]  # fields of AttentionConfig; None keeps the model's value
    freeze: tuple[Literal["encoder", "decoder"], ...]
    objective: Literal["next_token", "glyphs", "pointer"]
    trainer: TrainerConfig
    optimizer: OptimizerConfig
    wandb: WandbConfig

    def __post_init__(self) -> None:
        if self.data is None and not self.synthetic_pages:
            raise InputError("data is not set; give data=DIR, or try +exp=smoke, which makes its own")
        if "encoder" in self.freeze and ("decoder" in self.freeze or self.objective == "glyphs"):
            raise InputError(f"freeze={list(self.freeze)} leaves nothing to train; freeze less")
