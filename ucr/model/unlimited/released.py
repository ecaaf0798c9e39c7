"""The config fields and prompts of the released checkpoints."""

from typing import Any

from ucr.errors import InputError

# What goes with each version's dialect: its instructions for one page and for several, and its tiles.
PROMPTS = {
    "unlimited-1": ("document parsing.", "Multi page parsing."),
    "unlimited-2": ("Multi page parsing.", "Multi page parsing."),
}
MAX_TILES = {"unlimited-1": 32, "unlimited-2": 16}

# Settings that the released files share and that our decoder takes for granted. Another value is refused.
ASSUMED_DECODER = {
    "use_mla": False,
    "attention_bias": False,
    "hidden_act": "silu",
    "scoring_func": "softmax",
    "topk_method": "greedy",
    "norm_topk_prob": False,
    "routed_scaling_factor": 1.0,
    "moe_layer_freq": 1,
}
ASSUMED_SPARSE = {
    "dash_stage0": "head_cls",
    "sparse_num_index_heads": 1,
    "sparse_main_rope_mode": "page2d",
    "sparse_rope_mode": "page2d",
    "sparse_main_rope_tok_freq_mode": "resample",
    "sparse_rope_tok_freq_mode": "resample",
    "sparse_rope_page_pairs": 1,
    "sparse_rope_page_mod": 2,
    "sparse_rope_page_span": 0,
    "training_stage": "dash",
    "use_sparse_attention": True,
}
ASSUMED = ASSUMED_DECODER | ASSUMED_SPARSE


def translate_config(released: dict[str, Any]) -> dict[str, Any]:
    # The released code reads the top level; transformers writes the same fields as `text_config`.
    fields = released.get("text_config", {}) | released.get("language_config", {}) | released
    sparse = fields.get("sparse_attention_config") or {}
    for key, value in (fields | sparse).items():
        if ASSUMED.get(key, value) != value:
            raise InputError(f"{key}={value!r} is not supported; only {ASSUMED[key]!r} is")
    rope = fields | (fields.get("rope_parameters") or {})
    if not sparse and (rope.get("rope_scaling") or rope.get("rope_type", "default") != "default"):
        raise InputError("scaled rotary positions are not supported; remove the scaling, if it is unused")
    if not all(sparse.get("sparse_attention_freq", ())):
        raise InputError("sparse_attention_freq is not supported with a 0; all layers must have one rule")
    # Exports of an earlier release say dash_image_only where they have no gate at all.
    if sparse and "ucr" not in released:
        _check_candidates(sparse)
    # Early revisions of v1 have v2's `model_type`, so the versions are told apart by their attention.
    version = _v2(sparse) if sparse else _v1(window) if (window := _window(fields)) else _deepseek_ocr()

    # The released `vision_config` is only a description: the sizes are transformers' defaults.
    described = released.get("vision_config", {})
    vision = {key: described[key] for key in ("sam_config", "encoder_config") if key in described}
    decoder = {
        "vocab_size": fields["vocab_size"],
        "hidden_size": fields["hidden_size"],
        "layers": fields["num_hidden_layers"],
        "heads": fields["num_attention_heads"],
        "kv_heads": fields["num_key_value_heads"],
        "head_dim": fields["hidden_size"] // fields["num_attention_heads"],
        "mlp_size": fields["intermediate_size"],
        "moe": {
            "experts": fields["n_routed_experts"],
            "experts_per_token": fields["num_experts_per_tok"],
            "shared_experts": fields["n_shared_experts"],
            "expert_size": fields["moe_intermediate_size"],
            "dense_layers": fields.get("first_k_dense_replace", 1),
            "balance_weight": fields.get("aux_loss_alpha", 0.001),
        },
        "rope_theta": rope.get("rope_theta", 10000.0),
        "norm_eps": fields.get("rms_norm_eps", 1e-6),
        "context": fields["max_position_embeddings"],
        "image_token": fields.get("image_token_id", 128815),
    }
    return version | {
        "family": "unlimited",
        "decoder": decoder | version["decoder"],
        "vision": vision,
        "bos_token": fields["bos_token_id"],
        "eos_token": fields["eos_token_id"],
        "max_page_tokens": 20000,
    }


def _window(fields: dict[str, Any]) -> int | None:
    window, of_vllm = (
        fields.get("sliding_window_size") or fields.get("sliding_window"),
        fields.get("rswa_window"),
    )
    if window and of_vllm and window != of_vllm:
        raise InputError(
            f"vLLM would read rswa_window={of_vllm}, and other loaders a window of {window}; "
            "give rswa_window, sliding_window and sliding_window_size one value"
        )
    return window or of_vllm


def _check_candidates(sparse: dict[str, Any]) -> None:
    if sparse.get("dash_image_only", True) != sparse["image_bucket_constraint"]:
        raise InputError("dash_image_only is supported only with the value of image_bucket_constraint")


def _deepseek_ocr() -> dict[str, Any]:
    return {
        "decoder": {"attention": {"rule": "full"}},
        "views": {"max_tiles": 9},
        "dialect": "unlimited-1",
        "instruction": "\n<|grounding|>Convert the document to markdown.",
    }


def _v1(window: int) -> dict[str, Any]:
    return {"decoder": {"attention": {"rule": "rswa", "window": window}}, **_prompt("unlimited-1")}


def _v2(sparse: dict[str, Any]) -> dict[str, Any]:
    attention = {
        "rule": "srswa",
        "positions": "page2d",
        "window": sparse["sparse_local_block"] * sparse["sparse_block_size"],
        "block_size": sparse["sparse_block_size"],
        "top_k": sparse["dash_topk_blocks"],
        "page_gate": sparse["image_bucket_constraint"],
        "router_dim": sparse["sparse_index_dim"],
        "scale": sparse.get("dash_scale_per_layer") or sparse["dash_scaling_factor"],
        "floor": sparse.get("dash_floor_per_layer") or sparse["dash_prior_floor"],
        "sigma": sparse["dash_sigma"],
    }
    return {
        "decoder": {
            "attention": attention,
            "rope_theta": sparse["sparse_rope_tok_theta"],  # the top-level base serves prompts without pages
            "image_token": sparse["image_token_id"],
            "page_token": sparse["page_token_id"],
        },
        **_prompt("unlimited-2"),
    }


def _prompt(dialect: str) -> dict[str, Any]:
    single, several = PROMPTS[dialect]
    views = {"max_tiles": MAX_TILES[dialect]}
    return {"views": views, "dialect": dialect, "instruction": single, "multi_page_instruction": several}
