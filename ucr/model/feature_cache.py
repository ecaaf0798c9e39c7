"""A disk cache of a frozen encoder's features, shared by parsing, labelling, training and evaluation."""

from functools import cached_property
from hashlib import sha256
from pathlib import Path

import torch
from PIL.Image import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ucr.model.base import Model
from ucr.model.weights import save_tensors
from ucr.store.files import replace_file
from ucr_kernels.transfer import upload


class FeatureCache:
    """Stores page features under a key of the encoder's weights, its preprocessing and the page's pixels.

    The weights are read at the first use, and must not change afterwards. With `int8`, the features are
    those of an encoder that multiplies in 8 bits.
    """

    def __init__(self, model: Model, folder: Path, *, int8: bool = False) -> None:
        self._model, self._folder, self._int8 = model, folder.expanduser(), int8

    def path(self, image: Image, pages_in_prompt: int) -> Path:
        """Return the path of the cache entry for an RGB image."""
        digest = sha256(repr(image.size).encode() + image.tobytes()).hexdigest()
        views = "alone" if pages_in_prompt == 1 else "among"
        return self._folder / self.encoder_key / digest[:2] / f"{digest[2:34]}-{views}.safetensors"

    def read(self, path: Path) -> Tensor | None:
        """Load an entry onto the model's device, or return None if it is absent or damaged."""
        features = self.read_on_host(path)
        return None if features is None else upload(features, self._model.decoder.device)

    def read_on_host(self, path: Path) -> Tensor | None:
        try:
            return load_file(path)["features"].clone()  # so that the file is not kept mapped
        except (OSError, SafetensorError, KeyError):
            return None

    def write(self, path: Path, features: Tensor) -> None:
        with replace_file(path) as partial:
            save_tensors({"features": features.contiguous()}, partial)

    @cached_property
    def encoder_key(self) -> str:
        key = sha256(self._model.preprocessing().encode())
        for weight in self._model.encoder.parameters():
            key.update(weight.detach().cpu().flatten().view(torch.uint8).numpy().data)
        return key.hexdigest()[:16] + ("-int8" if self._int8 else "")
