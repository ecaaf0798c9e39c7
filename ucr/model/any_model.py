"""The processor of a served model that ucr does not know. The server makes its tokens."""

from collections.abc import Sequence
from typing import Any, Self

from tokenizers import Tokenizer
from tokenizers.models import BPE

from ucr.model.cells import Cell
from ucr.model.config import FAMILIES, DecoderConfig, ModelConfig
from ucr.model.processor import Processor, Size

UNBOUNDED = 2**20  # so many tokens that only the server's own context limits a page
SHOWN_SIDE = 2048  # the longest side, in pixels, at which such a model is assumed to see a page


class AnyProcessor(Processor):
    """A processor that takes one page at a time. Only its config's instruction and dialect are meaningful."""

    @classmethod
    def of(cls, prompt: str, dialect: str) -> Self:
        sizes: dict[str, Any] = dict.fromkeys(
            ["hidden_size", "layers", "heads", "kv_heads", "head_dim", "mlp_size"], 1
        )
        config = ModelConfig(
            family=FAMILIES[0],
            decoder=DecoderConfig(vocab_size=1, context=UNBOUNDED, image_token=0, **sizes),
            vision={},
            dialect=dialect,
            instruction=prompt,
            bos_token=0,
            eos_token=0,
            max_page_tokens=UNBOUNDED,
        )
        return cls(config, Tokenizer(BPE()), None)

    @staticmethod
    def translate_config(released: dict[str, Any]) -> dict[str, Any]:
        return {}

    def joint_prompt(self, sizes: Sequence[Size]) -> list[int]:
        return []

    def image_tokens(self, size: Size, pages_in_prompt: int) -> int:
        return 0

    def image_cells(self, size: Size, pages_in_prompt: int) -> list[Cell]:
        return []

    def shown_scale(self, size: Size, pages_in_prompt: int) -> float:
        return min(SHOWN_SIDE / max(size), 1)
