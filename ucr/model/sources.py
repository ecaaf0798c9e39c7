"""Resolves what `model=` names: a preset, an adapter that ships with ucr, a folder or a hub id[@revision]."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ucr.errors import InputError
from ucr.settings import CONFIGS
from ucr.store.files import digest_files
from ucr.store.runs import RUN_RECORD, check_current

DEFAULT_MODEL = "ibm-granite/granite-docling-258M"
PRESETS = CONFIGS / "presets"
SHIPPED = Path(__file__).resolve().parent.parent / "adapters"
ADAPTER_MANIFEST = "ucr_adapter.json"

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\w[\w.-]*(/\w[\w.-]*)*)?")
SETTINGS_FILES = ["*.json", "*.jinja"]
WEIGHT_FILES = ["*.safetensors"]
CODE_FILES = ["config.json", "*.jinja", "*.py", "LICENSE"]  # copied into exports, and never run


def is_preset(source: str | Path) -> bool:
    """Whether `source` names a preset. A model folder of the same name takes precedence."""
    names = {path.stem for path in PRESETS.glob("*.yaml")}
    return str(source) in names and not (Path(source) / "config.json").exists()


def is_adapter(folder: Path) -> bool:
    return (folder / ADAPTER_MANIFEST).is_file()


def is_shipped(source: str | Path) -> bool:
    """Whether `source` names a shipped adapter.

    A model, adapter or run folder of that name takes precedence.
    """
    names = {path.parent.name for path in SHIPPED.glob(f"*/{ADAPTER_MANIFEST}")}
    own_files = ("config.json", ADAPTER_MANIFEST, "model/config.json")
    return str(source) in names and not any((Path(source) / name).exists() for name in own_files)


def read_preset(name: str) -> dict[str, Any]:
    import yaml  # not above, which would slow `ucr --help`

    return yaml.safe_load((PRESETS / f"{name}.yaml").read_text(encoding="utf-8"))


def locate(source: str | Path, *, weights: bool = True) -> Path:
    """Return the folder of a trained model or an adapter, downloading it first if `source` is a hub id.

    Without `weights`, only the config, the tokenizer and the processor's files are downloaded.
    """
    path = Path(source).expanduser()
    if is_preset(source):
        raise InputError(f"{source} is a preset without weights; name a trained model (`make quickstart`)")
    if is_shipped(source):
        return SHIPPED / source
    if path.is_dir():
        is_run = (path / RUN_RECORD).exists() or (path / "model" / "config.json").exists()
        if is_run and not (path / "config.json").exists():
            path /= "model"
        check_current(path)
        return path
    if path.exists():
        raise InputError(f"{source}: a model is a folder; name the one that holds config.json")
    _check_hub_id(source)
    # The hub is asked only for a model that is not whole in its cache.
    wanted = SETTINGS_FILES + WEIGHT_FILES + CODE_FILES if weights else SETTINGS_FILES
    return _cached(str(source), weights) or _download(str(source), wanted)


def locate_code(source: str | Path) -> Path:
    """Return a folder with a checkpoint's config and remote code, without downloading weights."""
    if Path(source).expanduser().exists():
        return locate(source)
    _check_hub_id(source)
    if folder := _cached(source := str(source)):
        if any(folder.glob("*.py")):
            return folder
        # Asking for a branch could move the cache on to a commit whose weights it lacks.
        source = f"{repository_of(source)}@{folder.name}"
    return _download(source, CODE_FILES)


def repository_of(source: str) -> str:
    """Return a hub id without its revision."""
    return source.partition("@")[0]


def model_identity(source: str | Path) -> str:
    """Return a SHA-256 of a model's weights, config and tokenizer, which identifies it in any folder."""
    files = sorted(locate(source).iterdir())
    return digest_files(path for path in files if path.suffix in (".safetensors", ".json", ".jinja"))


def is_at_hand(source: str, *, weights: bool = True) -> bool:
    """Whether the model is a preset, a folder or in the hub's cache. It asks no server."""
    is_named = is_preset(source) or is_shipped(source)
    return is_named or Path(source).expanduser().exists() or _cached(source, weights) is not None


def _check_hub_id(source: str | Path) -> None:
    """Raise InputError unless `source` looks like a hub id, so that no mistyped folder is sent to the hub."""
    parent = Path(repository_of(str(source))).parent
    if not (isinstance(source, str) and HUB_ID.fullmatch(source)) or parent.name == "outputs":
        raise InputError(f"{source}: no such folder; name a model's folder, or a hub id like {DEFAULT_MODEL}")
    if parent.is_dir():
        raise InputError(f"{source}: no such folder in {parent}/; for a hub id, run from another folder")


def _cached(source: str, weights: bool = True) -> Path | None:
    with suppress(OSError, ValueError):
        folder = _snapshot(source, SETTINGS_FILES + WEIGHT_FILES * weights, local_files_only=True)
        if any(folder.glob("*.safetensors" if weights else "tokenizer.json")):
            return folder
    return None


def _snapshot(source: str, wanted: list[str], **options: Any) -> Path:
    from huggingface_hub import snapshot_download

    repo, _, revision = source.partition("@")
    # HPD-Parsing's P-MTP/ is 644 MB that its main file holds too.
    options |= {"allow_patterns": wanted, "ignore_patterns": ["P-MTP/*"]}
    return Path(snapshot_download(repo, revision=revision or None, **options))


def _download(source: str, wanted: list[str]) -> Path:
    try:
        return _snapshot(source, wanted)
    except Exception as error:  # the hub passes on its HTTP client's errors, which share no other base
        raise InputError(
            f"{source}: neither a folder nor a model that can be downloaded ({type(error).__name__}); "
            f"check the {'name, the revision' if '@' in source else 'name'} and the connection"
        ) from None
