"""What a run writes when it ends: the model, and perhaps an adapter and an export."""

import filecmp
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
from ucr.model.adapter_files import Base
from ucr.model.adapters import Lora, save_adapter
from ucr.model.adapting import switch_mtp
from ucr.model.base import Model
from ucr.model.export import MANIFEST as EXPORT_MANIFEST
from ucr.model.export import checked_export, export_files, export_model
from ucr.model.loading import write_model
from ucr.model.remote_code import inherited_code
from ucr.model.sources import is_preset, locate
from ucr.store.files import read_json, write_json
from ucr.store.outputs import Origin, Outputs
from ucr.store.runs import step_of

log = logging.getLogger(__name__)


def check_results(config: TrainConfig, steps_done: int) -> None:
    """Refuse, before the first step, to replace a result that the user has edited."""
    origin, out = _origin(config), config.out
    for name in ("model", "adapter"):
        Outputs(out / name).check(origin)
    if config.export:
        checked_export(out / "export", origin)
    if steps_done < config.trainer.max_steps:  # an earlier release's results must not pass for later steps'
        model = Outputs(out / "model", unrecorded=["config.json", "model.safetensors"])
        for result in (model, export_files(out / "export")):
            result.date({"step": step_of(result.folder)})


def write_results(
    model: Model,
    config: TrainConfig,
    additions: Additions,
    base: Base | None,
    manifests: list[dict[str, Any]],
    resumed_at: int,
) -> None:
    """Write the model, any export and, given a `base`, an adapter for that base.

    `manifests` describe the data that the run has used.
    """
    step, origin, factors = config.trainer.max_steps, _origin(config), merge_lora(model)
    if step and trains_drafts(model.decoder) and config.mtp.gate is None:
        _set_draft_gate(model, config)
    data, code = _training_data(config, manifests), inherited_code(config.model)
    folder = config.out / "model"
    outputs, is_as_stored = Outputs(folder), False
    with outputs.write(origin, keep=lambda _: is_as_stored) as staging:
        write_model(model, staging)
        if code:
            code.keep_with(staging)
        if data:
            write_json(staging / TRAINING_DATA, data)
        # An earlier release spelt the config otherwise, and the same model must keep its identity.
        weights = [path / "model.safetensors" for path in (folder, staging)]
        is_as_stored = (
            not outputs.has_record
            and weights[0].exists()
            and filecmp.cmp(weights[0], weights[1], shallow=False)
        )
    log.info("wrote %s, %s", folder, "with metrics.jsonl and loss.png beside it" if step else "untrained")
    if base:
        whole = [
            name
            for name, weight in model.named_parameters()
            if weight.requires_grad or components_of(name) & additions.modules
        ]
        lora, dtype = Lora(config.lora.rank, config.lora.alpha), getattr(torch, config.lora.dtype)
        folder = config.out / "adapter"
        with Outputs(folder).write(origin) as staging:
            save_adapter(staging, model, base, additions.tokens, lora, factors, whole, dtype)
            if data:
                write_json(staging / TRAINING_DATA, data)
        size = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
        log.info(f"wrote {folder}, {size / 1e6:.1f} MB that apply to {base.model}")
    folder = config.out / "export"
    if config.export:
        export_model(model, folder, base=config.out / "model", origin=origin)
        log.info("wrote %s, in the released format", folder)
    elif (folder / EXPORT_MANIFEST).exists():
        earlier = export_files(folder)
        if (earlier.origin or {}).get("step", resumed_at) != step:
            earlier.remove()
            log.info("removed %s, which was of an earlier step; export=true writes it anew", folder)


def _origin(config: TrainConfig) -> Origin:
    return {"step": config.trainer.max_steps}


def _training_data(config: TrainConfig, manifests: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Return the record of the model's training data. If this run saw none, that is its base's record."""
    if manifests:
        return manifests[0] if len(manifests) == 1 else {"origin": {"sets": manifests}}
    if is_preset(config.model) or not (path := locate(config.model) / TRAINING_DATA).exists():
        return None
    return read_json(path)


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
