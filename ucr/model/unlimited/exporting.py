"""The Unlimited family in a released form: Unlimited-OCR's, Unlimited-OCR-2's or DeepSeek-OCR's."""

import math
import re
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from accelerate import init_empty_weights
from torch import Tensor

from ucr.attention.config import of_layer
from ucr.attention.sieve import SHORTLIST
from ucr.model.base import Model, Release
from ucr.model.config import DecoderConfig, ModelConfig, MoeConfig, ViewConfig
from ucr.model.unlimited.processor_files import TRANSFORMERS_PROCESSOR, processor_files
from ucr.model.unlimited.released import ASSUMED_DECODER, ASSUMED_SPARSE
from ucr.model.weights import StoredTensors

DRAFT_INPUT = "model.mtp.fc.weight"

# Fields that the released files have and that change no result, with their released values.
IDLE_DECODER = {
    "kv_lora_rank": None,
    "q_lora_rank": None,
    "qk_nope_head_dim": 0,
    "qk_rope_head_dim": 0,
    "n_group": 1,
    "topk_group": 1,
    "lm_head": True,
    "rm_head": False,
}
IDLE_SPARSE = {
    "dash_router": "entmax_topk_perlayer",
    "dash_query_chunk": 2048,
    "dash_use_triton": True,
    "sparse_init_block": 1,
    "sparse_rope_page_theta": 256.0,
    "use_kl_loss": False,
    "kl_loss_weight": 1.0,
    "kl_chunk_size": 1024,
    "kl_log_interval": 1,
    "use_flex_attention": False,
    "use_xformers": False,
}


def released_form(model: Model) -> Release:
    config, tensors = _widened(model)
    attention = config.decoder.attention
    if attention.visibility.selects:
        fields, processor = _v2_fields(model, config), "UnlimitedOCRHFProcessor"
    elif config.multi_page_instruction is None and attention.visibility.window >= config.decoder.context:
        fields, processor = _deepseek_fields(config), "DeepseekVLV2Processor"
    else:
        fields, processor = _v1_fields(config), TRANSFORMERS_PROCESSOR
    fields |= _vision_fields(model, config.decoder.hidden_size)
    return Release(
        config, fields, tensors | _unused_tensors(model, tensors), processor_files(model, processor)
    )


def _v1_fields(config: ModelConfig) -> dict[str, Any]:
    # Full attention is R-SWA with a window as long as the context.
    window = min(config.decoder.attention.visibility.window, config.decoder.context)
    # Each loader has its own key for the window, and assumes 128 without it.
    decoder = _decoder_fields(config) | {"sliding_window_size": window}  # SGLang's
    return {
        "model_type": "unlimited_ocr",
        "architectures": ["UnlimitedOCRForCausalLM"],
        **decoder,
        "language_config": {"architectures": ["DeepseekOCRForCausalLM"], **decoder},
        "image_token_id": config.decoder.image_token,
        "sliding_window": window,  # transformers'
        "rswa_window": window,  # vLLM's
    }


def _v2_fields(model: Model, config: ModelConfig) -> dict[str, Any]:
    attention = config.decoder.attention
    return _v1_fields(config) | {
        "model_type": "unlimited-ocr",  # as v2 is released. transformers has a class only for v1's spelling.
        "sliding_window": None,
        "_ring_window": attention.window,
        # vLLM refuses any window but the sieve's. It must refuse a K that it would silently cut to 16.
        "rswa_window": attention.window if attention.top_k <= SHORTLIST else -1,
        "sparse_attention_config": _sparse_fields(model),
    }


def _deepseek_fields(config: ModelConfig) -> dict[str, Any]:
    decoder = _decoder_fields(config) | {"v_head_dim": 0}
    return {
        "model_type": "deepseek_vl_v2",
        "architectures": ["DeepseekOCRForCausalLM"],
        # SGLang tells it from DeepSeek-VL2 by this entry, whether or not the code is there.
        "auto_map": {"AutoModel": "modeling_deepseekocr.DeepseekOCRForCausalLM"},
        **decoder,
        "language_config": {"architectures": ["DeepseekV2ForCausalLM"], **decoder},
        "image_token_id": config.decoder.image_token,
        "sliding_window": None,  # so that transformers' class of Unlimited-OCR refuses it, and assumes no 128
    }


def _widened(model: Model) -> tuple[ModelConfig, StoredTensors]:
    """Return an equivalent model with hidden_size = heads * head_dim, as the released form assumes.

    The width, or the number of heads, is padded with zeros. Padding the width lowers the mean square in
    every norm by `share`, which the norms' weights and eps undo.
    """
    old, tensors = model.config.decoder, model.stored_tensors()
    if old.hidden_size == old.heads * old.head_dim:
        return model.config, tensors
    group = old.heads // old.kv_heads
    kv_heads = max(old.kv_heads, math.ceil(old.hidden_size / (group * old.head_dim)))
    width = kv_heads * group * old.head_dim
    share = old.hidden_size / width
    new = replace(old, hidden_size=width, heads=kv_heads * group, kv_heads=kv_heads)
    config = replace(model.config, decoder=replace(new, norm_eps=old.norm_eps * share))
    with torch.random.fork_rng(devices=[]), init_empty_weights():
        wanted = type(model)(config, model.tokenizer, None).stored_tensors()
    # The norms of q and k keep their width, so it is their input that follows the new eps.
    scaled = r"(\.norm|_layernorm|pre_fc_norm_\w+" + r"|\.self_attn\.[qk]_proj" * old.qk_norm + r")\.weight$"
    for name in model.decoder_tensors(model.decoder):
        if re.search(scaled, name):
            tensors[name] = [part * share**0.5 for part in tensors[name]]
    if old.mtp:  # its input is two states side by side
        halves = tensors[DRAFT_INPUT][0].unflatten(1, (2, -1))
        tensors[DRAFT_INPUT] = [F.pad(halves, (0, width - old.hidden_size)).flatten(1)]
    for name, parts in tensors.items():
        tensors[name] = [_padded(part, like) for part, like in zip(parts, wanted[name], strict=True)]
    return config, tensors


