"""The switches of the attention rules. The defaults are the released models' values."""

from dataclasses import dataclass
from typing import Literal

from ucr.bounds import PositiveFloat, PositiveInt
from ucr.errors import InputError

PerLayer = PositiveFloat | tuple[PositiveFloat, ...]


@dataclass(frozen=True, kw_only=True)
class AttentionConfig:
    rule: Literal["full", "swa", "rswa", "srswa"] = "full"
    window: PositiveInt = 128  # counts the query itself
    positions: Literal["absolute", "page2d"] = "absolute"

    # SR-SWA only.
    block_size: PositiveInt = 32
    top_k: PositiveInt = 12  # K, the remote blocks that a query reads
    page_gate: bool = True
    router_dim: PositiveInt = 128
    scale: PerLayer = 128.0  # s, the sharpness of the entmax prior
    floor: PerLayer = 1e-4  # lower bound on the prior before its logarithm
    sigma: PositiveFloat = 1.0  # divisor of the bias

    def __post_init__(self) -> None:
        if self.rule == "srswa" and self.window < self.block_size:
            raise InputError(
                f"attention.window={self.window} is less than attention.block_size={self.block_size}, "
                "so a remote block would reach into the future; raise the window"
            )
        if self.router_dim % 2:
            raise InputError(f"attention.router_dim={self.router_dim} must be even, to form rotary pairs")

    def __str__(self) -> str:
        window = "" if self.rule == "full" else f", window {self.window}"
        sieve = f", {self.top_k} blocks of {self.block_size}" if self.rule == "srswa" else ""
        return f"{self.rule}{window}{sieve}, {self.positions} positions"


def of_layer(value: PerLayer, layer: int) -> float:
    return value[layer] if isinstance(value, tuple) else value
