"""The benchmark's tests, as its JSONL files define them. Each states one fact about a page."""

import json
import re
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)
from rapidfuzz import fuzz

from eval.olmocr.maths import has_formula
from eval.olmocr.tables import Grid, html_tables, pipe_tables
from eval.olmocr.text import contains, normalise, starts_of
from eval.scorer.cut.markdown import images
from eval.scorer.scan import rewrite, spans
from eval.scoring import read_markdown
from ucr.errors import InputError
from ucr.settings import field_error

_FOREIGN = re.compile(
    "[\u3040-\u30ff\u4e00-\u9fff\U0001f1e0-\U0001f1ff\U0001f300-\U0001f64f\U0001f680-\U0001f6ff]"
)
_RAISED_DIGITS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_LONGEST_REPEAT = 5  # characters


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty")
    return text


def _inside(name: str) -> str:
    if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
        raise ValueError("it must be a path within pdfs/")
    return name


Filled = Annotated[str, AfterValidator(_filled)]
Text = Annotated[str, AfterValidator(normalise)]
FilledText = Annotated[Text, AfterValidator(_filled)]


class Fact(BaseModel, extra="forbid", frozen=True):
    pdf: Annotated[Filled, AfterValidator(_inside)]
    page: PositiveInt
    id: Filled
    type: str
    max_diffs: NonNegativeInt = 0
    checked: str | None = None  # the bench runs a test whatever this says
    url: str | None = None

    @abstractmethod
    def holds_in(self, markdown: str) -> bool: ...

    def describe(self) -> str:
        own = self.model_dump(exclude=set(Fact.model_fields), exclude_defaults=True)
        return " ".join([self.type, *(f"{key}={value!r}" for key, value in own.items() if value != "")])


class Presence(Fact, frozen=True):
    """Tests that a text is `present` in the output, or `absent` from it."""

    text: FilledText
    case_sensitive: bool = True
    first_n: NonNegativeInt | None = None  # look only at so many characters at the start, and at the end
    last_n: NonNegativeInt | None = None

    def holds_in(self, markdown: str) -> bool:
        wanted, text = (x if self.case_sensitive else x.lower() for x in (self.text, normalise(markdown)))
        if self.first_n or self.last_n:
            text = text[: self.first_n or 0] + (text[-self.last_n :] if self.last_n else "")
        return contains(text, wanted, self.max_diffs) == (self.type == "present")


class Order(Fact, frozen=True):
    before: FilledText
    after: FilledText

    @model_validator(mode="after")
    def _is_specific(self) -> "Order":
        if self.max_diffs > min(len(self.before), len(self.after)) // 2:
            raise ValueError("max_diffs is over half the length of a text, which would match anywhere")
        return self

    def holds_in(self, markdown: str) -> bool:
        before, after = (starts_of(x, normalise(markdown), self.max_diffs) for x in (self.before, self.after))
        return bool(before and after) and before[0] < after[-1]


class Table(Fact, frozen=True):
    cell: Text
    up: Text | None = None
    down: Text | None = None
    left: Text | None = None
    right: Text | None = None
    top_heading: Text | None = None
    left_heading: Text | None = None
    ignore_markdown_tables: bool = False

    def holds_in(self, markdown: str) -> bool:
        grids = html_tables(markdown) + ([] if self.ignore_markdown_tables else pipe_tables(markdown))
        return any(
            self._is_like(self.cell, text) and self._fits(grid, row, column)
            for grid in grids
            for row, cells in enumerate(grid.rows)
            for column, text in enumerate(cells)
        )

    def _fits(self, grid: Grid, row: int, column: int) -> bool:
        """Return whether a cell has the expected neighbours and headings.

        Quirk: a neighbour that would lie outside the table counts as right.
        """
        around = ((self.up, -1, 0), (self.down, 1, 0), (self.left, 0, -1), (self.right, 0, 1))
        for wanted, down, right in around:
            is_inside = 0 <= row + down < len(grid.rows) and 0 <= column + right < len(grid.rows[0])
            if wanted and is_inside and not self._is_like(wanted, grid.rows[row + down][column + right]):
                return False
        top, left = grid.top_headings(row, column), grid.left_headings(row, column)
        return self._heads(self.top_heading, *top) and self._heads(self.left_heading, *left)

    def _heads(self, wanted: str | None, marked: list[str], others: list[str]) -> bool:
        """Return whether a cell has the wanted heading.

        Quirk: the other cells are tried only if no marked heading shares a character with it.
        """
        if not wanted:
            return True
        related = [text for text in marked if fuzz.ratio(wanted, normalise(text))]
        return any(self._is_like(wanted, text) for text in related or others)

    def _is_like(self, wanted: str, cell: str) -> bool:
        return fuzz.ratio(wanted, normalise(cell)) / 100 >= max(1 - self.max_diffs / max(len(wanted), 1), 0.5)


class Formula(Fact, frozen=True):
    math: Filled
    ignore_dollar_delimited: bool = False

    def holds_in(self, markdown: str) -> bool:
        return has_formula(markdown, self.math, with_dollars=not self.ignore_dollar_delimited)


