"""The settings of the attention rules. The defaults are the released models' values."""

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
    # The name of the attention rule. It is `full`, `swa`, `rswa`, `srswa`, or a rule from a plugin.
    rule: str = "full"
    # The length of the sliding window in tokens, including the query itself.
    window: PositiveInt = 128
    # The scheme of rotary positions, which is `absolute`, `page2d` or `per_page`. In training, `auto` chooses
    # the scheme that suits the rule and the model.
    positions: str = "absolute"

    # The number of tokens in each of the KV-cache blocks that SR-SWA selects from.
    block_size: PositiveInt = 32
    # The number K of blocks outside the window that a query attends to under SR-SWA.
    top_k: PositiveInt = 12
    # Whether SR-SWA selects only among the image blocks of the page that is being transcribed. If this is
    # false, it selects among all blocks that have left the window, or under `per_page` in the whole prompt.
    page_gate: bool = True
    # The dimension of the queries and keys with which SR-SWA's routers score the blocks. It must be even.
    router_dim: PositiveInt = 128
    # The sharpness s of the entmax prior that SR-SWA computes from the routers' scores. Give one value, or a
    # list with a value for each layer.
    scale: PerLayer = 128.0
    # The lower bound on that prior, which is applied before its logarithm becomes an attention bias. Give one
    # value, or a list with a value for each layer.
    floor: PerLayer = 1e-4
    # The divisor of SR-SWA's attention bias. `inf` turns the bias off.
    sigma: Annotated[float, Gt(0)] = 1.0

    # The settings that a plugin's rule defines, which you set as `attention.NAME=VALUE`. The checkpoint
    # stores their defaults too, in case the plugin later changes them.
    settings: dict[str, Any] = field(default_factory=dict, hash=False)

    @classmethod
    def of(cls, keys: Mapping[str, Any]) -> Self:
        """Build the config from the keys under `attention`, which may include the rule's own settings."""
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
        """Return a copy with `changes`. Changing the rule drops the old rule's own settings."""
        if changes.get("rule", self.rule) != self.rule:
            changes.setdefault("settings", {})
        return replace(self, **changes)

    def identity(self) -> dict[str, Any]:
        """Return all settings that affect the logits, which identify stored results.

        For a plugin's rule they include a digest of its code.
        """
        described = asdict(self)
        if digest := code_digest(self.rule):
            return described | {"code": digest}
        del described["settings"]  # built-in rules have none, and stored results lack the key
        return described

    def __str__(self) -> str:
        return f"{self.visibility.describe()}, {self.positions} positions"


@cache
def _settings_of(rule: type[Rule]) -> type[Any]:
    """Build a dataclass of the rule's own fields, which is used to validate their values."""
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
