"""Predicts how transformers, vLLM, SGLang and the vendors' code will treat an export.

`benchmarks/exports.py` checks these claims against the loaders' own classes. Throughout, `ours` is the model,
and `seen` is the model that its released fields describe.
"""

from dataclasses import asdict
from typing import Any

from ucr.attention.config import AttentionConfig
from ucr.attention.sieve import SHORTLIST
from ucr.model.config import DecoderConfig, ModelConfig
from ucr.model.config_files import UCR_ONLY, difference


def other_logits(ours: ModelConfig, seen: ModelConfig) -> list[str]:
    """List the decoder's settings that other loaders would get wrong, as no released field holds them."""
    found, decoder = [], ours.decoder
    if _in_effect(decoder) != _in_effect(seen.decoder):
        found.append(f"attention {decoder.attention}")
    if decoder.qk_norm != seen.decoder.qk_norm:
        found.append(f"qk_norm={decoder.qk_norm}")
    if set(decoder.biases) != set(seen.decoder.biases):
        found.append(f"biases in {list(decoder.biases)}")
    return found


def refused_elsewhere(fields: dict[str, Any], causes: list[str]) -> dict[str, Any]:
    """Rename the config's model type and architectures, so that other loaders refuse it."""
    return fields | {
        "model_type": UCR_ONLY + fields["model_type"],
        "architectures": [UCR_ONLY + name for name in fields["architectures"]],
        # A class of transformers that is named outright loads any model_type. But it fails unless this key
        # names a safetensors file, and quotes the value in its error.
        "transformers_weights": f"only ucr can run this model, which has {' and '.join(causes)}",
    }


def outgrows_shortlist(config: ModelConfig) -> bool:
    """Whether top_k exceeds 16, the most blocks that vLLM and Baidu's code read whatever the config says."""
    attention = config.decoder.attention
    return attention.visibility.selects and attention.top_k > SHORTLIST


def refusals(config: ModelConfig) -> list[str]:
    """List the SR-SWA settings for which one server refuses an export that another may take."""
    found, attention, head_dim = [], config.decoder.attention, config.decoder.head_dim
    if not attention.visibility.selects:
        return []
    if outgrows_shortlist(config):
        found.append(
            f"vLLM and Baidu's code would read {SHORTLIST} blocks in place of top_k={attention.top_k}, "
            "so it has an rswa_window that vLLM refuses, and no remote code"
        )
        if attention.top_k.bit_count() > 1:
            found.append(f"SGLang will refuse it: above {SHORTLIST}, top_k must be a power of two")
    if not attention.page_gate:
        found.append("vLLM will refuse it: it needs page_gate=true")
    if attention.router_dim != head_dim:
        found.append(f"vLLM will refuse it: router_dim={attention.router_dim} must be {head_dim}, as a head")
    return found


def departures(ours: ModelConfig, seen: ModelConfig) -> list[str]:
    """List the ways in which other loaders run the model differently, although the logits are equal."""
    found = []
    if ours.decoder.forks and not seen.decoder.forks:
        found.append("do not fork: they will write the layout, and no block's content")
    if ours.decoder.mtp and not seen.decoder.mtp:
        found.append("do not draft: they will skip the tensors of the draft block, or refuse them if strict")
    elif seen.decoder.mtp and not ours.decoder.mtp:
        found.append("may ask for a draft block, which it does not have")
    if views := difference(asdict(ours), asdict(seen)).get("views"):
        found.append(f"will prepare images in another way, unless they are given {_listed(views)}")
    if prompt := difference(_prompting(ours), _prompting(seen)):
        found.append(f"will prompt it or read its output in another way: it has {_listed(prompt)}")
    return [f"loaders other than ucr {departure}" for departure in found]


def _in_effect(config: DecoderConfig) -> AttentionConfig:
    return config.attention.visibility.export_form(config.layers, config.context)


def _prompting(config: ModelConfig) -> dict[str, Any]:
    names = ("dialect", "instruction", "multi_page_instruction", "page_separator")
    return {name: getattr(config, name) for name in names} | {"page_token": config.decoder.page_token}


def _listed(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in values.items())
