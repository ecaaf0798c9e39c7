"""From a checkpoint to the model that a run trains: adapted to its rule, partly frozen, perhaps with LoRA."""

import logging
import re
from dataclasses import asdict, replace
from typing import Any

import torch

from train.config import Component, DraftConfig, LoraConfig, TrainConfig, TrainerConfig
from ucr.attention.config import AttentionConfig
from ucr.errors import InputError
from ucr.model.adapting import adapt, switch_mtp
from ucr.model.base import Model
from ucr.model.config import DecoderConfig, MtpConfig
from ucr.model.loading import load_model, new_model
from ucr.model.sources import is_preset
from ucr.settings import build

log = logging.getLogger(__name__)

_TOWER = r"(tower|vision_model)\."
COMPONENTS: dict[Component, str] = {
    "encoder": r"^encoder\.",
    "vision": rf"^encoder\.{_TOWER}",
    "projector": rf"^encoder\.(?!{_TOWER})",
    "decoder": r"^decoder\.(?!mtp\.)",
    "embeddings": r"^decoder\.embed_tokens\.",
    "attention": r"^decoder\..*\.(input_layernorm|self_attn\.([qkvo]_proj|[qk]_norm))\.",
    "routers": r"^decoder\..*\.self_attn\.router\.",
    "mlp": r"^decoder\.layers.*\.(post_attention_layernorm|mlp(\.shared_experts)?\.(gate|up|down)_proj)\.",
    "gates": r"^decoder\..*\.mlp\.gate\.",
    "experts": r"^decoder\..*\.mlp\.experts\.",
    "head": r"^decoder\.(norm|lm_head)\.",
    "mtp": r"^decoder\.mtp\.",
}


def base_model(config: TrainConfig, device: torch.device, dtype: torch.dtype) -> Model:
    torch.manual_seed(config.seed)
    if is_preset(config.model):
        return new_model(config.model).to(device)
    return load_model(config.model, device=device, dtype=dtype)


def chosen_attention(model: Model, config: TrainConfig) -> AttentionConfig:
    changes = {key: value for key, value in config.attention.items() if value is not None}
    return build(AttentionConfig, asdict(model.config.decoder.attention) | changes, "attention")


def adapt_model(model: Model, config: TrainConfig) -> set[Component]:
    """Put the model under the run's rule, and return the components that have new weights."""
    old, attention = model.config.decoder.attention, chosen_attention(model, config)
    new: set[Component] = {"routers"} if attention.rule == "srswa" != old.rule else set()
    dialect = config.dialect or (None if config.forks is None else "hpd")
    if tokens := adapt(model, attention, dialect=dialect, context=config.context):
        log.info("new tokens: %s", " ".join(tokens))
        new |= {"embeddings", "head"}
    if config.forks is not None:
        model.switch_forks(config.forks)
    if config.is_rl and not model.config.decoder.forks:
        raise InputError(
            "objective=grpo credits rewards to branches; give it a model that forks (+exp=hpd_fork)"
        )
    if config.objective == "pointer" and model.config.dialect == "hpd":
        raise InputError("objective=pointer needs the dialect unlimited-2; use objective=next_token")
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
    return new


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


def choose_weights(model: Model, config: TrainConfig, new: set[Component]) -> None:
    """Decide what learns. Under LoRA that is the adapters, and whatever had no trained weights to adapt."""
    model.train()
    if config.lora.rank:
        _add_lora(model, config.lora)
    frozen = {*config.freeze, *["mtp"] * config.is_rl}  # no reward reaches the draft block
    for name, weight in model.named_parameters():
        parts = {part for part, pattern in COMPONENTS.items() if re.search(pattern, name)}
        is_adapted = config.lora.rank and "decoder" in parts and "lora_" not in name and not parts & new
        weight.requires_grad_(not (is_adapted or parts & frozen))
    learning = {".experts." in name for name, weight in model.named_parameters() if weight.requires_grad}
    if not learning:
        raise InputError(f"freeze={list(config.freeze)} leaves nothing to train; freeze less")
    if config.parallel.ep > 1 and len(learning) < 2:  # ZeRO fails on an empty parameter group
        raise InputError("parallel.ep needs both the experts and something else to learn; freeze less")
    if not any(weight.requires_grad for weight in model.encoder.parameters()):
        model.encoder.eval()
    if stuck := sorted(new & frozen):
        log.warning("%s have new weights, and are frozen; they will stay untrained", " and ".join(stuck))


def merge_lora(module: Any) -> None:
    """Add each adapter to its weight, which leaves a plain model."""
    for name, child in module.named_children():
        while hasattr(child, "base_layer"):  # the experts' two matrices give two wrappers, one in the other
            child.merge()
            child = child.base_layer
        setattr(module, name, child)
        merge_lora(child)


def _add_lora(model: Model, config: LoraConfig) -> None:
    try:
        import peft
    except ImportError:
        raise InputError("lora.rank needs peft; install ucr's extra `train`") from None
    lora = peft.LoraConfig(
        r=config.rank,
        lora_alpha=config.alpha,
        target_modules=r".*\.(self_attn\.[qkvo]|mlp(\.shared_experts)?\.(gate|up|down))_proj",
        target_parameters=["experts.gate_up_proj", "experts.down_proj"] if config.experts else None,
    )
    peft.inject_adapter_in_model(lora, model.decoder.layers)
