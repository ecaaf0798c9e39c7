"""The config of a model, which is everything but its weights and tokenizer. `config.json` stores it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ucr.attention.config import AttentionConfig
from ucr.bounds import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, Share
from ucr.errors import InputError

FAMILIES = ("unlimited", "idefics3", "internvl")  # each is a folder beside this file

ImageMode = Literal["auto", "tiny", "small", "base", "large", "gundam"]
Kernels = Literal["auto", "reference", "tiled", "triton"]


@dataclass(frozen=True, kw_only=True)
class MoeConfig:
    experts: PositiveInt
    experts_per_token: PositiveInt
    shared_experts: PositiveInt
    expert_size: PositiveInt
    dense_layers: NonNegativeInt = 1  # the first layers, which have a plain MLP
    balance_weight: NonNegativeFloat = 0.001


@dataclass(frozen=True, kw_only=True)
class MtpConfig:
    mlp_size: PositiveInt
    depth: PositiveInt = 6  # K, the length of the chains that it is trained on
    # δ: a chain goes on while its probability is above this.
    gate: Share = 0.3


@dataclass(frozen=True, kw_only=True)
class ForkConfig:
    fork_token: NonNegativeInt
    child_token: NonNegativeInt


@dataclass(frozen=True, kw_only=True)
class DecoderConfig:
    vocab_size: PositiveInt
    hidden_size: PositiveInt
    layers: PositiveInt
    heads: PositiveInt
    kv_heads: PositiveInt
    head_dim: PositiveInt
    mlp_size: PositiveInt
    moe: MoeConfig | None = None
    attention: AttentionConfig = field(default_factory=AttentionConfig)
    rope_theta: PositiveFloat = 10000.0
    norm_eps: PositiveFloat = 1e-6
    qk_norm: bool = False
    biases: tuple[Literal["qkv", "o", "mlp"], ...] = ()  # the projections that have one; experts never do
    tied_embeddings: bool = False
    mtp: MtpConfig | None = None
    context: PositiveInt  # the most tokens in a sample, prompt and output together
    image_token: NonNegativeInt
    page_token: NonNegativeInt | None = None  # None where the page marker is ordinary text, or absent
    forks: ForkConfig | None = None  # None: the output is one sequence

    def __post_init__(self) -> None:
        attention = self.attention
        if self.page_token is None and attention.needs_page_token:
            raise InputError(
                f"attention {attention} counts <PAGE> tokens, and this model has no such token; "
                "add it with ucr.model.adapting.adapt"
            )
        for name in ("scale", "floor"):
            if isinstance(value := getattr(attention, name), tuple) and len(value) != self.layers:
                raise InputError(f"attention.{name} has {len(value)} values; give 1 or {self.layers}")


@dataclass(frozen=True, kw_only=True)
class ViewConfig:
    """How the Unlimited family turns a page into square views."""

    mode: ImageMode = "auto"  # auto: gundam for a single page, base for several
    global_size: PositiveInt = 1024
    tile_size: PositiveInt = 640
    max_tiles: PositiveInt = 16


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    family: str
    decoder: DecoderConfig
    vision: dict[str, Any]  # arguments of transformers' config of the vision tower
    views: ViewConfig | None = None  # None where the family's processor decides
    dialect: str
    instruction: str  # for one page
    multi_page_instruction: str | None = None  # None: it has no prompt for several pages
    page_separator: str | None = None  # where it is ordinary text, and not spelt as in the dialect
    bos_token: NonNegativeInt
    eos_token: NonNegativeInt
    max_page_tokens: PositiveInt

    def __post_init__(self) -> None:
        if self.family not in FAMILIES:
            raise InputError(f"family={self.family!r} is unknown; this ucr has {', '.join(FAMILIES)}")
