"""Writing a model in its family's released form, for other loaders. ucr reads it back as the same model."""

import glob
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import transformers

from ucr.attention.config import AttentionConfig
from ucr.attention.sieve import SHORTLIST
from ucr.model.base import Model
from ucr.model.config import DecoderConfig, ModelConfig
from ucr.model.config_files import EXTRA_KEY, FORMAT_VERSION, config_of
from ucr.model.loading import load_model
from ucr.model.sources import is_adapter, locate
from ucr.model.weights import Checkpoint, save_weights
from ucr.settings import build
from ucr.store.files import read_json, write_json
from ucr.store.outputs import Origin, Outputs
from ucr.store.runs import step_of

log = logging.getLogger(__name__)

# A file of its own marks an export, since config.json's keys live on in what other programs save from it.
MANIFEST = "ucr_export.json"


def export_model(
    model: Model, folder: str | Path, dtype: torch.dtype | None = None, *, origin: Origin | None = None
) -> list[str]:
    """Write `folder`, by default in the model's own dtype.

    Returns what other loaders will do differently, and logs each item as a warning.
    """
    folder = Path(folder).expanduser()
    outputs = checked_export(folder, origin)
    release = model.released_form()
    name = str(dtype or model.decoder.embed_tokens.weight.dtype).removeprefix("torch.")
    fields = release.fields | {"torch_dtype": name, "transformers_version": transformers.__version__}
    seen = config_of(fields, folder / "config.json")
    unsaid = _difference(asdict(release.config), asdict(seen))
    fields[EXTRA_KEY] = {"format_version": FORMAT_VERSION, "config": unsaid}

    with outputs.write(origin) as partial:
        model.save_assets(partial)
        for file, content in (release.files | {"config.json": fields}).items():
            write_json(partial / file, content)
        save_weights(release.tensors, partial, dtype)
        files = sorted(path.name for path in partial.iterdir())
        write_json(partial / MANIFEST, {"format_version": FORMAT_VERSION, "files": files})

    warnings = _departures(release.config, seen)
    for warning in warnings:
        log.warning("%s: loaders other than ucr %s", folder, warning)
    return warnings


def export_checkpoint(source: str | Path, folder: Path, dtype: torch.dtype | None = None) -> list[str]:
    """Export a model's folder, a run's folder or a hub id, by default in the dtype that it is stored in."""
    checked_export(folder.expanduser())  # so that a refusal does not wait for the weights
    stored = torch.float32 if is_adapter(found := locate(source)) else Checkpoint(found).dtype
    # Inside the model's own run, the export is of that model's step.
    is_beside = folder.expanduser().resolve().parent == found.resolve().parent
    origin = {"step": step} if is_beside and (step := step_of(found)) is not None else None
    return export_model(load_model(source, device="cpu", dtype=stored), folder, dtype, origin=origin)


def export_files(folder: Path) -> Outputs:
    if not (folder / MANIFEST).is_file():
        return Outputs(folder)
    listed = build(list[str], read_json(folder / MANIFEST).get("files"), f"{folder / MANIFEST}: files")
    return Outputs(folder, unrecorded=[MANIFEST, *(glob.escape(Path(name).name) for name in listed)])


def checked_export(folder: Path, origin: Origin | None = None) -> Outputs:
    """The folder must be new, empty, or an earlier export that is unchanged."""
    outputs = export_files(folder)
    outputs.check_folder(MANIFEST, "an earlier export")
    outputs.check(origin)
    return outputs


def _difference(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    """The least that turns `theirs` into `ours`, so that a later edit of a released field still counts."""
    changed = {}
    for key, value in ours.items():
        if key not in theirs or theirs[key] != value:
            nested = isinstance(value, dict) and isinstance(theirs.get(key), dict)
            changed[key] = _difference(value, theirs[key]) if nested else value
    return changed


def _departures(ours: ModelConfig, seen: ModelConfig) -> list[str]:
    """How a loader that knows only the released fields, which say `seen`, departs from the model."""
    found, attention = [], ours.decoder.attention
    if _in_effect(ours.decoder) != _in_effect(seen.decoder):
        found.append(f"will compute other logits: attention {seen.decoder.attention}, and not {attention}")
    elif attention.visibility.selects and attention.top_k > SHORTLIST:
        found.append(f"may compute other logits: the released sieve shortlists only {SHORTLIST} blocks")
    if ours.decoder.qk_norm != seen.decoder.qk_norm:
        found.append(f"will compute other logits: it has qk_norm={ours.decoder.qk_norm}")
    if set(ours.decoder.biases) != set(seen.decoder.biases):
        found.append(f"will compute other logits: it has biases in {list(ours.decoder.biases)}")
    if ours.decoder.forks and not seen.decoder.forks:
        found.append("do not fork: they will write the layout, and no block's content")
    if ours.decoder.mtp and not seen.decoder.mtp:
        found.append("do not draft: they will skip the tensors of the draft block, or refuse them if strict")
    elif seen.decoder.mtp and not ours.decoder.mtp:
        found.append("may ask for a draft block, which it does not have")
    if views := _difference(asdict(ours), asdict(seen)).get("views"):
        found.append(f"will prepare images in another way, unless they are given {_listed(views)}")
    if prompt := _difference(_prompting(ours), _prompting(seen)):
        found.append(f"will prompt it or read its output in another way: it has {_listed(prompt)}")
    return found


def _in_effect(config: DecoderConfig) -> AttentionConfig:
    return config.attention.visibility.export_form(config.layers, config.context)


def _prompting(config: ModelConfig) -> dict[str, Any]:
    names = ("dialect", "instruction", "multi_page_instruction", "page_separator")
    return {name: getattr(config, name) for name in names} | {"page_token": config.decoder.page_token}


def _listed(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in values.items())
