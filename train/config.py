"""The config keys of `python -m train`. The comment above each is its entry in docs/reference/config.md."""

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
# A resumed run may change the keys in these two lists. The first list decides how a step is spread over the
# hardware, which does not change its result.
LAYOUT_KEYS = ("ranks", "parallel.", "trainer.engine", "trainer.zero_stage", "trainer.fp32_gradients")
FREE_KEYS = (
    *("out", "name", "plugins", "export", "lora.dtype", "wandb.", "eval.", "cluster."),
    "sieve.recall_every",
    *("trainer.max_steps", "trainer.save_every", "trainer.keep_checkpoints"),
    *("trainer.kernels", "trainer.activation_checkpointing", "trainer.feature_cache", "trainer.workers"),
)


@dataclass(frozen=True, kw_only=True)
class TrainerConfig:
    # The number of optimiser steps. With 0, the run only distils any new routers, and saves the model under
    # its new attention rule.
    max_steps: NonNegativeInt = 1000
    # The number of steps between two checkpoints.
    save_every: PositiveInt = 200
    # The number of recent checkpoints to keep on disk.
    keep_checkpoints: PositiveInt = 1
    # The maximum length of a packed sequence, which the keys call a row. A sample that is longer than this is
    # skipped with a warning.
    row_tokens: PositiveInt = 32768
    # The global batch size, in packed sequences. It counts all ranks together, and gradients are accumulated
    # if there are more sequences than ranks.
    rows_per_step: PositiveInt = 1
    # The number of waiting samples from which the packer chooses when it fills a sequence.
    lookahead: PositiveInt = 256
    # The number of data-loading processes for each rank. With null, a CPU run has none, and a GPU run uses
    # its spare cores, up to 6.
    workers: NonNegativeInt | None = None
    # The training backend. `auto` uses DeepSpeed if it is installed and the optimiser is AdamW, and plain
    # PyTorch otherwise.
    engine: Literal["auto", "deepspeed", "torch"] = "auto"
    # The stage of DeepSpeed's ZeRO. Stage 1 shards the optimiser's state across the ranks, and stage 2 also
    # shards the gradients.
    zero_stage: Literal[0, 1, 2] = 1
    # The precision of the weights. With `bf16`, the optimiser keeps a master copy in fp32.
    precision: Literal["fp32", "bf16"] = "fp32"
    # Whether DeepSpeed accumulates gradients in fp32 when the precision is bf16. Plain PyTorch always does.
    fp32_gradients: bool = False
    # Whether to save memory by recomputing each layer's activations in the backward pass.
    activation_checkpointing: bool = False
    # A folder in which to cache a frozen encoder's features, so that each page is encoded only once.
    feature_cache: Path | None = None
    # The attention backend. `auto` uses `triton` on CUDA and `tiled` elsewhere. `reference` is the slow,
    # dense implementation against which the others are tested.
    kernels: Literal["auto", "reference", "tiled", "triton"] = "auto"


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    # The optimiser. Muon runs under plain PyTorch, without DeepSpeed.
    name: Literal["adamw", "muon"] = "adamw"
    # The peak learning rate. Its upper bound keeps an update within the range of float32.
    lr: Annotated[float, Field(gt=0, le=1e30)] = 1e-4
    # The decay rates of Adam's first and second moments. Muon uses the first as its momentum.
    betas: tuple[PartialShare, PartialShare] = (0.9, 0.95)
    # The coefficient of decoupled weight decay.
    weight_decay: NonNegativeFloat = 0.01
    # The maximum norm of the gradient. `inf` turns clipping off.
    clip: Annotated[float, Field(gt=0)] = 1.0
    # The number of steps over which the learning rate rises linearly.
    warmup_steps: NonNegativeInt = 20
    # The fraction of the run that passes before the cosine decay of the learning rate starts.
    hold: PartialShare = 0.0


