"""A sample as a model will be trained on it, for token budgets and for the report."""

from collections.abc import Sequence
from typing import Protocol

from ucr.document import Block, get_dialect
from ucr.errors import InputError
from ucr.model.sources import is_preset
from ucr.model.unlimited.nano_tokenizer import SPECIAL_TOKENS, WORDS, nano_tokenizer

BASE_PAGE = 273  # image tokens


class Tokens(Protocol):
    """The part of `ucr.model.base.Model` that needs no weights."""

    def prompt(self, sizes: Sequence[tuple[int, int]]) -> list[int]: ...
    def target(self, pages: Sequence[Sequence[Block]]) -> list[int]: ...
    def detokenize(self, tokens: Sequence[int]) -> str: ...


class NanoTokens:
    """nano's tokens, without the seconds that importing torch takes. Text takes a token a byte."""

    def __init__(self) -> None:
        self._tokenizer = nano_tokenizer()

    def prompt(self, sizes: Sequence[tuple[int, int]]) -> list[int]:
        bos, _, image, page = range(4)
        return [bos, *([page] + [image] * BASE_PAGE) * len(sizes), *self._tokenizer.encode(WORDS[0]).ids]

    def target(self, pages: Sequence[Sequence[Block]]) -> list[int]:
        tokens = self._tokenizer.encode(get_dialect("unlimited-2").write(pages)).ids
        eos, marker = map(SPECIAL_TOKENS.index, ("<eos>", "<PAGE>"))
        if tokens.count(marker) != len(pages) or eos in tokens:
            raise InputError("the text holds the model's page marker or end token; remove it from the label")
        return [*tokens, eos]

    def detokenize(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(tokens, skip_special_tokens=False)


def load_tokens(model: str | None, separator: str = "<PAGE>") -> Tokens:
    """Of a folder or a hub id, or by default of nano."""
    if model is None or (model == "nano" and is_preset(model)):
        return NanoTokens()
    from ucr.model.loading import load_without_weights

    loaded = load_without_weights(model)
    loaded.switch_separator(separator)
    return loaded
