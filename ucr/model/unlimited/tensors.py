"""The tensor names of the released checkpoints."""

from ucr.model.decoder import Decoder
from ucr.model.weights import StoredTensors, renamed

UNUSED_TENSORS = r"\.self_attn\.indexer\.|\.vision_model\.embeddings\.(patch_embedding\.weight|position_ids)$"

# The typos are the checkpoints' own.
ENCODER_NAMES = (
    (r"^newline", "model.image_newline"),
    (r"^separator", "model.view_seperator"),
    (r"^projector", "model.projector.layers"),
    (r"^tower\.sam_encoder", "model.sam_model"),
    (r"sam_model\.layers", "sam_model.blocks"),
    (r"(blocks\.\d+)\.layer_norm", r"\1.norm"),
    (r"patch_embed\.projection", "patch_embed.proj"),
    (r"neck\.conv1", "neck.0"),
    (r"neck\.layer_norm1", "neck.1"),
    (r"neck\.conv2", "neck.2"),
    (r"neck\.layer_norm2", "neck.3"),
    (r"proj\.conv1", "net_2"),
    (r"proj\.conv2", "net_3"),
    (r"^tower\.vision_encoder", "model.vision_model"),
    (r"vision_model\.encoder", "vision_model.transformer"),
)


def decoder_tensors(decoder: Decoder) -> StoredTensors:
    stored: StoredTensors = {}
    for name, parts in renamed(
        decoder, [(r"^(?!lm_head)", "model."), (r"\.router\.", ".dash_router.")]
    ).items():
        block, is_experts, kind = name.partition(".experts.")
        if not is_experts:
            stored[name] = parts
            continue
        # In memory the experts are stacked, with gate and up fused.
        projections = ("gate_proj", "up_proj") if kind == "gate_up_proj" else (kind,)
        for expert, weights in enumerate(parts[0]):
            for projection, weight in zip(projections, weights.chunk(len(projections)), strict=True):
                stored[f"{block}.experts.{expert}.{projection}.weight"] = [weight]
    return stored


def fuse_clip_projections(stored: StoredTensors) -> StoredTensors:
    for name in [name for name in stored if ".q_proj." in name]:
        parts = [stored.pop(name.replace(".q_proj.", f".{x}_proj."))[0] for x in "qkv"]
        stored[name.replace(".q_proj.", ".qkv_proj.")] = parts
    return stored