def _padded(x: Tensor, like: Tensor) -> Tensor:
    padded = x.new_zeros(like.shape)
    padded[tuple(map(slice, x.shape))] = x
    return padded


def _decoder_fields(config: ModelConfig) -> dict[str, Any]:
    decoder = config.decoder
    moe = decoder.moe or _no_experts(decoder)
    return {
        "vocab_size": decoder.vocab_size,
        "hidden_size": decoder.hidden_size,
        "num_hidden_layers": decoder.layers,
        "num_attention_heads": decoder.heads,
        "num_key_value_heads": decoder.kv_heads,
        "v_head_dim": decoder.head_dim,
        "intermediate_size": decoder.mlp_size,
        "n_routed_experts": moe.experts,
        "num_experts_per_tok": moe.experts_per_token,
        "n_shared_experts": moe.shared_experts,
        "moe_intermediate_size": moe.expert_size,
        "first_k_dense_replace": moe.dense_layers,
        "aux_loss_alpha": moe.balance_weight,
        "rope_theta": decoder.rope_theta,
        "rms_norm_eps": decoder.norm_eps,
        "tie_word_embeddings": decoder.tied_embeddings,
        "max_position_embeddings": decoder.context,
        "bos_token_id": config.bos_token,
        "eos_token_id": config.eos_token,
        **ASSUMED_DECODER,
        **IDLE_DECODER,
    }


def _no_experts(decoder: DecoderConfig) -> MoeConfig:
    sizes = dict.fromkeys(("experts", "experts_per_token", "shared_experts", "expert_size"), 1)
    return MoeConfig(**sizes, dense_layers=decoder.layers)


def _sparse_fields(model: Model) -> dict[str, Any]:
    decoder = model.config.decoder
    attention, layers = decoder.attention, range(decoder.layers)
    local_blocks = attention.window // attention.block_size
    return {
        "sparse_attention_freq": [1] * decoder.layers,
        "sparse_block_size": attention.block_size,
        "sparse_local_block": local_blocks,
        "dash_topk_blocks": attention.top_k,
        "sparse_topk_blocks": local_blocks + attention.top_k,
        "dash_infer_topm": max(attention.top_k, SHORTLIST),  # SGLang's shortlist
        "image_bucket_constraint": attention.page_gate,
        "dash_image_only": attention.page_gate,  # without the gate, blocks of text are candidates too
        "sparse_index_dim": attention.router_dim,
        "dash_scale_per_layer": [of_layer(attention.scale, layer) for layer in layers],
        "dash_floor_per_layer": [of_layer(attention.floor, layer) for layer in layers],
        "dash_scaling_factor": of_layer(attention.scale, 0),
        "dash_prior_floor": of_layer(attention.floor, 0),
        "dash_sigma": attention.sigma,
        "sparse_rope_tok_theta": decoder.rope_theta,
        "sparse_rope_theta": decoder.rope_theta,
        "image_token_id": decoder.image_token,
        "page_token_id": decoder.page_token,
        "per_page_image_tokens": model.image_tokens((1, 1), 1),  # of a page too small for tiles
        **ASSUMED_SPARSE,
        **IDLE_SPARSE,
    }


def _vision_fields(model: Model, width: int) -> dict[str, Any]:
    """Return the released description of the vision towers, and the sizes that transformers reads."""
    encoder: Any = model.encoder
    towers, side = encoder.tower.config, (model.config.views or ViewConfig()).global_size
    sam, clip = towers.sam_config, towers.encoder_config
    described = {
        "clip-l-14-224": {
            "width": clip.hidden_size,
            "layers": clip.num_hidden_layers,
            "heads": clip.num_attention_heads,
            "image_size": clip.image_size,
            "patch_size": clip.patch_size,
        },
        "sam_vit_b": {
            "width": sam.hidden_size,
            "layers": sam.num_hidden_layers,
            "heads": sam.num_attention_heads,
            "global_attn_indexes": list(sam.global_attn_indexes),
            "downsample_channels": list(sam.downsample_channels),
        },
    }
    vision = {"model_type": "vision", "model_name": "deeplip_b_l", "image_size": side, "width": described}
    projector = {"input_dim": encoder.projector.in_features, "n_embed": width}
    return {
        "vision_config": vision | model.config.vision,
        "projector_config": {"model_type": "mlp_projector", "projector_type": "linear", **projector},
        "candidate_resolutions": [[side, side]],
        "global_view_pos": "head",
        "tile_tag": "2D",
    }


def _unused_tensors(model: Model, tensors: StoredTensors) -> StoredTensors:
    """Return the tensors that the released files store and no loader uses.

    Strict loaders still require them. The weights among them are zeros.
    """
    encoder: Any = model.encoder
    clip, embeddings = encoder.tower.config.encoder_config, "model.vision_model.embeddings."
    (positions,) = tensors[embeddings + "position_embedding.weight"]
    patches = positions.new_zeros(clip.hidden_size, clip.num_channels, clip.patch_size, clip.patch_size)
    unused = {embeddings + "patch_embedding.weight": [patches]}
    if model.config.decoder.attention.visibility.selects:
        unused[embeddings + "position_ids"] = [torch.arange(len(positions))[None]]
    for name, parts in tensors.items():
        if ".dash_router." in name and not name.endswith(".head_cls"):
            unused[name.replace(".dash_router.", ".indexer.")] = [torch.zeros_like(parts[0])]
    return unused
