"""Writing a model in its family's released form, for other loaders. ucr reads it back as the same model."""

import glob
import logging
from dataclasses import asdict
from pathlib import Path

import torch
import transformers

from ucr.errors import InputError
from ucr.model.base import Model
from ucr.model.config_files import EXTRA_KEY, FORMAT_VERSION, config_of, difference
from ucr.model.loading import load_model
from ucr.model.other_loaders import departures, other_logits, outgrows_shortlist, refusals, refused_elsewhere
from ucr.model.remote_code import inherited_code, named_code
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
    model: Model,
    folder: str | Path,
    dtype: torch.dtype | None = None,
    *,
    base: str | Path | None = None,
    code: str | Path | None = None,
    origin: Origin | None = None,
) -> list[str]:
    """Export `model` to `folder`, by default in its own dtype. Log the export's warnings, and return them.

    The export gets the remote code of the checkpoint `code`, or else that of `base` if it can run the model.
    """
    folder = Path(folder).expanduser()
    outputs = checked_export(folder, origin)
    release = model.released_form()
    name = str(dtype or model.decoder.embed_tokens.weight.dtype).removeprefix("torch.")
    fields = release.fields | {"torch_dtype": name, "transformers_version": transformers.__version__}
    ours, seen = release.config, config_of(fields, folder / "config.json")
    fields[EXTRA_KEY] = {"format_version": FORMAT_VERSION, "config": difference(asdict(ours), asdict(seen))}
    if causes := other_logits(ours, seen):
        fields = refused_elsewhere(fields, causes)
        warnings = [
            f"only ucr will load it: other loaders would compute other logits for {', '.join(causes)}"
        ]
    else:
        warnings = refusals(ours) + departures(ours, seen)

    remote = named_code(code) if code else inherited_code(base) if base else None
    if remote and (outgrows_shortlist(ours) or not remote.fits(fields)):
        if code:
            raise InputError(f"the code of {code} cannot run a model with attention {ours.decoder.attention}")
        log.info("%s: its base's remote code cannot run it, and is left out; see `ucr export --code`", folder)
        remote = None

    with outputs.write(origin) as partial:
        model.save_assets(partial)
        if remote:
            remote.write(partial)
            fields |= remote.config_keys
        for file, content in (release.files | {"config.json": fields}).items():
            write_json(partial / file, content)
        save_weights(release.tensors, partial, dtype)
        files = sorted(path.name for path in partial.iterdir())
        write_json(partial / MANIFEST, {"format_version": FORMAT_VERSION, "files": files})

    for warning in warnings:
        log.warning("%s: %s", folder, warning)
    return warnings


def export_checkpoint(
    source: str | Path, folder: Path, dtype: torch.dtype | None = None, code: str | Path | None = None
) -> list[str]:
    """Export a model's folder, a run's folder or a hub id, by default in the dtype that it is stored in."""
    checked_export(folder.expanduser())  # so that a refusal does not wait for the weights
    if code:
        named_code(code)
    stored = torch.float32 if is_adapter(found := locate(source)) else Checkpoint(found).dtype
    # Inside the model's own run, the export is of that model's step.
    is_beside = folder.expanduser().resolve().parent == found.resolve().parent
    origin = {"step": step} if is_beside and (step := step_of(found)) is not None else None
    model = load_model(source, device="cpu", dtype=stored)
    return export_model(model, folder, dtype, base=found, code=code, origin=origin)


def export_files(folder: Path) -> Outputs:
    if not (folder / MANIFEST).is_file():
        return Outputs(folder)
    listed = build(list[str], read_json(folder / MANIFEST).get("files"), f"{folder / MANIFEST}: files")
    return Outputs(folder, unrecorded=[MANIFEST, *(glob.escape(Path(name).name) for name in listed)])


def checked_export(folder: Path, origin: Origin | None = None) -> Outputs:
    """Return the export's folder, after checking that it is new, empty or an unchanged earlier export."""
    outputs = export_files(folder)
    outputs.check_folder(MANIFEST, "an earlier export")
    outputs.check(origin)
    return outputs