@dataclass(frozen=True, kw_only=True)
class ParallelConfig:
    # The degree of expert parallelism, which is the number of ranks across which the experts are sharded.
    ep: PositiveInt = 1
    # The degree of sequence parallelism, which is the number of ranks across which each packed sequence is
    # sharded.
    sp: PositiveInt = 1


@dataclass(frozen=True, kw_only=True)
class ClusterConfig:
    # The number of GPUs that the recipe is meant for, which a dry run assumes. If it is above 0, the run
    # refuses to start without a GPU.
    gpus: NonNegativeInt = 0
    # The memory of one GPU in GB, with which a dry run compares its estimate.
    memory_gb: PositiveFloat = 80


@dataclass(frozen=True, kw_only=True)
class SieveConfig:
    # The number of selected blocks at the first step. It then falls geometrically to `attention.top_k`. With
    # null, it is `attention.top_k` from the start.
    anneal_from: PositiveInt | None = None
    # The number of steps over which the number of selected blocks falls.
    anneal_steps: PositiveInt = 1000
    # Whether to adjust each layer's `attention.scale` during training, so that K blocks have a prior above
    # zero.
    controller: bool = False
    # The number of steps for which each new router is distilled from the model's own attention before
    # training starts. Set this and `sieve.bias_steps` to 0 for the published schedule.
    distil_steps: NonNegativeInt = 300
    # The number of samples on which new routers are distilled.
    distil_samples: PositiveInt = 16
    # The number of steps over which the attention bias of new routers grows from zero to its full size.
    bias_steps: NonNegativeInt = 1000
    # The number of steps between two measurements of `sieve_recall`, which is the share of attention that
    # falls on the selected blocks. 0 turns the metric off.
    recall_every: NonNegativeInt = 10


@dataclass(frozen=True, kw_only=True)
class LoraConfig:
    # The rank of the LoRA adapters. With 0, LoRA is off and the weights themselves are trained.
    rank: NonNegativeInt = 0
    # The scale of the adapters, whose update is multiplied by alpha divided by the rank.
    alpha: PositiveFloat = 32
    # Whether to adapt the dense MLPs and the shared experts, in addition to the attention projections.
    mlp: bool = True
    # Whether to adapt the routed experts too.
    experts: bool = False
    # What is trained if the run adds tokens to the vocabulary. `rows` trains only those tokens' rows of the
    # embeddings and the output head, and `all` trains both matrices in full.
    new_tokens: Literal["rows", "all"] = "rows"
    # The learning rate of the added tokens' rows, as a multiple of `optimizer.lr`.
    rows_lr_scale: PositiveFloat = 1.0
    # The dtype in which the adapter is saved to `OUT/adapter/`.
    dtype: Literal["float32", "float16"] = "float32"


@dataclass(frozen=True, kw_only=True)
class DraftConfig:
    # The number of tokens that the draft block learns to predict ahead. 0 removes the block, and null keeps
    # the model's own depth.
    depth: NonNegativeInt | None = None
    # The hidden size of a new draft block's MLP. With null, it is the same as the decoder's.
    mlp_size: PositiveInt | None = None
    # The probability threshold for drafting. A draft is extended while its joint probability stays above this
    # value. With null, it is derived from the final training loss.
    gate: Share | None = None
    # The draft block's learning rate, as a multiple of `optimizer.lr`. The P-MTP paper uses 5.
    lr_scale: PositiveFloat = 1.0
    # How the losses of the depths are weighted. `progressive` is the method of the P-MTP paper, and `uniform`
    # is its baseline, in which every weight is 1.
    weights: Literal["progressive", "uniform"] = "progressive"


