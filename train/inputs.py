"""What tells a run's model and data from others at the same paths, without loading either."""

from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from data_synth.dataset import MANIFEST
from ucr.model.sources import is_preset, model_identity

SHOWN = 8  # characters of a digest


def input_digests(model: str, data: Sequence[Path]) -> dict[str, str]:
    """By the names under which a run records them."""
    digests = {"data set": sha256(b"".join((folder / MANIFEST).read_bytes() for folder in data)).hexdigest()}
    if not is_preset(model):
        digests["base model's files"] = model_identity(model)
    return {name: digest[:SHOWN] for name, digest in digests.items()}
