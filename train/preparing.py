"""Prepare a checkpoint for training: adapt it to the run's attention rule, freeze weights and add LoRA."""

import logging
import re
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from train.config import Component, DraftConfig, TrainConfig, TrainerConfig
from train.lora import add_lora
from ucr.attention.config import NO_BIAS, AttentionConfig
from ucr.attention.positions import Absolute, Page2d, PerPage
from ucr.attention.rules import Rule, find_rule
from ucr.errors import InputError
from ucr.model.adapting import adapt, switch_mtp
from ucr.model.base import Model
from ucr.model.config import DecoderConfig, MtpConfig
from ucr.model.loading import load_model, new_model
from ucr.model.sources import is_preset

log = logging.getLogger(__name__)

_TOWER = r"(tower|vision_model)\."
COMPONENTS: dict[Component, str] = {
    "encoder": r"^encoder\.",
    "vision": rf"^encoder\.{_TOWER}",
    "projector": rf"^encoder\.(?!{_TOWER})",
    "decoder": r"^decoder\.(?!mtp\.)",
    "embeddings": r"^decoder\.(embed_tokens\.|new_rows\.embeddings)",
    "attention": r"^decoder\..*\.(input_layernorm|self_attn\.([qkvo]_proj|[qk]_norm))\.",
    "routers": r"^decoder\..*\.self_attn\.router\.",
    "mlp": r"^decoder\.layers.*\.(post_attention_layernorm|mlp(\.shared_experts)?\.(gate|up|down)_proj)\.",
    "gates": r"^decoder\..*\.mlp\.gate\.",
    "experts": r"^decoder\..*\.mlp\.experts\.",
    "head": r"^decoder\.(norm\.|lm_head\.|new_rows\.head)",
    "mtp": r"^decoder\.mtp\.",
}


@dataclass(frozen=True)
class Additions:
    """The modules and tokens that a run adds to its model, and which are therefore untrained."""

    modules: frozenset[Component]
    tokens: tuple[str, ...]


def components_of(weight: str) -> set[Component]:
    return {part for part, pattern in COMPONENTS.items() if re.search(pattern, weight)}


def distils(config: TrainConfig, additions: Additions) -> bool:
    """Return whether the run distils new routers. A preset's random attention has nothing to teach them."""
    return "routers" in additions.modules and config.sieve.distil_steps > 0 and not is_preset(config.model)


def growing_sigma(model: Model, config: TrainConfig, additions: Additions) -> float | None:
    """Return the sigma towards which the sieve's bias grows, or None if the bias does not grow.

    It grows only in a trained model that has had no bias so far.
    """
    attention, routers = model.config.decoder.attention, model.decoder.routers
    if not (routers and config.sieve.bias_steps) or is_preset(config.model):
        return None
    if "routers" in additions.modules:
        return attention.sigma
    # An earlier run only distilled the routers, and without a bias they would get no gradient.
    is_waiting = attention.sigma >= NO_BIAS and config.attention.get("sigma") is None
    return AttentionConfig.sigma if is_waiting and routers[0].head_cls.requires_grad else None


def base_model(config: TrainConfig, device: torch.device, dtype: torch.dtype) -> Model:
    torch.manual_seed(config.seed)
    if is_preset(config.model):
        return new_model(config.model).to(device)
    return load_model(config.model, device=device, dtype=dtype)


def chosen_attention(model: Model, config: TrainConfig) -> AttentionConfig:
    own = model.config.decoder.attention
    fields = asdict(own) | {key: value for key, value in config.attention.items() if value is not None}
    if fields["rule"] != own.rule:
        fields["settings"] = {}
    if fields["positions"] == "auto":
        # A new dialect may bring a prompt for several pages, which the model then has to learn anyway.
        prompting = model.config_for(dialect) if (dialect := _dialect(config)) else model.config
        is_single_page = prompting.multi_page_instruction is None and not own.needs_page_token
        fields["positions"] = _suitable_positions(find_rule(fields["rule"]), own, is_single_page)
    return AttentionConfig.of(fields)


def _suitable_positions(rule: type[Rule], own: AttentionConfig, is_single_page: bool) -> str:
    """Choose the position scheme of the rule's paper, unless a single-page model must keep its geometry."""
    if own.scheme.separates_pages and rule.reads_prompt:
        return own.positions
    if not rule.selects:
        return Absolute.name
    return PerPage.name if is_single_page else Page2d.name


