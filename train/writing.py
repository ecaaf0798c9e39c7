"""What a run writes when it ends: the model, and perhaps an adapter and an export."""

import logging
from dataclasses import replace
from typing import Any

import torch

from data_synth.marathon import TRAINING_DATA
from train.config import TrainConfig
from train.drafts import confidence_gate
from train.logs import final_mean
from train.lora import merge_lora
from train.loss import trains_drafts
from train.preparing import Additions, components_of
from ucr.files import replace_folder, write_json
from ucr.model.adapter_files import Base
from ucr.model.adapters import Lora, save_adapter
from ucr.model.adapting import switch_mtp
from ucr.model.base import Model
from ucr.model.export import export_model
from ucr.model.loading import save_model

log = logging.getLogger(__name__)


def write_results(
    model: Model,
    config: TrainConfig,
    additions: Additions,
    base: Base | None,
    manifests: list[dict[str, Any]],
    *,
    is_trained: bool,
) -> None:
    """With a `base`, an adapter for it is written too."""
    factors = merge_lora(model)
    if is_trained and trains_drafts(model.decoder) and config.mtp.gate is None:
        _set_draft_gate(model, config)
    data = manifests[0] if len(manifests) == 1 else {"origin": {"sets": manifests}}
    save_model(model, folder := config.out / "model")
    write_json(folder / TRAINING_DATA, data)
    log.info(
        "wrote %s, %s", folder, "with metrics.jsonl and loss.png beside it" if is_trained else "untrained"
    )
    if base:
        whole = [
            name
            for name, weight in model.named_parameters()
            if weight.requires_grad or components_of(name) & additions.modules
        ]
        lora, dtype = Lora(config.lora.rank, config.lora.alpha), getattr(torch, config.lora.dtype)
        with replace_folder(folder := config.out / "adapter") as partial:
            save_adapter(partial, model, base, additions.tokens, lora, factors, whole, dtype)
            write_json(partial / TRAINING_DATA, data)
        size = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
        log.info(f"wrote {folder}, {size / 1e6:.1f} MB that apply to {base.model}")
    if config.export:
        export_model(model, config.out / "export")
        log.info("wrote %s, in the released format", config.out / "export")


def _set_draft_gate(model: Model, config: TrainConfig) -> None:
    mtp = model.config.decoder.mtp
    assert mtp
    loss = final_mean(config.out, "loss") + final_mean(config.out, "mtp_loss")
    gate = round(confidence_gate(loss, mtp.depth), 3)
    switch_mtp(model, replace(mtp, gate=gate))
    if gate == 1:
        log.warning(
            "at a loss of %.2f the paper's gate is 1, so the model will never draft; "
            "train it longer, or set mtp.gate=0.3",
            loss,
        )
