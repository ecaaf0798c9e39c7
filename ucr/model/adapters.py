"""Saving an adapter, and merging one into its base model. Neither needs peft.

Low-rank factors are named after the family's released weights, as peft names them. Shapes: r is the rank, and
E the experts.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ucr.bounds import PositiveFloat, PositiveInt
from ucr.errors import InputError
from ucr.model.adapter_files import OTHER_TENSORS, PEFT_CONFIG, PEFT_TENSORS, Base, Manifest
from ucr.model.adapting import switch_mtp, vocabulary_matrices
from ucr.model.base import Model
from ucr.model.sources import ADAPTER_MANIFEST
from ucr.model.weights import save_tensors
from ucr.settings import build
from ucr.store.files import read_json, write_json

PEFT_PREFIX = "base_model.model."
ROWS = ("new_rows.embeddings", "new_rows.head")


@dataclass(frozen=True)
class Lora:
    """The settings of LoRA, which adds lora_alpha / r * B @ A to a weight."""

    r: PositiveInt
    lora_alpha: PositiveFloat


def save_adapter(
    folder: Path,
    model: Model,
    base: Base,
    tokens: Sequence[str],
    lora: Lora,
    factors: Mapping[str, tuple[Tensor, Tensor]],
    whole: Collection[str],
    dtype: torch.dtype,
) -> None:
    """Write an adapter's tensors, peft config and manifest to `folder`.

    `factors` has A [(E,) r, in] and B [(E,) out, r], and `whole` names the weights that are saved in full.
    Both use the parameter names of `model`, into which the factors are already merged.
    """
    weights, released = dict(model.named_parameters()), _released_modules(model)
    in_peft: dict[str, Tensor] = {}
    others: dict[str, Tensor] = {name: weights[name] for name in whole}
    for name, pair in factors.items():
        for key, factor in zip(_factor_keys(name, released), pair, strict=True):
            (in_peft if name in released else others)[key] = factor
    if tokens:
        ids = model.tokenize("".join(tokens))
        others |= {key: x[ids] for key, x in zip(ROWS, vocabulary_matrices(model.decoder), strict=False)}
    for file, tensors in ((PEFT_TENSORS, in_peft), (OTHER_TENSORS, others)):
        save_tensors(
            {key: x.detach().to("cpu", dtype).contiguous() for key, x in tensors.items()}, folder / file
        )
    peft = {
        "peft_type": "LORA",
        "base_model_name_or_path": base.model,
        "revision": base.revision,
        "target_modules": [released[name] for name in factors if name in released],
    }
    write_json(folder / PEFT_CONFIG, peft | asdict(lora))
    manifest = Manifest(base=base, tokens=tuple(tokens), config=model.config)
    write_json(folder / ADAPTER_MANIFEST, asdict(manifest))


def take_shape(model: Model, manifest: Manifest, folder: Path) -> set[str]:
    """Give the base model the adapter's tokens, modules and config. Returns the names of its new weights."""
    config, before = manifest.config, {name for name, _ in model.named_parameters()}
    if manifest.tokens:
        size = model.tokenizer.get_vocab_size()
        model.add_tokens(list(manifest.tokens))
        ids = model.tokenize("".join(manifest.tokens))
        if len(set(ids)) != len(manifest.tokens) or min(ids) < size:
            raise InputError(
                f"{folder / ADAPTER_MANIFEST}: its tokens are not new to its base; restore the file"
            )
        vocabulary_matrices(model.decoder, rows=max(ids) + 1)
    changeable = ("attention", "mtp", "context", "page_token", "forks")
    expected = replace(
        model.config.decoder,
        vocab_size=model.decoder.embed_tokens.num_embeddings,
        **{key: getattr(config.decoder, key) for key in changeable},
    )
    if (config.family, config.vision, config.decoder) != (model.config.family, model.config.vision, expected):
        raise InputError(f"{folder / ADAPTER_MANIFEST}: its config does not fit its base; restore the file")
    switch_mtp(model, config.decoder.mtp)
    model.reconfigure(config)
    model.switch_attention(config.decoder.attention)
    return {name for name, _ in model.named_parameters()} - before


@torch.no_grad()
def merge_adapter(model: Model, manifest: Manifest, folder: Path) -> None:
    """Merge an adapter into its base model in place. A missing or unused tensor is an error."""
    new = take_shape(model, manifest, folder)
    fields = read_json(folder / PEFT_CONFIG)
    lora = build(Lora, {key: fields.get(key) for key in ("r", "lora_alpha")}, folder / PEFT_CONFIG)
    tensors = _read(folder / PEFT_TENSORS) | _read(folder / OTHER_TENSORS)

    def take(key: str, like: Tensor, *shape: int) -> Tensor:
        if key not in tensors or tensors[key].shape != shape:
            raise InputError(f"{folder}: {key} is missing or misshapen; copy the whole adapter again")
        return tensors.pop(key).to(like.device, torch.float32)

    released = _released_modules(model)
    for name, weight in model.named_parameters():
        a, b = _factor_keys(name, released)
        if name in new or name in tensors:
            weight.copy_(take(name, weight, *weight.shape))
        elif a in tensors and weight.ndim > 1:
            *experts, outputs, inputs = weight.shape
            change = take(b, weight, *experts, outputs, lora.r) @ take(a, weight, *experts, lora.r, inputs)
            weight.copy_(weight + lora.lora_alpha / lora.r * change)
    if ids := model.tokenize("".join(manifest.tokens)):
        for key, matrix in zip(ROWS, vocabulary_matrices(model.decoder), strict=False):
            matrix[ids] = take(key, matrix, len(ids), matrix.shape[1]).to(matrix)
    if tensors:
        raise InputError(f"{folder}: unexpected tensor {min(tensors)}; copy the whole adapter again")


def _released_modules(model: Model) -> dict[str, str]:
    """Map each decoder matrix that is released unchanged to the released name of its module."""
    stored = model.decoder_tensors(model.decoder)
    by_address = {parts[0].data_ptr(): name for name, parts in stored.items() if len(parts) == 1}
    return {
        f"decoder.{name}": by_address[weight.data_ptr()].removesuffix(".weight")
        for name, weight in model.decoder.named_parameters()
        if weight.ndim == 2 and weight.data_ptr() in by_address
    }


def _factor_keys(name: str, released: Mapping[str, str]) -> tuple[str, str]:
    stem = PEFT_PREFIX + released[name] if name in released else name
    return f"{stem}.lora_A.weight", f"{stem}.lora_B.weight"


def _read(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path}: missing or damaged ({error}); copy the whole adapter again") from None
