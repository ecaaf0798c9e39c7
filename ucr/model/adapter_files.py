"""The files of an adapter: what a LoRA run trained, and the base model to which it applies."""

from dataclasses import dataclass
from pathlib import Path

from ucr.errors import InputError
from ucr.model.config import ModelConfig
from ucr.model.sources import ADAPTER_MANIFEST, is_adapter, is_at_hand, is_shipped, locate, repository_of
from ucr.settings import build
from ucr.store.files import digest_files, read_json

FORMAT_VERSION = 1
PEFT_CONFIG, PEFT_TENSORS = "adapter_config.json", "adapter_model.safetensors"
OTHER_TENSORS = "ucr_adapter.safetensors"  # the tensors that peft's format cannot hold


@dataclass(frozen=True)
class Base:
    model: str  # a hub id, a shipped adapter, or the absolute path of a folder
    revision: str | None  # the hub's commit
    sha256: str  # the digest of its weights

    @staticmethod
    def of(source: str) -> "Base":
        folder = locate(source)
        if Path(source).expanduser().is_dir() and not is_shipped(source):
            return Base(str(folder.resolve()), None, _weights_digest(folder))
        return Base(
            repository_of(source), None if is_shipped(source) else folder.name, _weights_digest(folder)
        )

    def locate(self, adapter: Path, *, weights: bool = True) -> Path:
        """Return the folder that has exactly these weights, which a hub cache or mirror may name differently.

        Without `weights`, none are downloaded or read, and so none are checked.
        """
        manifest = adapter / ADAPTER_MANIFEST
        sources = [f"{self.model}@{self.revision}", self.model] if self.revision else [self.model]
        missing = []
        for source in sorted(sources, key=lambda x: not is_at_hand(x, weights=weights)):  # downloads last
            try:
                folder = locate(source, weights=weights)
            except InputError as error:
                missing.append(error)
                continue
            if not weights or _weights_digest(folder) == self.sha256:
                return folder
        if missing:
            raise InputError(f"{manifest}: its base.model is needed, and is missing: {missing[-1]}")
        raise InputError(
            f"{self.model} has other weights than those on which {adapter} was trained; "
            f"restore them, or name their folder as base.model in {manifest}"
        )


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format_version: int = FORMAT_VERSION
    base: Base
    tokens: tuple[str, ...]  # the tokens that the adapter adds, in the order of their ids
    config: ModelConfig  # the config of the adapted model


def read_manifest(folder: Path) -> Manifest:
    fields = read_json(path := folder / ADAPTER_MANIFEST)
    if (version := fields.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise InputError(f"{path}: format version {version} is newer than this ucr reads; upgrade ucr")
    return build(Manifest, fields, path)


def locate_base(adapter: Path, *, weights: bool = True) -> Path:
    """Return the folder of an adapter's base model, which may itself be an adapter."""
    chain = [adapter.resolve()]
    while is_adapter(chain[-1]):
        base = read_manifest(chain[-1]).base.locate(chain[-1], weights=weights).resolve()
        if base in chain:
            raise InputError(f"{base / ADAPTER_MANIFEST}: this adapter is its own base; correct base.model")
        chain.append(base)
    return chain[1]


def _weights_digest(folder: Path) -> str:
    return digest_files(sorted(folder.glob("*.safetensors")))
