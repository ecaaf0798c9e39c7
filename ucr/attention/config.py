"""The switches of the attention rules. The defaults are the released models' values."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

from annotated_types import Gt

from ucr.attention.positions import SCHEMES, Scheme
from ucr.attention.rules import RULES, Rule
from ucr.bounds import PositiveFloat, PositiveInt
from ucr.errors import InputError

PerLayer = PositiveFloat | tuple[PositiveFloat, ...]
NO_BIAS = 1e30  # as `sigma`, it leaves less of the bias than float32 can add to a logit


@dataclass(frozen=True, kw_only=True)
class AttentionConfig:
    rule: str = "full"
    window: PositiveInt = 128  # counts the query itself
    positions: str = "absolute"

    # SR-SWA only.
    block_size: PositiveInt = 32
    top_k: PositiveInt = 12  # K, the remote blocks that a query reads
    page_gate: bool = True
    router_dim: PositiveInt = 128
    scale: PerLayer = 128.0  # s, the sharpness of the entmax prior
    floor: PerLayer = 1e-4  # lower bound on the prior before its logarithm
    sigma: Annotated[float, Gt(0)] = 1.0  # divisor of the bias, which inf switches off

    def __post_init__(self) -> None:
        for key, known in (("rule", RULES), ("positions", SCHEMES)):
            if (name := getattr(self, key)) not in known:
                raise InputError(f"attention.{key}={name!r} is unknown; choose one of {', '.join(known)}")
        self.visibility.check()
        if self.scheme.separates_pages and not self.visibility.reads_prompt:
            raise InputError(
                f"under attention.rule={self.rule} and attention.positions={self.positions} the output "
                "would never see its page; choose other positions"
            )
        if self.router_dim % 2:
            raise InputError(f"attention.router_dim={self.router_dim} must be even, to form rotary pairs")

    @property
    def visibility(self) -> Rule:
        """The rule that `rule` names, with these settings."""
        return RULES[self.rule](self)

    @property
    def scheme(self) -> Scheme:
        """The scheme that `positions` names."""
        return SCHEMES[self.positions]

    @property
    def needs_page_token(self) -> bool:
        return self.visibility.selects or self.scheme.counts_pages

    def replace(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def __str__(self) -> str:
        return f"{self.visibility.describe()}, {self.positions} positions"


def of_layer(value: PerLayer, layer: int) -> float:
    return value[layer] if isinstance(value, tuple) else value