def adapt_model(model: Model, config: TrainConfig) -> Additions:
    """Switch the model to the run's rule, dialect, forks and draft block, and return what that added."""
    old, attention = model.config.decoder.attention, chosen_attention(model, config)
    gains_routers = attention.visibility.selects and not old.visibility.selects
    new: set[Component] = {"routers"} if gains_routers else set()
    if tokens := adapt(model, attention, dialect=_dialect(config), context=config.context):
        log.info("new tokens: %s", " ".join(tokens))
    if config.forks is not None:
        model.switch_forks(config.forks)
    if config.is_rl and not model.config.decoder.forks:
        raise InputError(
            "objective=grpo credits rewards to branches; give it a model that forks (+exp=hpd_fork)"
        )
    if config.mtp.depth and model.decoder.mtp is None:
        new.add("mtp")
    switch_mtp(model, _chosen_mtp(model.config.decoder, config.mtp))

    decoder, parallel = model.config.decoder, config.parallel
    if parallel.ep > 1 and (decoder.moe is None or decoder.moe.experts % parallel.ep):
        experts = decoder.moe.experts if decoder.moe else "no"
        raise InputError(f"parallel.ep={parallel.ep} cannot share out {experts} experts; choose a divisor")
    if parallel.sp > decoder.kv_heads:
        raise InputError(f"parallel.sp={parallel.sp} is more than the {decoder.kv_heads} KV heads; lower it")
    if config.lora.experts and decoder.moe is None:
        raise InputError("lora.experts: this model has no experts; set it to false")
    return Additions(frozenset(new), tuple(tokens))


def _dialect(config: TrainConfig) -> str | None:
    return config.dialect or (None if config.forks is None else "hpd")


def _chosen_mtp(decoder: DecoderConfig, wanted: DraftConfig) -> MtpConfig | None:
    if wanted.depth == 0 or not (wanted.depth or decoder.mtp):
        return None
    changes = {key: x for key in ("depth", "mlp_size", "gate") if (x := getattr(wanted, key)) is not None}
    return replace(decoder.mtp or MtpConfig(mlp_size=decoder.mlp_size), **changes)


def choose_kernels(model: Model, trainer: TrainerConfig) -> None:
    model.decoder.backend, model.decoder.checkpointing = trainer.kernels, trainer.activation_checkpointing
    try:
        model.decoder.describe()
    except ValueError as error:
        raise InputError(f"trainer.kernels={trainer.kernels}: {error}") from None


def choose_weights(model: Model, config: TrainConfig, additions: Additions) -> None:
    """Choose which weights train. Under LoRA these are the adapters and any new, untrained weights."""
    model.train()
    vocabulary: set[Component] = {"embeddings", "head"} if additions.tokens else set()
    in_full = additions.modules | (vocabulary if config.lora.new_tokens == "all" else set())
    if config.lora.rank:
        add_lora(model, config.lora, additions.tokens)
    frozen = {*config.freeze, *["mtp"] * config.is_rl}  # no reward reaches the draft block
    for name, weight in model.named_parameters():
        parts, is_own = components_of(name), "lora_" in name or ".new_rows." in name
        is_adapted = config.lora.rank and "decoder" in parts and not is_own and not parts & in_full
        weight.requires_grad_(not (is_adapted or parts & frozen))
    learning = {".experts." in name for name, weight in model.named_parameters() if weight.requires_grad}
    if not learning:
        raise InputError(f"freeze={list(config.freeze)} leaves nothing to train; freeze less")
    if config.parallel.ep > 1 and len(learning) < 2:  # ZeRO fails on an empty parameter group
        raise InputError("parallel.ep needs both the experts and something else to learn; freeze less")
    if not any(weight.requires_grad for weight in model.encoder.parameters()):
        model.encoder.eval()
    untrained = (additions.modules | vocabulary) - ({"routers"} if distils(config, additions) else set())
    if stuck := sorted(untrained & frozen):
        log.warning("%s have new weights, and are frozen; they will stay untrained", " and ".join(stuck))


def take_separator(model: Model, manifests: list[dict[str, Any]]) -> None:
    separators = {manifest["recipe"].get("separator") for manifest in manifests} - {None}
    if len(separators) > 1 and model.config.decoder.page_token is None:
        raise InputError("the data sets differ in their separator; join them again with one separator=")
    if separators:
        model.switch_separator(min(separators))
