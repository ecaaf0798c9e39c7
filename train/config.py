"""The keys of `python -m train`, with their defaults. `configs/attention/` has those under `attention`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic_core import to_jsonable_python

from ucr.attention.config import AttentionConfig
from ucr.attention.rules import all_rules
from ucr.bounds import NonNegativeFloat, NonNegativeInt, PartialShare, PositiveFloat, PositiveInt, Share
from ucr.errors import InputError
from ucr.runtime.command import register_defaults
from ucr.runtime.tracking import WandbConfig

Component = Literal[
    "encoder", "vision", "projector",
    "decoder", "embeddings", "attention", "routers", "mlp", "gates", "experts", "head",
    "mtp",
]  # fmt: skip
# A run may go on with other values of these. The first decide how a step is computed, and not what.
LAYOUT_KEYS = ("ranks", "parallel.", "trainer.engine", "trainer.zero_stage", "trainer.fp32_gradients")
FREE_KEYS = (
    *("out", "name", "plugins", "export", "lora.dtype", "wandb.", "eval.", "cluster."),
    "sieve.recall_every",
    *("trainer.max_steps", "trainer.save_every", "trainer.keep_checkpoints"),
    *("trainer.kernels", "trainer.activation_checkpointing", "trainer.feature_cache", "trainer.workers"),
)


@dataclass(frozen=True, kw_only=True)
class TrainerConfig:
    max_steps: NonNegativeInt = (
        1000  # 0 only distils any new routers, and writes the model under its new rule
    )
    save_every: PositiveInt = 200
    keep_checkpoints: PositiveInt = 1
    row_tokens: PositiveInt = 32768  # samples are packed into rows of at most this length
    rows_per_step: PositiveInt = 1  # over all ranks
    lookahead: PositiveInt = 256  # samples from which the packer chooses
    # Processes that prepare each rank's next rows. null is 0 on a CPU, else the spare cores up to 6.
    workers: NonNegativeInt | None = None
    # auto: deepspeed if it is installed and the optimiser is AdamW, else torch
    engine: Literal["auto", "deepspeed", "torch"] = "auto"
    zero_stage: Literal[0, 1, 2] = 1
    precision: Literal["fp32", "bf16"] = "fp32"
    fp32_gradients: bool = (
        False  # in bf16 under DeepSpeed, add up gradients in fp32; plain PyTorch always does
    )
    activation_checkpointing: bool = False
    feature_cache: Path | None = None  # a folder in which to keep a frozen encoder's features
    # auto: triton on CUDA, else tiled. reference is the dense oracle.
    kernels: Literal["auto", "reference", "tiled", "triton"] = "auto"


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    """The rate and its cosine decay are published for Unlimited-OCR. The other values are ours."""

    name: Literal["adamw", "muon"] = "adamw"
    lr: Annotated[float, Field(gt=0, le=1e30)] = 1e-4  # a step must fit a float32
    betas: tuple[PartialShare, PartialShare] = (0.9, 0.95)
    weight_decay: NonNegativeFloat = 0.01
    clip: Annotated[float, Field(gt=0)] = 1.0  # inf does not clip
    warmup_steps: NonNegativeInt = 20
    hold: PartialShare = 0.0  # of the run, before the decay starts


@dataclass(frozen=True, kw_only=True)
class ParallelConfig:
    """The two kinds of group may overlap: 2 and 2 run on two ranks."""

    ep: PositiveInt = 1  # ranks that share the experts
    sp: PositiveInt = 1  # ranks that share a row


@dataclass(frozen=True, kw_only=True)
class ClusterConfig:
    """What a recipe is meant for, and what a dry run assumes."""

    gpus: NonNegativeInt = 0
    memory_gb: PositiveFloat = 80


@dataclass(frozen=True, kw_only=True)
class SieveConfig:
    """For SR-SWA only."""

    anneal_from: PositiveInt | None = None  # K at the first step. It falls geometrically to attention.top_k.
    anneal_steps: PositiveInt = 1000
    controller: bool = False  # tune each layer's scale, so that K blocks have a prior above zero
    # New routers of a trained model first learn from its own attention. 0 and 0 give the published schedule.
    distil_steps: NonNegativeInt = 300  # for each router
    distil_samples: PositiveInt = 16
    bias_steps: NonNegativeInt = 1000  # over which the bias of new routers then grows from nothing
    recall_every: NonNegativeInt = 10  # steps between two logs of `sieve_recall`; 0 is never


@dataclass(frozen=True, kw_only=True)
class LoraConfig:
    rank: NonNegativeInt = 0  # 0 trains the weights themselves
    alpha: PositiveFloat = 32
    mlp: bool = True  # adapt the dense and shared MLPs, beside the attention
    experts: bool = False  # adapt the routed experts too
    # If tokens are added, train their rows, or all of the embeddings and the head.
    new_tokens: Literal["rows", "all"] = "rows"
    rows_lr_scale: PositiveFloat = 1.0  # times optimizer.lr, for those rows
    dtype: Literal["float32", "float16"] = "float32"  # of out/adapter/


@dataclass(frozen=True, kw_only=True)
class DraftConfig:
    """The draft block of P-MTP. It learns with the decoder, or alone under freeze=[encoder,decoder]."""

    depth: NonNegativeInt | None = None  # the tokens that it learns to draft; null keeps, and 0 removes it
    mlp_size: PositiveInt | None = None  # of a new block; by default the decoder's
    gate: Share | None = (
        None  # a chain goes on while it is likelier than this; by default from the final loss
    )
    lr_scale: PositiveFloat = 1.0  # times optimizer.lr; the P-MTP paper has 5
    # Of each depth's loss: the paper's, or 1 everywhere, which is its baseline.
    weights: Literal["progressive", "uniform"] = "progressive"


@dataclass(frozen=True, kw_only=True)
class RewardWeights:
    layout: NonNegativeFloat = 1.0
    count: NonNegativeFloat = 1.0
    text: NonNegativeFloat = 1.0
    table: NonNegativeFloat = 1.0
    formula: NonNegativeFloat = 1.0


@dataclass(frozen=True, kw_only=True)
class GrpoConfig:
    """For objective=grpo. A row is then the readings of one case, and trainer.row_tokens limits the case."""

    group: Annotated[int, Field(ge=2)] = 8  # readings of each case
    temperature: PositiveFloat = 1.0
    cdm: bool = True  # reward formulas by CDM where TeX is installed; otherwise by edit distance
    weights: RewardWeights = field(default_factory=RewardWeights)  # of the advantages


@dataclass(frozen=True, kw_only=True)
class ValidationConfig:
    """Evaluation by generation: before the first step, every so many, and after the last."""

    every: NonNegativeInt = 0
    data: Path | None = None  # by default the split `eval` of `data`
    samples: PositiveInt = 16
    max_pages: PositiveInt = 4  # of each


@dataclass(frozen=True)
class Source:
    path: Path
    weight: PositiveFloat = 1.0


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    name: str = "train"
    out: Path  # the same command resumes the run in it
    model: str = "nano"  # a preset (random weights), a folder, a hub id or granite-srswa
    plugins: tuple[
        Path, ...
    ] = ()  # Python files that define attention rules, as in '[examples/sink_rule.py]'
    attention: dict[str, Any]  # fields of AttentionConfig and of the rule; null keeps the model's value
    # The output format, with its prompt and tokens; null keeps the model's.
    dialect: Literal["unlimited-1", "unlimited-2", "hpd", "doctags-links"] | None = None
    forks: bool | None = None  # the dialect hpd with a child for each block, or in one sequence; null keeps
    context: PositiveInt | None = None  # raises the model's context to so many tokens
    # A data set's folder or hub id[@revision], or a list: '[{path:A,weight:3},{path:B,weight:1}]'.
    data: Path | tuple[Path | Source, ...] | None = None
    split: str = "train"  # `pages` takes each page as a sample of its own
    tags: tuple[str, ...] = ()  # train only on samples with a page that has one, such as 'difficulty:hard'
    keep_disagreeing: bool = False  # under split=pages, also train on the pages that are tagged `disagrees`
    synthetic_pages: NonNegativeInt = 0  # without `data`, typeset this many nano pages
    # short: 1 to 3 pages a sample. v1 and long (one sample fills a row) take as many pages as they need.
    synthetic_mix: Literal["short", "v1", "long"] = "short"
    seed: NonNegativeInt = 0
    freeze: tuple[Component, ...] = ("encoder",)  # as in both papers. The encoder is vision and projector.
    # glyphs, pointer and links are aids for nano.
    objective: Literal["next_token", "grpo", "glyphs", "pointer", "links"] = "next_token"
    link_weight: PositiveFloat = 1.0  # in the loss, of the rare marks of the dialect doctags-links
    export: bool = False  # also write out/export/, in the released format
    dry_run: bool = False  # only check the run, and print its layout, memory, epochs and hours
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    parallel: ParallelConfig = field(default_factory=ParallelConfig)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    sieve: SieveConfig = field(default_factory=SieveConfig)
    lora: LoraConfig = field(default_factory=LoraConfig)
    mtp: DraftConfig = field(default_factory=DraftConfig)
    grpo: GrpoConfig = field(default_factory=GrpoConfig)
    eval: ValidationConfig = field(default_factory=ValidationConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)

    def __post_init__(self) -> None:
        for key in self.attention.keys() - AttentionConfig.__dataclass_fields__.keys():
            if not any(key in rule.setting_names() for rule in all_rules().values()):
                raise InputError(
                    f"unknown config key 'attention.{key}'; `python -m train --help` lists the keys, and "
                    "'plugins=[FILE.py]' adds those of a rule"
                )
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
            (
                self.mtp.weights != "progressive" and self.objective != "next_token",
                "mtp.weights is for objective=next_token; set it to progressive",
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


register_defaults(TrainConfig, "train_defaults", without=["attention"])
