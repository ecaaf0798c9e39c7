"""Reading a checkpoint's config and processor. Neither needs torch."""

from importlib import import_module
from pathlib import Path
from typing import Any

from ucr.errors import InputError
from ucr.model.adapter_files import locate_base, read_manifest
from ucr.model.config import FAMILIES, ModelConfig
from ucr.model.processor import Processor
from ucr.model.sources import is_adapter, is_preset, locate, read_preset
from ucr.model.tokenizer_files import read_tokenizer
from ucr.nano.tokenizer import nano_tokenizer
from ucr.settings import build
from ucr.store.files import read_json

FORMAT_VERSION = 1
EXTRA_KEY = "ucr"  # the key of an exported config.json that holds what the released fields cannot express
UCR_ONLY = "ucr_"  # prefixes the model_type of an export that other loaders must refuse


def processor_class(family: str) -> type[Processor]:
    return import_module(f"ucr.model.{family}.processor").PROCESSOR


def load_processor(source: str | Path) -> Processor:
    """Load the processor of a model, an adapter or the preset nano, without fetching any weights."""
    if source == "nano" and is_preset(source):
        config = build(ModelConfig, read_preset("nano"), "preset nano")
        return processor_class(config.family)(config, nano_tokenizer(), None)
    config = read_config(folder := locate(source, weights=False))
    if not is_adapter(folder):
        return processor_class(config.family)(config, read_tokenizer(folder, config.decoder), folder)
    processor = load_processor(locate_base(folder, weights=False))
    processor.add_tokens(list(read_manifest(folder).tokens))
    processor.reconfigure(config)
    return processor


def read_config(folder: Path) -> ModelConfig:
    if is_adapter(folder):
        return read_manifest(folder).config
    path = folder / "config.json"
    return config_of(read_json(path), path)


def config_of(fields: dict[str, Any], path: Path) -> ModelConfig:
    """Parse the fields of a `config.json`, which may be ucr's own, a released one or an export's."""
    ours = dict(fields)
    version = ours.pop("format_version", None)
    extra = build(dict[str, Any], fields.get(EXTRA_KEY, {}), f"{path}: {EXTRA_KEY}")
    for found in (version, extra.get("format_version")):
        if found not in (None, FORMAT_VERSION):
            raise InputError(f"{path}: format version {found} is newer than this ucr reads; upgrade ucr")
    if version is None:
        if isinstance(model_type := fields.get("model_type"), str):
            fields = fields | {"model_type": model_type.removeprefix(UCR_ONLY)}
        ours = _merged(_translate(fields, path), extra.get("config", {}))
    return build(ModelConfig, ours, path)


def _translate(released: dict[str, Any], path: Path) -> dict[str, Any]:
    for family in map(processor_class, FAMILIES):
        if family.recognises(released):
            try:
                return family.translate_config(released)
            except KeyError as key:
                raise InputError(f"{path}: the key {key} is missing; restore the released file") from None
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
            except (TypeError, AttributeError) as error:
                raise InputError(f"{path}: a value has the wrong type ({error}); restore the file") from None
    raise InputError(
        f"{path}: model_type {released.get('model_type')!r} is not supported; "
        "use Unlimited-OCR, DeepSeek-OCR, HPD-Parsing or granite-docling"
    )


def difference(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    """Return the fewest changes that turn `theirs` into `ours`.

    An export stores only these, so that a later edit of a released field still takes effect.
    """
    changed = {}
    for key, value in ours.items():
        if key not in theirs or theirs[key] != value:
            nested = isinstance(value, dict) and isinstance(theirs.get(key), dict)
            changed[key] = difference(value, theirs[key]) if nested else value
    return changed


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}
