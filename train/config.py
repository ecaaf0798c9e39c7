"""The settings of a run. `configs/train.yaml` gives their defaults and says what each one does."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic_core import to_jsonable_python

from eval.config import WandbConfig
from ucr.errors import InputError

Beta = Annotated[float, Field(ge=0, lt=1)]
Component = Literal[
    "encoder", "vision", "projector",
    "decoder", "embeddings", "attention", "routers", "mlp", "gates", "experts", "head",
    "mtp",
]  # fmt: skip
# A run may go on with other values of these. The first decide how a step is computed, and not what.
LAYOUT_KEYS = ("ranks", "parallel.", "trainer.engine", "trainer.zero_stage", "trainer.fp32_gradients")
FREE_KEYS = (
    *("out", "name", "export", "lora.dtype", "wandb.", "eval.", "cluster."),
    *("trainer.max_steps", "trainer.save_every", "trainer.keep_checkpoints"),
    *("trainer.kernels", "trainer.activation_checkpointing", "trainer.feature_cache"),
)


@dataclass(frozen=True, kw_only=True)
class TrainerConfig:
    max_steps: NonNegativeInt
    save_every: PositiveInt
    row_tokens: PositiveInt
    rows_per_step: PositiveInt
    engine: Literal["auto", "deepspeed", "torch"]
    zero_stage: Literal[0, 1, 2]
    precision: Literal["fp32", "bf16"]
    kernels: Literal["auto", "reference", "tiled", "triton"]
    keep_checkpoints: PositiveInt = 1
    lookahead: PositiveInt = 1
    activation_checkpointing: bool = False
    fp32_gradients: bool = False
    feature_cache: Path | None = None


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
class ParallelConfig:
    ep: PositiveInt = 1
    sp: PositiveInt = 1


@dataclass(frozen=True, kw_only=True)
class ClusterConfig:
    gpus: NonNegativeInt = 0
    memory_gb: PositiveFloat = 80


@dataclass(frozen=True, kw_only=True)
class SieveConfig:
    anneal_from: PositiveInt | None = None
    anneal_steps: PositiveInt = 1000
    controller: bool = False
    distil_steps: NonNegativeInt = 300
    distil_samples: PositiveInt = 16
    bias_steps: NonNegativeInt = 1000


@dataclass(frozen=True, kw_only=True)
class LoraConfig:
    rank: NonNegativeInt = 0
    alpha: PositiveFloat = 32
    mlp: bool = True
    experts: bool = False
    new_tokens: Literal["rows", "all"] = "rows"
    rows_lr_scale: PositiveFloat = 1.0
    dtype: Literal["float32", "float16"] = "float32"


@dataclass(frozen=True, kw_only=True)
class DraftConfig:
    depth: NonNegativeInt | None = None
    mlp_size: PositiveInt | None = None
    gate: Annotated[float, Field(ge=0, le=1)] | None = None
    lr_scale: PositiveFloat = 1.0


@dataclass(frozen=True, kw_only=True)
class RewardWeights:
    layout: NonNegativeFloat = 1.0
    count: NonNegativeFloat = 1.0
    text: NonNegativeFloat = 1.0
    table: NonNegativeFloat = 1.0
    formula: NonNegativeFloat = 1.0


@dataclass(frozen=True, kw_only=True)
class GrpoConfig:
    group: Annotated[int, Field(ge=2)] = 8
    temperature: PositiveFloat = 1.0
    cdm: bool = True
    weights: RewardWeights = field(default_factory=RewardWeights)


@dataclass(frozen=True, kw_only=True)
class GenerationConfig:
    every: NonNegativeInt = 0
    data: Path | None = None
    samples: PositiveInt = 16
    max_pages: PositiveInt = 4


@dataclass(frozen=True)
class Source:
    path: Path
    weight: PositiveFloat = 1.0


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    name: str
    out: Path
    model: str
    data: Path | tuple[Path | Source, ...] | None
    split: str
    synthetic_pages: NonNegativeInt
    seed: NonNegativeInt
    attention: dict[str, Any]  # fields of AttentionConfig; None keeps the model's value
    freeze: tuple[Component, ...]
    objective: Literal["next_token", "glyphs", "pointer", "links", "grpo"]
    trainer: TrainerConfig
    optimizer: OptimizerConfig
    wandb: WandbConfig
    synthetic_mix: Literal["short", "v1", "long"] = "short"
    dialect: Literal["unlimited-1", "unlimited-2", "hpd", "doctags-links"] | None = None
    tags: tuple[str, ...] = ()
    forks: bool | None = None
    context: PositiveInt | None = None
    link_weight: PositiveFloat = 1.0
    export: bool = False
    dry_run: bool = False
    parallel: ParallelConfig = field(default_factory=ParallelConfig)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    sieve: SieveConfig = field(default_factory=SieveConfig)
    lora: LoraConfig = field(default_factory=LoraConfig)
    mtp: DraftConfig = field(default_factory=DraftConfig)
    grpo: GrpoConfig = field(default_factory=GrpoConfig)
    eval: GenerationConfig = field(default_factory=GenerationConfig)

    def __post_init__(self) -> None:
        # A recipe for GPUs is told of everything that it lacks at once, by `preflight`.
        if not (self.sources or self.synthetic_pages or self.cluster.gpus or self.dry_run):
            raise InputError("data is not set; give data=DIR, or try +exp=smoke, which makes its own")
        is_all_frozen = "decoder" in self.freeze and not self.mtp.depth
        if "encoder" in self.freeze and (is_all_frozen or self.objective == "glyphs"):
            raise InputError(f"freeze={list(self.freeze)} leaves nothing to train; freeze less")
        trainer, ep, is_aid = self.trainer, self.parallel.ep > 1, self.objective not in ("next_token", "grpo")
        for is_unsupported, message in [
            (ep and trainer.engine == "torch", "parallel.ep needs DeepSpeed; use trainer.engine=auto"),
            (ep and self.optimizer.name == "muon", "parallel.ep needs optimizer.name=adamw"),
            (ep and not trainer.zero_stage, "parallel.ep needs trainer.zero_stage=1 or 2 to clip gradients"),
            (ep and self.lora.rank, "LoRA does not run with parallel.ep; set parallel.ep=1"),
            (ep and self.mtp.lr_scale != 1, "mtp.lr_scale does not run with parallel.ep; set it to 1"),
            (
                self.is_rl and self.parallel.sp > 1,
                "objective=grpo does not run with parallel.sp; set it to 1",
            ),
            (
                self.link_weight != 1 and self.objective != "next_token",
                "link_weight is for objective=next_token; set it to 1",
            ),
            (self.lora.experts and not self.lora.rank, "lora.experts needs a rank; set lora.rank=16"),
            (self.lora.rank and "decoder" in self.freeze, "LoRA trains the decoder; take it out of freeze"),
            (
                is_aid and (self.parallel.sp > 1 or trainer.activation_checkpointing or self.lora.rank),
                f"objective={self.objective} runs without parallel.sp, activation checkpointing and LoRA",
            ),
            (
                trainer.feature_cache
                and not ({"encoder"} <= {*self.freeze} or {"vision", "projector"} <= {*self.freeze}),
                "trainer.feature_cache needs a frozen encoder; add encoder to freeze, or set it to null",
            ),
        ]:
            if is_unsupported:
                raise InputError(message)

    @property
    def is_rl(self) -> bool:
        return self.objective == "grpo"

    @property
    def longest_row(self) -> int:
        """In GRPO `row_tokens` limits a case, and a row holds a group of its readings."""
        return self.trainer.row_tokens * (self.grpo.group if self.is_rl else 1)

    @property
    def sources(self) -> list[Source]:
        entries = [self.data] if isinstance(self.data, Path) else self.data or []
        return [entry if isinstance(entry, Source) else Source(entry) for entry in entries]


def former_positions(rule: str | None) -> str:
    """What runs and sweeps recorded before run format 3, where `attention=RULE` now says `auto`."""
    return "page2d" if rule == "srswa" else "absolute"


def flatten(config: Any, prefix: str = "") -> dict[str, Any]:
    """A config's values as JSON has them, by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in to_jsonable_python(config).items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
