"""Count each page's tokens, to build samples that fill a packed sequence. A set stores the counts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from hashlib import sha256

import numpy as np

from data_synth.join import Joining
from data_synth.rows import PageRow, row_blocks
from ucr.console import progress_bar
from ucr.dataset.table import PageTable
from ucr.document import Block
from ucr.errors import InputError
from ucr.model.config_files import load_processor
from ucr.model.processor import Processor, Size
from ucr.nano import pages as nano
from ucr.runtime.workers import in_order

CHUNK = 500  # pages that a worker counts at a time
FEW_PAGES = 2000  # up to so many pages, counting is quicker than starting workers


class TokenCounter:
    def __init__(self, model: str | None, separator: str) -> None:
        self.processor: Processor = load_processor(model or "nano")
        self.processor.switch_separator(separator)
        self._model, self._separator = model, separator

    @property
    def identity(self) -> str:
        """A digest of the config and tokenizer. Stored counts hold for any model with the same one."""
        spelling = repr((self.processor.config, self.processor.tokenizer.to_str()))
        return sha256(spelling.encode()).hexdigest()[:16]

    @property
    def frame(self) -> int:
        """The number of a sample's tokens that belong to no page: the instruction and EOS."""
        two, three = (self._length([(1, 1)] * count, [()] * count) for count in (2, 3))
        return 3 * two - 2 * three

    def check(self, row: PageRow) -> None:
        if self._model is None and (row["width"], row["height"]) != nano.SIZE:
            raise InputError(
                "max_tokens counts a model's tokens; name the model that will be trained as model="
            )

    def count(self, pages: PageTable, workers: int) -> PageTable:
        """Fill the index's column `tokens` where it is empty."""
        tokens = pages.index["tokens"].fill_null(0).to_numpy().copy()
        missing = np.flatnonzero(pages.index["tokens"].is_null().to_numpy())
        chunks = [missing[start : start + CHUNK] for start in range(0, len(missing), CHUNK)]
        work = partial(_count, self._model, self._separator) if len(missing) > FEW_PAGES else self.shares
        counted = in_order(work, map(pages.take, chunks), workers if len(missing) > FEW_PAGES else 0)
        with progress_bar() as bar:
            task = bar.add_task("counting tokens", total=len(missing), note="pages")
            for chunk, counts in zip(chunks, counted, strict=True):
                tokens[chunk] = counts
                bar.advance(task, len(chunk))
        return pages.with_columns(tokens=tokens)

    def shares(self, pages: PageTable) -> list[int]:
        """Return the tokens that each page adds to a sample of several pages.

        A page's views may differ there. The larger count, with or without its links, is taken.
        """
        frame, shares = self.frame, []
        for row in pages.rows():
            self.check(row)
            blocks, size = row_blocks(row), (row["width"], row["height"])
            unlinked = tuple(replace(block, continues=False, appends=False) for block in blocks)
            pair = max(self._length([size] * 2, [page] * 2) for page in {blocks, unlinked})
            shares.append((pair - frame) // 2 + 1)  # the newline that only the last page lacks
        return shares

    def too_long(self, pages: PageTable, max_tokens: int) -> Iterator[tuple[int, int]]:
        """Yield the index and length of each page that does not fit a sample even alone."""
        prompt, shares = cache(lambda size: len(self.processor.prompt([size]))), pages.column("tokens")
        for numbers, found in pages.scan(["width", "height"]):
            sizes = list(zip(found["width"].to_pylist(), found["height"].to_pylist(), strict=True))
            # A page's share holds its target, so only a page that fails this bound is tokenised again.
            for page in numbers[np.array(list(map(prompt, sizes))) + shares[numbers] > max_tokens]:
                row = pages.row(page)
                if (alone := self._length([(row["width"], row["height"])], [row_blocks(row)])) > max_tokens:
                    yield int(page), alone

    def _length(self, sizes: Sequence[Size], pages: Sequence[Sequence[Block]]) -> int:
        return len(self.processor.prompt(sizes)) + len(self.processor.target(pages))


def counter_for(joining: Joining) -> TokenCounter:
    return TokenCounter(joining.model, joining.separator)


_worker_counter = cache(TokenCounter)


def _count(model: str | None, separator: str, pages: PageTable) -> list[int]:
    return _worker_counter(model, separator).shares(pages)