class Baseline(Fact, frozen=True):
    """Tests that the output has text, does not end in a loop, and has no Chinese, Japanese or emoji.

    With `max_length`, it tests that the page is blank instead.
    """

    max_length: NonNegativeInt | None = None  # letters and digits, of a page that is blank
    max_length_skips_image_alt_tags: bool = False
    max_repeats: NonNegativeInt = 30
    check_disallowed_characters: bool = True

    def holds_in(self, markdown: str) -> bool:
        if self.max_length is not None:
            if self.max_length_skips_image_alt_tags:
                markdown = rewrite(markdown, images(markdown), lambda _: "")
            return sum(map(str.isalnum, markdown)) <= self.max_length
        text = re.sub(r"\s+", " ", markdown)
        sizes = (size for size in range(1, _LONGEST_REPEAT + 1) if size * (self.max_repeats + 1) <= len(text))
        loops = any(text.endswith(text[-size:] * (self.max_repeats + 1)) for size in sizes)
        is_foreign = self.check_disallowed_characters and _FOREIGN.search(text)
        return any(map(str.isalnum, text)) and not loops and not is_foreign


class Format(Fact, frozen=True):
    """Tests that a text is set as a heading, in bold or in italics, in Markdown or in HTML."""

    text: FilledText
    format: Literal["heading", "bold", "italic"]
    case_sensitive: bool = True

    def holds_in(self, markdown: str) -> bool:
        fold = str if self.case_sensitive else str.lower
        return any(contains(fold(normalise(x)), fold(self.text), self.max_diffs) for x in self._set(markdown))

    def _set(self, markdown: str) -> list[str]:
        tags = {"heading": "h1 h2 h3 h4 h5 h6", "bold": "b strong", "italic": "i em"}[self.format].split()
        delimiters = [(rf"<{tag}(?:\s[^<>]*+)?>", f"</{tag}>") for tag in tags]
        found = [span.body for span in spans(markdown, delimiters)]
        if self.format == "heading":
            return found + re.findall(r"^#{1,6}[ \t]++(.+)", markdown, re.M)
        if self.format == "italic":
            markdown = markdown.replace("**", "").replace("__", "")
        marks = ("**", "__") if self.format == "bold" else ("*", "_")
        delimiters = [(re.escape(mark) + r"(?=\S)", mark) for mark in marks]
        return found + [span.body for span in spans(markdown, delimiters, one_line=True)]


class Footnote(Fact, frozen=True):
    """Tests that a marker is raised or written as `[^1]`, and stands directly between the given texts."""

    marker: Annotated[str, Field(pattern=r"^\S+$")]
    appears_before_marker: Text | None = None
    appears_after_marker: Text | None = None

    def holds_in(self, markdown: str) -> bool:
        marker = re.escape(self.marker)
        spellings = [rf"\[\^{marker}\](?!:)", rf"<sup(?:\s[^<>]*+)?>{marker}</sup>"]
        if re.fullmatch("[0-9]+", self.marker):
            raised = "0123456789".translate(_RAISED_DIGITS)
            spellings.append(f"(?<![{raised}]){self.marker.translate(_RAISED_DIGITS)}(?![{raised}])")
        before, after = (
            _letters(text or "") for text in (self.appears_before_marker, self.appears_after_marker)
        )
        reach = 200 + 4 * max(len(before), len(after))
        return any(
            self._opens(_letters(markdown[max(found.start() - reach, 0) : found.start()])[::-1], before[::-1])
            and self._opens(_letters(markdown[found.end() : found.end() + reach]), after)
            for found in re.finditer("|".join(spellings), markdown, re.I)
        )

    def _opens(self, text: str, wanted: str) -> bool:
        return not wanted or fuzz.ratio(wanted, text[: len(wanted)]) / 100 >= 1 - self.max_diffs / len(wanted)


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, normalise(text).lower()))


TYPES: dict[str, type[Fact]] = {
    "present": Presence,
    "absent": Presence,
    "order": Order,
    "table": Table,
    "math": Formula,
    "baseline": Baseline,
    "format": Format,
    "footnote": Footnote,
}


def read_facts(path: Path) -> Iterator[Fact]:
    seen = set()
    for number, line in enumerate(read_markdown(path).split("\n"), 1):
        if not line.strip():
            continue
        where = f"{path}: line {number}"
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{where}: not valid JSON ({error}); put one test on each line") from None
        if not isinstance(record, dict) or str(record.get("type")) not in TYPES:
            raise InputError(f"{where}: a test needs a type, which is one of {', '.join(TYPES)}")
        try:
            fact = TYPES[record["type"]].model_validate(record)
        except ValidationError as errors:
            raise InputError(f"{where}: {field_error(errors)}") from None
        if fact.id in seen:
            raise InputError(f"{where}: an earlier test has the id {fact.id}; give each its own")
        seen.add(fact.id)
        yield fact
