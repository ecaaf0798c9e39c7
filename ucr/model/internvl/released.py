"""The config fields, prompt and tensor names of the released checkpoint."""

from typing import Any

from ucr.errors import InputError
from ucr.model.config import ModelConfig

MODEL_TYPE = "internvl_chat"
IMAGE_TOKEN = 151671  # the released config has no key for it
PAD_TOKEN = 151643

SYSTEM = (
    "你是书生·万象，英文名是InternVL，"
    "是由上海人工智能实验室、清华大学及多家合作单位联合开发的多模态大语言模型。"
)
SERIAL, FORKED = "document parsing.", "document parsing with fork."

DECODER_NAMES = (
    (r"^mtp\.mlp", "mtp.layers.0.mlp"),
    (r"^(?!lm_head|mtp)", "model."),
    (r"^", "language_model."),
)
ENCODER_NAMES = (
    (r"^projector", "mlp1"),
    (r"cls_token", "class_embedding"),
    (r"position_embeddings", "position_embedding"),
    (r"patch_embeddings\.projection", "patch_embedding"),
    (r"\.layer\.", ".layers."),
    (r"attention\.[qkv]_proj", "attn.qkv"),
    (r"attention\.projection_layer", "attn.proj"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"lambda_", "ls"),
)

# These tables map our key, or transformers', to the released one.
DECODER_KEYS = {
    "vocab_size": "vocab_size",
    "hidden_size": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "head_dim": "head_dim",
    "mlp_size": "intermediate_size",
    "context": "max_position_embeddings",
}
TILING_KEYS = {
    "side": "force_image_size",
    "min_tiles": "min_dynamic_patch",
    "max_tiles": "max_dynamic_patch",
    "thumbnail": "use_thumbnail",
}
TOWER_KEYS = (
    *("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("image_size", "patch_size", "hidden_act", "layer_norm_eps"),
)

# Settings that our modules take for granted. Another value is refused.
ASSUMED = {
    "downsample_ratio": 0.5,
    "ps_version": "v2",
    "select_layer": -1,
    "dynamic_image_size": True,
    "pad2square": False,
}
ASSUMED_DECODER = {
    "model_type": "qwen3",
    "hidden_act": "silu",
    "attention_bias": False,
    "use_sliding_window": False,
    "rope_scaling": None,
}
ASSUMED_TOWER = {"norm_type": "layer_norm", "qkv_bias": True, "qk_normalization": False, "num_channels": 3}


def translate_config(released: dict[str, Any]) -> dict[str, Any]:
    text, tower = released["llm_config"], released["vision_config"]
    rope = text | (text.get("rope_parameters") or {})
    for prefix, fields, assumed in (
        ("", released, ASSUMED | {"force_image_size": tower["image_size"]}),
        ("llm_config.", rope, ASSUMED_DECODER | {"rope_type": "default"}),
        ("vision_config.", tower, ASSUMED_TOWER),
    ):
        for key, value in assumed.items():
            if fields.get(key, value) != value:
                raise InputError(f"{prefix}{key}={fields[key]!r} is not supported; only {value!r} is")
    # The output head is stored, so it is read whatever the config says about tying.
    decoder = {ours: text[theirs] for ours, theirs in DECODER_KEYS.items()} | {
        "attention": {"rule": "full"},
        "qk_norm": True,
        "rope_theta": rope.get("rope_theta", 1e6),
        "norm_eps": text.get("rms_norm_eps", 1e-6),
        "image_token": released.get("image_token_id", IMAGE_TOKEN),
    }
    # These ids distinguish HPD-Parsing from the InternVL that it was trained from. No key records the draft
    # block.
    if forked := "fork_token_id" in released:
        decoder["forks"] = {key: released[f"{key}_id"] for key in ("fork_token", "child_token")}
        decoder["mtp"] = {"mlp_size": text["intermediate_size"]}
    return {
        "family": "internvl",
        "decoder": decoder,
        "vision": {
            "tower": {key: tower[key] for key in TOWER_KEYS},
            "tiling": {ours: released[theirs] for ours, theirs in TILING_KEYS.items()},
        },
        "dialect": "hpd",
        "instruction": FORKED if forked else SERIAL,
        "bos_token": text.get("bos_token_id", PAD_TOKEN),  # no prompt has it
        "eos_token": text["eos_token_id"],
        "max_page_tokens": 16000,
    }


def config_fields(config: ModelConfig, fork_token: int | None, child_token: int | None) -> dict[str, Any]:
    """Invert `translate_config`. The two token ids are the tokenizer's, whether or not forks are on."""
    decoder, tiling = config.decoder, config.vision["tiling"]
    text = {theirs: getattr(decoder, ours) for ours, theirs in DECODER_KEYS.items()} | {
        "architectures": ["Qwen3ForCausalLM"],
        "rope_theta": decoder.rope_theta,
        "rms_norm_eps": decoder.norm_eps,
        "tie_word_embeddings": decoder.tied_embeddings,
        "bos_token_id": config.bos_token,
    }
    # Qwen3 pads with the token that its config names as BOS.
    ends = {"eos_token_id": config.eos_token, "pad_token_id": config.bos_token}
    forks = {"fork_token_id": fork_token, "child_token_id": child_token}
    return {
        "model_type": MODEL_TYPE,
        "architectures": ["InternVLChatModel"],
        "llm_config": text | ends | ASSUMED_DECODER,
        "vision_config": config.vision["tower"] | ASSUMED_TOWER,
        "image_token_id": decoder.image_token,
        **{theirs: tiling[ours] for ours, theirs in TILING_KEYS.items()},
        **({} if None in forks.values() else forks),
        **ends,
        **ASSUMED,
    }
