"""Weights on disk keep their family's released names. One mapping serves loading and saving."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from ucr.errors import InputError
from ucr.settings import build
from ucr.store.files import no_room, read_json

# A stored tensor is these views of our parameters, joined along dimension 0.
StoredTensors = dict[str, list[Tensor]]


def renamed(module: nn.Module, renamings: Sequence[tuple[str, str]]) -> StoredTensors:
    """Name a module's parameters by applying each (pattern, replacement) in turn.

    Parameters that end up with the same name are joined, in order.
    """
    stored: StoredTensors = {}
    for name, parameter in module.named_parameters():
        for pattern, replacement in renamings:
            name = re.sub(pattern, replacement, name)
        stored.setdefault(name, []).append(parameter.detach())
    return stored


def stored_shape(parts: list[Tensor]) -> tuple[int, ...]:
    return (sum(map(len, parts)), *parts[0].shape[1:])


def save_weights(tensors: StoredTensors, folder: Path, dtype: torch.dtype | None = None) -> None:
    def stored(part: Tensor) -> Tensor:
        return part.to("cpu", dtype if part.is_floating_point() else None)

    joined = {name: torch.cat([*map(stored, parts)]).contiguous() for name, parts in tensors.items()}
    save_tensors(joined, folder / "model.safetensors")


def save_tensors(tensors: dict[str, Tensor], path: Path, **metadata: str) -> None:
    try:
        save_file(tensors, path, metadata=metadata or {"format": "pt"})
    except SafetensorError as error:
        raise no_room(path.parent, error) from None
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors lets only the owner read, whatever the umask


class Checkpoint:
    """The safetensors files of a folder. Opening it reads only their headers."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.dtype = torch.bfloat16  # or float32, if bfloat16 cannot hold all the weights
        self._files: dict[str, Path] = {}
        for shard in _shards(folder):
            path = folder / shard
            if not path.is_file():
                raise InputError(f"{path}: no such file; weights must be in safetensors files, all present")
            try:
                with safe_open(path, "pt") as file:
                    for name in file.keys():  # noqa: SIM118
                        header = file.get_slice(name)
                        self.shapes[name] = tuple(header.get_shape())
                        if header.get_dtype() in ("F16", "F32", "F64"):
                            self.dtype = torch.float32
                        self._files[name] = path
            except (SafetensorError, OSError) as error:
                raise InputError(f"{path}: damaged or cut short ({error}); fetch or copy it again") from None

    def faults(self, tensors: StoredTensors, unused: str) -> dict[str, list[str]]:
        """List the tensors that are missing, misshapen, or neither wanted nor matched by `unused`."""
        found = self.shapes
        problems = {
            "missing": [name for name in tensors if name not in found],
            "misshapen": [
                f"{name} is {list(found[name])} and should be {list(stored_shape(parts))}"
                for name, parts in tensors.items()
                if name in found and found[name] != stored_shape(parts)
            ],
            "unexpected": [name for name in found if name not in tensors and not re.search(unused, name)],
        }
        return {kind: names for kind, names in problems.items() if names}

    def check(self, tensors: StoredTensors, unused: str) -> None:
        for kind, names in self.faults(tensors, unused).items():
            more = f" (and {len(names) - 1} more)" if len(names) > 1 else ""
            raise InputError(
                f"{self.folder}: {kind} tensor {names[0]}{more}; "
                "the weights and config.json must come from one checkpoint"
            )

    def load(self, tensors: StoredTensors) -> None:
        for name, parts in tensors.items():
            # An open file stays mapped, and would add its whole size to the resident memory.
            with safe_open(self._files[name], "pt") as file:
                pieces = file.get_tensor(name).split([len(part) for part in parts])
                for part, piece in zip(parts, pieces, strict=True):
                    part.copy_(piece)


def _shards(folder: Path) -> list[str]:
    index = folder / "model.safetensors.index.json"
    if (folder / "model.safetensors").exists() or not index.exists():
        return ["model.safetensors"]
    return sorted(
        {*build(dict[str, str], read_json(index).get("weight_map"), f"{index}: weight_map").values()}
    )
