"""The part of a model that needs neither weights nor torch: its prompts, targets and token counts."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar, Self

from tokenizers import Tokenizer

from ucr.document import Block, Dialect, get_dialect
from ucr.document.dialects.hpd import branches
from ucr.document.dialects.quoting import QUOTED, any_of, quote
from ucr.errors import InputError
from ucr.model.cells import Cell
from ucr.model.config import ModelConfig

Size = tuple[int, int]  # width and height in pixels
PAGE = "<PAGE>"  # the page token, where a model has one
_TABLE_TAG = re.compile(
    r"</?(?:table|t[rdh])>"
)  # DeepSeek's tokenizer has these, and tables are written in them


class Processor(ABC):
    """Builds a family's prompts and training targets. Get one with `load_processor`.

    Each family has a subclass, which its `processor.py` names `PROCESSOR`.
    """

    model_types: ClassVar[tuple[str, ...]]  # the values of `model_type` in its released configs

    def __init__(self, config: ModelConfig, tokenizer: Tokenizer, folder: Path | None) -> None:
        """`folder` holds the checkpoint's other files, and is None for a preset."""
        super().__init__()
        self.config, self.tokenizer = config, tokenizer
        self.dialect = self.writer_of(config.dialect)

    @classmethod
    def recognises(cls, released: dict[str, Any]) -> bool:
        """Whether a released `config.json` is of this family."""
        return released.get("model_type") in cls.model_types

    @staticmethod
    @abstractmethod
    def translate_config(released: dict[str, Any]) -> dict[str, Any]:
        """Translate a released `config.json` into the fields of `ModelConfig`."""

    @abstractmethod
    def joint_prompt(self, sizes: Sequence[Size]) -> list[int]:
        """Return the family's own prompt for pages of these sizes, with one instruction for them all."""

    @abstractmethod
    def image_tokens(self, size: Size, pages_in_prompt: int) -> int:
        """Return the number of image tokens that `encode` gives for one page of this size."""

    @abstractmethod
    def image_cells(self, size: Size, pages_in_prompt: int) -> list[Cell]:
        """Return the area of the page that each image token covers."""

    @abstractmethod
    def shown_scale(self, size: Size, pages_in_prompt: int) -> float:
        """Return the factor by which a page of this size is scaled in the encoder's finest view of it."""

    @property
    def separates_pages(self) -> bool:
        """Whether a prompt of several pages is their single-page prompts, one after another."""
        return self.config.decoder.attention.scheme.separates_pages

    @property
    def takes_several_pages(self) -> bool:
        return self.separates_pages or self.config.multi_page_instruction is not None

    def pages_in_prompt(self, pages: int) -> int:
        """Return the `pages_in_prompt` to give `encode` and `image_tokens` for a sample of `pages` pages."""
        return 1 if self.separates_pages else pages

    def prompt(self, sizes: Sequence[Size]) -> list[int]:
        """Return the prompt for pages of these sizes.

        It needs no pixels, so samples can be packed before any image is read.
        """
        marker = self.config.decoder.page_token
        if marker is None or not self.separates_pages:
            return self.joint_prompt(sizes)
        tokens = []
        for size in sizes:
            # The last token is left out, because the marker that opens the page's output stands for it.
            tokens += [marker, *(token for token in self.joint_prompt([size])[:-1] if token != marker)]
        return tokens

    def add_tokens(self, tokens: list[str]) -> None:
        """Give the tokenizer these special tokens, at its next ids. The embeddings are left as they are."""
        self.tokenizer.add_special_tokens(tokens)
        vars(self).pop("_special", None)

    def config_for(self, dialect: str) -> ModelConfig:
        """Return this model's config for writing `dialect`, with the family's prompt for it."""
        return replace(self.config, dialect=dialect)

    def writer_of(self, dialect: str) -> Dialect:
        """Return the named dialect, as this family spells it."""
        return get_dialect(dialect)

    def reconfigure(self, config: ModelConfig) -> None:
        self.config, self.dialect = config, self.writer_of(config.dialect)

    def asking(self, prompt: str | None, dialect: str | None = None) -> Self:
        """Return a shallow copy with another instruction, and another dialect for its output.

        An argument that is None leaves that setting as it is.
        """
        config = replace(self.config, dialect=dialect or self.config.dialect)
        if prompt is not None:
            decoder = config.decoder
            for token in self.tokenize(prompt):
                if token in (decoder.image_token, decoder.page_token) or token >= decoder.vocab_size:
                    raise InputError(f"the prompt holds the token {self.detokenize([token])}; remove it")
            several = None if config.multi_page_instruction is None else prompt
            config = replace(config, instruction=prompt, multi_page_instruction=several)
        asking = copy(self)
        Processor.reconfigure(asking, config)
        return asking

    def switch_separator(self, separator: str) -> None:
        """Use `separator` as the page marker in targets, unless the model has a page token."""
        if self.dialect.page_marker and self.config.decoder.page_token is None:
            self.config = replace(self.config, page_separator=separator)

    @property
    def page_marker(self) -> str | None:
        if self.config.decoder.page_token is not None:
            return PAGE
        return self.config.page_separator or self.dialect.page_marker

    def tokenize(self, text: str) -> list[int]:
        """Tokenize text, recognising special tokens except where a dialect has quoted their spelling."""
        pieces = text.split(QUOTED)
        return [
            token for piece in pieces for token in self.tokenizer.encode(piece, add_special_tokens=False).ids
        ]

    def detokenize(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=False)

    def raw_output(self, tokens: Sequence[int]) -> str:
        """Decode tokens for the dialect's parser, quoting ordinary tokens that spell a special one."""
        ids, spellings = self._special
        parts = []
        for is_special, run in groupby(tokens, ids.__contains__):
            text = self.detokenize(list(run))
            parts.append(text if is_special else quote(text, spellings))
        raw = "".join(parts)
        if (
            self.config.decoder.page_token is None
            and (marker := self.page_marker)
            and self.dialect.page_marker
        ):
            # The marker is ordinary text too, but the model never writes it after a word and a space.
            return quote(raw, re.compile(rf"(?<=\S ){re.escape(marker)}")) if marker.startswith("<") else raw
        return raw

    @cached_property
    def _special(self) -> tuple[frozenset[int], re.Pattern[str]]:
        """The ids and the spellings of the tokens that no label's text may become."""
        special = {
            index: token.content
            for index, token in self.tokenizer.get_added_tokens_decoder().items()
            if (token.special or token.content.startswith("<")) and not _TABLE_TAG.fullmatch(token.content)
        }
        return frozenset(special), any_of(special.values())

    def marks_pages(self, pages: int) -> bool:
        """Whether the output for this many pages opens each with a marker.

        Without a page token, only several pages have markers.
        """
        return pages > 1 or self.config.decoder.page_token is not None

    def target(self, pages: Sequence[Sequence[Block]]) -> list[int]:
        """Return the tokens that the model should write for these pages, ending in EOS.

        With forks they are the layout branch and then each child from its <CHILD> on, each ending in EOS. A
        label's text never becomes a special token, whatever it spells.
        """
        dialect, marker = self.dialect.reserving(self._special[1]), self.page_marker
        if not self.marks_pages(len(pages)):
            text = dialect.write_page(pages[0])
        elif self.separates_pages or not dialect.page_marker:
            text = "".join((marker or "") + dialect.write_page(blocks) for blocks in pages)
        else:
            text = dialect.write(pages)
        text, *children = branches(text) if self.config.decoder.forks else [text]
        if marker and dialect.page_marker:
            text = text.replace(dialect.page_marker, marker)
        end = self.config.eos_token
        return [token for branch in (text, *children) for token in (*self.tokenize(branch), end)]

    def instruction(self, pages: int) -> str:
        if pages == 1:
            return self.config.instruction
        if self.config.multi_page_instruction is None:
            raise InputError(
                f"this model reads one page at a time, not {pages}; "
                "train it with split=pages, or with attention.positions=per_page"
            )
        return self.config.multi_page_instruction
