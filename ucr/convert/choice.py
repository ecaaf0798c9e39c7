"""The model that a command uses, which is either loaded here or at a server."""

import logging
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ucr.engine.options import TIMEOUT
from ucr.engine.remote import Served, connect
from ucr.errors import InputError
from ucr.model.base import Model
from ucr.model.config import ImageMode, Kernels
from ucr.model.loading import load_model
from ucr.model.sources import model_identity

log = logging.getLogger(__name__)


class Opened(NamedTuple):
    model: Model | Served
    name: str
    identity: str  # distinguishes its weights from other models'
    device_type: str  # or "server"


@dataclass(frozen=True, kw_only=True)
class ModelChoice:
    """The options that `ucr parse`, `ucr serve`, evaluation and labelling share."""

    model: str
    prompt: str | None = None
    dialect: str | None = None
    image_mode: ImageMode | None = None
    server: str | None = None
    timeout: float = TIMEOUT

    # For a model that is loaded here.
    device: str | None = None
    dtype: str | None = None
    forks: bool | None = None
    kernels: Kernels = "auto"

    def open(self) -> Opened:
        if self.server is None:
            dtype = getattr(torch, self.dtype) if self.dtype else None
            loaded = load_model(
                self.model,
                device=self.device,
                dtype=dtype,
                image_mode=self.image_mode,
                forks=self.forks,
                kernels=self.kernels,
            )
            log.info("%s: %s", self.model, loaded.decoder.describe())
            asked = loaded.asking(self.prompt, self.dialect)
            return Opened(asked, self.model, model_identity(self.model), loaded.decoder.device.type)
        for name in ("device", "dtype", "forks", "kernels"):
            if getattr(self, name) != getattr(ModelChoice, name):
                raise InputError(f"{name} is the server's to choose; leave it out")
        served = connect(
            self.model,
            self.server,
            prompt=self.prompt,
            dialect=self.dialect,
            image_mode=self.image_mode,
            timeout=self.timeout,
        )
        log.info("%s: served as %s", self.model, served.entry["id"])
        return Opened(served, self.model, served.identity, "server")