@dataclass(frozen=True, kw_only=True)
class RewardWeights:
    # The weight of the reward for the blocks' boxes, labels and order.
    layout: NonNegativeFloat = 1.0
    # The weight of the reward for finding the right number of blocks.
    count: NonNegativeFloat = 1.0
    # The weight of the reward for a text block, which is based on its edit distance.
    text: NonNegativeFloat = 1.0
    # The weight of the reward for a table, which is its tree-edit-distance similarity (TEDS).
    table: NonNegativeFloat = 1.0
    # The weight of the reward for a formula.
    formula: NonNegativeFloat = 1.0


@dataclass(frozen=True, kw_only=True)
class GrpoConfig:
    # The number of rollouts that are sampled for each training sample.
    group: Annotated[int, Field(ge=2)] = 8
    # The sampling temperature of the rollouts.
    temperature: PositiveFloat = 1.0
    # Whether to reward formulas by character detection matching (CDM), which needs TeX. If this is false or
    # TeX is missing, they are rewarded by edit distance.
    cdm: bool = True
    # Each reward is standardised within its group of rollouts, and then multiplied by its weight here.
    weights: RewardWeights = field(default_factory=RewardWeights)


@dataclass(frozen=True, kw_only=True)
class ValidationConfig:
    # The number of steps between two evaluations. The model is also evaluated before the first step and after
    # the last. 0 turns evaluation off.
    every: NonNegativeInt = 0
    # The data set to evaluate on. With null, it is the `eval` split of the training data.
    data: Path | None = None
    # The number of samples that each evaluation decodes.
    samples: PositiveInt = 16
    # The maximum number of pages that are decoded from each sample.
    max_pages: PositiveInt = 4


