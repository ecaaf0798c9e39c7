"""A vendor's modelling code, which transformers runs under `trust_remote_code=True`. ucr only copies it."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ucr.errors import InputError
from ucr.model.adapter_files import locate_base
from ucr.model.sources import is_adapter, is_preset, locate, locate_code
from ucr.settings import build
from ucr.store.files import make_folder, read_json, write_json

SUBFOLDER = "remote_code"  # where a run's model keeps the code of its base
COMPANIONS = ("LICENSE", "chat_template.jinja")
OWN_KEYS = ("auto_map", "template")  # the keys of config.json that only the code reads
RELATIVE_IMPORT = re.compile(rb"^[ \t]*from \.(?:(\w+) import| import (\w+))", re.MULTILINE)


@dataclass(frozen=True)
class RemoteCode:
    fields: dict[str, Any]  # the fields of the config.json that came with the code
    files: dict[str, bytes]

    @property
    def config_keys(self) -> dict[str, Any]:
        return {key: self.fields[key] for key in OWN_KEYS if key in self.fields}

    def fits(self, fields: dict[str, Any]) -> bool:
        """Whether the code was written for such a config.

        Unlimited-OCR's code would skip SR-SWA's routers.
        """
        return _form(fields) == _form(self.fields)

    def write(self, folder: Path) -> None:
        for name, content in self.files.items():
            (folder / name).write_bytes(content)

    def keep_with(self, model: Path) -> None:
        """Store the code in a model's folder, so that a later export does not need the base model."""
        self.write(folder := make_folder(model / SUBFOLDER))
        write_json(folder / "config.json", self.fields)


def named_code(source: str | Path) -> RemoteCode:
    """Read the remote code of a folder or hub id, without fetching weights."""
    return _read(locate_code(source))


def inherited_code(source: str | Path) -> RemoteCode | None:
    """Return the remote code of a model or of its base model, or None if it is absent or incomplete."""
    if is_preset(source):
        return None
    with suppress(InputError):
        folder = locate(source, weights=False)
        while is_adapter(folder):
            folder = locate_base(folder, weights=False)
        return _read(folder)
    return None


def _read(folder: Path) -> RemoteCode:
    """Read only the modules that `auto_map` needs, since a folder may hold its owner's scripts too."""
    if (folder / SUBFOLDER).is_dir():
        folder /= SUBFOLDER
    fields = read_json(path := folder / "config.json")
    classes = build(dict[str, str], fields.get("auto_map") or {}, f"{path}: auto_map").values()
    wanted = [f"{name.rpartition('.')[0]}.py" for name in classes]
    if not wanted or not all(re.fullmatch(r"\w+\.py", name) for name in wanted):
        raise InputError(f"{path}: auto_map names no code in this folder; name the vendor's checkpoint")
    files: dict[str, bytes] = {}
    while wanted:
        if (name := wanted.pop()) not in files:
            files[name] = _content(folder / name)
            wanted += [f"{(a or b).decode()}.py" for a, b in RELATIVE_IMPORT.findall(files[name])]
    for name in COMPANIONS:
        with suppress(InputError):
            files[name] = _content(folder / name)
    return RemoteCode(fields, files)


def _content(path: Path) -> bytes:
    """Read a file, but refuse a link, which could leak a private file into a published export."""
    in_hub_cache = path.parent.parent.name == "snapshots" and "blobs" in path.resolve().parts
    if not path.is_file() or (path.resolve().name != path.name and not in_hub_cache):
        raise InputError(f"{path}: missing, or a link to another file; copy the vendor's own there")
    return path.read_bytes()


def _form(fields: dict[str, Any]) -> tuple[Any, bool]:
    return fields.get("architectures"), bool(fields.get("sparse_attention_config"))
