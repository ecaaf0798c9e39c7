"""The schemes of rotary positions, by name. They import no torch, so that a config is checked at once."""

from ucr.attention.positions.absolute import Absolute
from ucr.attention.positions.base import Scheme
from ucr.attention.positions.page2d import Page2d
from ucr.attention.positions.per_page import PerPage

__all__ = ["SCHEMES", "Absolute", "Page2d", "PerPage", "Scheme"]

SCHEMES: dict[str, Scheme] = {scheme.name: scheme for scheme in (Absolute(), Page2d(), PerPage())}