@dataclass(frozen=True)
class Source:
    path: Path
    weight: PositiveFloat = 1.0


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    # The name of the run, from which its default output folder is named.
    name: str = "train"
    # The output folder. If it holds an unfinished run, the same command resumes that run.
    out: Path
    # The model to start from. It is a folder, a hub id, `granite-srswa`, or the name of a preset such as
    # `nano`, which has random weights.
    model: str = "nano"
    # Python files that define attention rules, as in `'plugins=[examples/sink_rule.py]'`.
    plugins: tuple[Path, ...] = ()
    # These keys set the attention rule, which `attention=full`, `swa`, `rswa` or `srswa` switches together
    # with its positions. A key that you leave unset (null) keeps the model's own value, so the defaults below
    # apply only where the model has none.
    attention: dict[str, Any]
    # The output format that the model learns, which also sets its prompt and special tokens. With null, the
    # model keeps its own.
    dialect: Literal["unlimited-1", "unlimited-2", "hpd", "doctags-links"] | None = None
    # Whether the dialect `hpd` is trained with a parallel branch for each block (true) or as one sequence
    # (false). With null, the model keeps its own setting.
    forks: bool | None = None
    # A longer context length for the model, in tokens. With null, the model keeps its own.
    context: PositiveInt | None = None
    # The training data, as a data set's folder or as a hub id with an optional `@revision`. A list mixes
    # several sets by their share of the samples, as in `'data=[{path:A,weight:3},{path:B,weight:1}]'`.
    data: Path | tuple[Path | Source, ...] | None = None
    # The split to train on. The special value `pages` makes each training page a sample of its own.
    split: str = "train"
    # If this is not empty, a sample is used only if one of its pages has one of these tags, such as
    # `difficulty:hard`.
    tags: tuple[str, ...] = ()
    # Whether `split=pages` also trains on pages that are tagged `disagrees`, because their label contradicts
    # their image.
    keep_disagreeing: bool = False
    # The number of toy pages to generate as training data if `data` is not set.
    synthetic_pages: NonNegativeInt = 0
    # How the generated pages are joined into samples. `short` gives samples of 1 to 3 pages, `v1` gives
    # Unlimited-OCR's mix of 1 to 50, and `long` fills a packed sequence with one sample. The last two
    # generate as many pages as they need.
    synthetic_mix: Literal["short", "v1", "long"] = "short"
    # The random seed of the run.
    seed: NonNegativeInt = 0
    # The components that are not trained. `encoder` stands for `vision` and `projector`, and `decoder` for
    # all other components except `mtp`. Both Unlimited-OCR papers freeze the encoder.
    freeze: tuple[Component, ...] = ("encoder",)
    # The training objective. `next_token` is the usual cross-entropy, and `grpo` is reinforcement learning.
    # The other three have auxiliary losses that help the toy model nano to learn.
    objective: Literal["next_token", "grpo", "glyphs", "pointer", "links"] = "next_token"
    # The loss weight of the rare tokens with which the dialect `doctags-links` marks a block that continues
    # across a break.
    link_weight: PositiveFloat = 1.0
    # Whether to also write the model to `OUT/export/`, in the format in which its family was released.
    export: bool = False
    # Whether to only check the config and print the parallel layout, with estimates of memory, epochs and
    # hours.
    dry_run: bool = False
    # These keys set the length of the run, the batch size and how a step is computed.
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    # These keys shard the model and the sequences across ranks. The two kinds of group overlap, so
    # `parallel.ep=2 parallel.sp=2` needs only two ranks.
    parallel: ParallelConfig = field(default_factory=ParallelConfig)
    # These keys describe the hardware that a recipe is meant for.
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    # These keys set the optimiser and its schedule. The default learning rate and its cosine decay are
    # published for Unlimited-OCR, and the other defaults are ours.
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    # These keys apply only to SR-SWA. They control the training of its token sieve, in which a router in each
    # layer selects the K blocks of the KV cache that a query attends to.
    sieve: SieveConfig = field(default_factory=SieveConfig)
    # These keys set up fine-tuning with low-rank adapters (LoRA).
    lora: LoraConfig = field(default_factory=LoraConfig)
    # These keys set up the draft block of progressive multi-token prediction (P-MTP), which is used for
    # speculative decoding. The block is trained with the decoder, or alone under
    # `'freeze=[encoder,decoder]'`.
    mtp: DraftConfig = field(default_factory=DraftConfig)
    # These keys apply only to `objective=grpo`, which is group relative policy optimisation. A packed
    # sequence then holds all rollouts of one sample, and `trainer.row_tokens` limits the length of that
    # sample.
    grpo: GrpoConfig = field(default_factory=GrpoConfig)
    # These keys set up evaluation during training, which decodes held-out samples and scores the output.
    eval: ValidationConfig = field(default_factory=ValidationConfig)
    # These keys set up logging to Weights & Biases (W&B).
    wandb: WandbConfig = field(default_factory=WandbConfig)

    def __post_init__(self) -> None:
        for key in self.attention.keys() - AttentionConfig.__dataclass_fields__.keys():
            if not any(key in rule.setting_names() for rule in all_rules().values()):
                raise InputError(
                    f"unknown config key 'attention.{key}'; `python -m train --help` lists the keys, and "
                    "'plugins=[FILE.py]' adds those of a rule"
                )
        # For a GPU recipe, `preflight` reports the missing data together with all else that is missing.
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
        """The longest packed sequence. In GRPO it holds a group of rollouts, each of up to `row_tokens`."""
        return self.trainer.row_tokens * (self.grpo.group if self.is_rl else 1)

    @property
    def sources(self) -> list[Source]:
        entries = [self.data] if isinstance(self.data, Path) else self.data or []
        return [entry if isinstance(entry, Source) else Source(entry) for entry in entries]


def former_positions(rule: str | None) -> str:
    """Return the positions that `attention=RULE` chose before run format 3, where it now sets `auto`."""
    return "page2d" if rule == "srswa" else "absolute"


def flatten(config: Any, prefix: str = "") -> dict[str, Any]:
    """Map each dotted key of a config to its value, as a JSON type."""
    flat: dict[str, Any] = {}
    for key, value in to_jsonable_python(config).items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


register_defaults(TrainConfig, "train_defaults", without=["attention"])
