"""transformers' own implementation of a checkpoint, given the pixels and tokens that ours was given."""

from pathlib import Path
from typing import Any

import torch
import transformers
from PIL.Image import Image
from torch import Tensor

from ucr.model.base import Model
from ucr.store.files import read_json


def peer_config(folder: Path) -> transformers.PreTrainedConfig | None:
    """Return transformers' config for a checkpoint, or None if it lacks the model or the format."""
    fields = read_json(folder / "config.json") if (folder / "config.json").exists() else {}
    if fields.get("model_type") == "idefics3":
        return transformers.Idefics3Config.from_dict(fields)
    is_v2 = bool(fields.get("sparse_attention_config"))
    if fields.get("model_type") in ("unlimited_ocr", "unlimited-ocr") and not is_v2:
        # Under the spelling of early revisions, transformers would recognise none of the tensors.
        return transformers.UnlimitedOcrConfig.from_dict(fields | {"model_type": "unlimited_ocr"})
    return None


def peer_pixels(model: Model, image: Image) -> dict[str, Any]:
    """Return a page's views in the form that transformers' model takes."""
    page, weight = model.views_of(image, 1), model.decoder.embed_tokens.weight
    views = [model.normalisation(view.pixels[None]).to(weight) for view in page.views]  # [1, 3, side, side]
    if model.config.family == "idefics3":
        return {"pixel_values": torch.stack(views, dim=1)}
    overview, *tiles = views
    return {
        "pixel_values": overview,
        "pixel_values_local": torch.cat(tiles) if tiles else None,
        "num_local_patches": [len(tiles)],
        "patches_grid": [list(page.grid)],
    }


def peer_logits(
    folder: Path,
    config: transformers.PreTrainedConfig,
    pixels: dict[str, Any],
    prompt: list[int],
    output: list[int],
) -> Tensor:
    """Return transformers' logits [len(output) + 1, vocab], from the prompt's last token on."""
    like = pixels["pixel_values"]
    peer = transformers.AutoModelForImageTextToText.from_pretrained(
        folder, config=config, dtype=like.dtype, use_safetensors=True, trust_remote_code=False
    ).to(like.device)
    step = peer(torch.tensor([prompt], device=like.device), **pixels, use_cache=True, logits_to_keep=1)
    logits = [step.logits[0, -1]]
    for token in output:  # its window applies only through its cache
        step = peer(torch.tensor([[token]], device=like.device), cache=step.cache, use_cache=True)
        logits.append(step.logits[0, -1])
    return torch.stack(logits)
