"""Digests that tell a run's model and data from others at the same paths, without loading either."""

from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from ucr.attention.rules import code_digest
from ucr.dataset.format import FORMAT_VERSION, MANIFEST, read_manifest
from ucr.dataset.sources import locate_dataset
from ucr.model.sources import is_preset, model_identity

SHOWN = 8  # characters of a digest


def input_digests(model: str, data: Sequence[Path]) -> dict[str, str]:
    """Return the digests of the data and the base model, keyed by the names that a run records."""
    digests = {"data set": sha256(b"".join(_identity(locate_dataset(source)) for source in data)).hexdigest()}
    if not is_preset(model):
        digests["base model's files"] = model_identity(model)
    return {name: digest[:SHOWN] for name, digest in digests.items()}


def rule_digest(rule: str | None) -> dict[str, str]:
    """Return the digest of a plugin rule's code, so that a run does not resume after the code has changed."""
    digest = rule and code_digest(rule)
    return {"attention rule's code": digest} if digest else {}


def _identity(folder: Path) -> bytes:
    """Identify a data set by content, not path, so that a run can resume on a packed or uploaded copy."""
    manifest = read_manifest(folder)
    if manifest["format_version"] != FORMAT_VERSION:
        return (folder / MANIFEST).read_bytes()
    return manifest.get("replaces", f"{manifest['digest']} {manifest['recipe'].get('separator')}").encode()
