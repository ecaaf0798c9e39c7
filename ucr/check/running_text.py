"""A block's lines as one text, in which each character is known by the word that it came from."""

from bisect import bisect_left, bisect_right
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import median

from rapidfuzz.distance import Indel
from rapidfuzz.fuzz import partial_ratio_alignment

from ucr.check.tokens import Token, code_tokens_of, joined, key_of, tokens_of
from ucr.document.blocks import STRUCK
from ucr.document.markdown.words import join_lines
from ucr.evidence.layout.columns import columns_of
from ucr.evidence.layout.lines import Line, rows_of
from ucr.evidence.words import Word, source_of, space_between, spelt


@dataclass(frozen=True)
class RunningText:
    text: str
    words: list[Word]
    starts: list[int]  # the offset of each word in the text
    is_exact_code: bool = False  # code from a text layer, in which every sign can be trusted

    @cached_property
    def tokens(self) -> list[Token]:
        return self.tokens_of(self.text)

    def tokens_of(self, text: str) -> list[Token]:
        return code_tokens_of(text) if self.is_exact_code else tokens_of(text)

    def after(self, start: int) -> "RunningText":
        return RunningText(self.text[start:], self.words, [at - start for at in self.starts])

    def words_in(self, start: int, end: int) -> list[Word]:
        if start >= end:
            return []
        return self.words[max(bisect_right(self.starts, start) - 1, 0) : bisect_left(self.starts, end)]


def running_text(lines: Sequence[Line], key: str, compounds: Container[str], is_code: bool) -> RunningText:
    """Join lines in the order that is nearest to the block's `key`, since a block may run over columns."""
    rows = rows_of(lines)
    text = _of_rows(rows, compounds, is_code)
    if len(rows) == 1 or is_code or key_of(text.text) == key:
        return text
    by_columns = [row for column in columns_of(lines, lines[0].height) for row in rows_of(column)]
    as_said = [[line] for line in sorted(lines, key=lambda line: _place(key_of(line.text), key))]
    orders = [text, *(_of_rows(order, compounds, is_code) for order in (by_columns, as_said))]
    distances = [Indel.distance(joined(order.tokens), key) for order in orders]
    distances[2] = 2 * distances[2] + 1  # it has no place for a line that the block lacks
    return orders[distances.index(min(distances))]


def _place(part: str, whole: str) -> int:
    found = partial_ratio_alignment(part, whole)
    return found.dest_start if found else 0


def _of_rows(rows: Sequence[Sequence[Line]], compounds: Container[str], is_code: bool) -> RunningText:
    text, words, starts = "", list[Word](), list[int]()
    if is_code:
        margin = min(row[0].words[0].box[0] for row in rows)
        pitch = max(median(line.width / line.letters for row in rows for line in row), 1)
    for row in rows:
        if is_code:
            text += "\n" * bool(text) + " " * round((row[0].words[0].box[0] - margin) / pitch)
        elif text and words[-1].is_struck and row[0].words[0].is_struck:
            text += " " + STRUCK
        elif text:
            kept, end, rest = text[:-80], text[-80:], row[0].text
            text = kept + join_lines([end, rest], compounds)[: -len(rest)]
        for line in row:
            text += " " * (line is not row[0])
            for last, word in pairwise([None, *line.words]):
                assert word
                text += space_between(last, word) if last else ""
                starts.append(len(text))
                words.append(word)
                # Two dollars of the page's own must not open a formula.
                text += spelt(word) if word.script or is_code else spelt(word).replace("$", r"\$")
    return RunningText(text, words, starts, is_code and source_of(words) == "text_layer")
