"""The base class of the schemes of rotary positions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from torch import Tensor

    from ucr.attention.layout import Layout


class Scheme(ABC):
    name: ClassVar[str]
    # Whether a position follows from a token's page and its offset there. The model then needs a <PAGE>
    # token, and keys stay valid in a later prompt.
    counts_pages: ClassVar[bool] = False
    # Whether each page has a whole single-page prompt of its own, and is read apart from the others.
    separates_pages: ClassVar[bool] = False

    @abstractmethod
    def angles(self, layout: Layout, pairs: Tensor, theta: float) -> Tensor:
        """Return the rotation angle [T, P] of each pair of channels. `pairs` is 0 to P - 1, in float32."""
