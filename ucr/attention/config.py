"""The switches of the attention rules. The defaults are the released models' values."""

from collections.abc import Mapping
from dataclasses import MISSING, asdict, dataclass, field, fields, make_dataclass, replace
from functools import cache
from typing import Annotated, Any, Self, get_type_hints

from annotated_types import Gt

from ucr.attention.positions import SCHEMES, Scheme
from ucr.attention.rules import Rule, code_digest, find_rule
from ucr.bounds import PositiveFloat, PositiveInt
from ucr.errors import InputError
from ucr.settings import build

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

    # A plugin's rule may have its own. They are stored with their defaults, in case the plugin changes those.
    settings: dict[str, Any] = field(default_factory=dict, hash=False)

    @classmethod
    def of(cls, keys: Mapping[str, Any]) -> Self:
        """From the keys under `attention`, among which a user gives the rule's own settings."""
        shared = {key: value for key, value in keys.items() if key in cls.__dataclass_fields__}
        own = {key: value for key, value in keys.items() if key not in shared}
        return build(cls, shared | {"settings": shared.get("settings", {}) | own}, "attention")

    def __post_init__(self) -> None:
        rule = find_rule(self.rule)
        if self.settings or rule.setting_names():
            checked = build(_settings_of(rule), self.settings, f"attention.rule={self.rule}")
            object.__setattr__(self, "settings", asdict(checked))
        if self.positions not in SCHEMES:
            raise InputError(
                f"attention.positions={self.positions!r} is unknown; choose one of {', '.join(SCHEMES)}"
            )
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
        return find_rule(self.rule)(self, **self.settings)

    @property
    def scheme(self) -> Scheme:
        """The scheme that `positions` names."""
        return SCHEMES[self.positions]

    @property
    def needs_page_token(self) -> bool:
        return self.visibility.selects or self.scheme.counts_pages

    def replace(self, **changes: Any) -> Self:
        """Another rule does not take over this one's own settings."""
        if changes.get("rule", self.rule) != self.rule:
            changes.setdefault("settings", {})
        return replace(self, **changes)

    def identity(self) -> dict[str, Any]:
        """All that decides the logits, by which stored results are told apart. For a plugin, its code too."""
        described = asdict(self)
        if digest := code_digest(self.rule):
            return described | {"code": digest}
        del described["settings"]  # our own rules have none, and results were stored without
        return described

    def __str__(self) -> str:
        return f"{self.visibility.describe()}, {self.positions} positions"


@cache
def _settings_of(rule: type[Rule]) -> type[Any]:
    """A dataclass of the rule's own fields, to check their values."""
    types = get_type_hints(rule, localns={"AttentionConfig": AttentionConfig}, include_extras=True)
    own = [x for x in fields(rule) if x.name in rule.setting_names()]
    for setting in own:
        if setting.name in AttentionConfig.__dataclass_fields__ or setting.default is MISSING:
            raise InputError(
                f"the setting {setting.name} of the rule {rule.name} needs a default, and a name that is no "
                "key of attention already"
            )
    return make_dataclass("Settings", [(x.name, types[x.name], x.default) for x in own])


def of_layer(value: PerLayer, layer: int) -> float:
    return value[layer] if isinstance(value, tuple) else value
