"""Delimited spans and brace groups, in linear time: lazy patterns are quadratic on unclosed delimiters."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

Delimiters = Sequence[tuple[str, str]]  # a pattern for the opener, and the literal closer

DISPLAY_MATHS = ((r"\$\$", "$$"), (r"\\\[", r"\]"))
INLINE_MATHS = ((r"\$", "$"), (r"\\\(", r"\)"))
MATHS = DISPLAY_MATHS + INLINE_MATHS

_ENCLOSED = re.compile(r"\$\$(.*)\$\$|\\\[(.*)\\\]|\\\((.*)\\\)|\$(.*)\$", re.S)
_BRACE = re.compile(r"\\.|[{}]", re.S)


class Span(NamedTuple):
    start: int
    end: int
    body: str
    kind: int = 0  # which of the delimiters


class Finder:
    """`str.find` for starts that never decrease. It reads the text once, and returns its length for none."""

    def __init__(self, text: str, needle: str) -> None:
        self.text, self.needle, self.found = text, needle, -1

    def __call__(self, start: int) -> int:
        if self.found < start:
            found = self.text.find(self.needle, start)
            self.found = len(self.text) if found < 0 else found
        return self.found


@cache
def _openers(patterns: tuple[str, ...]) -> tuple[re.Pattern[str], list[re.Pattern[str]]]:
    return re.compile("|".join(patterns)), [re.compile(pattern) for pattern in patterns]


def spans(text: str, delimiters: Delimiters, one_line: bool = False) -> Iterator[Span]:
    """From left to right, each opener up to its first closer. At one place, earlier delimiters win."""
    any_opener, openers = _openers(tuple(opener for opener, _ in delimiters))
    closers, line_end = [Finder(text, closer) for _, closer in delimiters], Finder(text, "\n")
    position = 0
    while found := any_opener.search(text, position):
        position = found.start() + 1
        for kind, (opener, closer) in enumerate(zip(openers, closers, strict=True)):
            if not (opened := opener.match(text, found.start())):
                continue
            if (end := closer(opened.end())) < (line_end(found.start()) if one_line else len(text)):
                position = end + len(closer.needle)
                yield Span(found.start(), position, text[opened.end() : end], kind)
                break


def rewrite(text: str, found: Iterator[Span] | Sequence[Span], replacement: Callable[[Span], str]) -> str:
    parts, position = [], 0
    for span in found:
        parts += [text[position : span.start], replacement(span)]
        position = span.end
    return "".join(parts) + text[position:]


def blank(span: Span) -> str:
    return " " * (span.end - span.start)


def outermost(text: str, opener: str, closer: str) -> Iterator[Span]:
    """Balanced spans between two patterns, which are part of the body. An unclosed one hides the rest."""
    depth = start = 0
    for mark in re.finditer(f"({opener})|{closer}", text):
        if mark[1]:
            start, depth = start if depth else mark.start(), depth + 1
        elif depth and not (depth := depth - 1):
            yield Span(start, mark.end(), text[start : mark.end()])


def closing_braces(text: str) -> dict[int, int]:
    """For each `{` that is closed, the position after its `}`."""
    opened, ends = [], {}
    for mark in _BRACE.finditer(text):
        if mark[0] == "{":
            opened.append(mark.start())
        elif mark[0] == "}" and opened:
            ends[opened.pop()] = mark.end()
    return ends


def delete_commands(text: str, command: str) -> str:
    """Delete each match of the pattern `command` together with the balanced group after it."""
    found, ends = list[Span](), None
    for mark in re.finditer(command + r"\s*(?=\{)", text):
        ends = closing_braces(text) if ends is None else ends
        if mark.end() in ends and not (found and mark.start() < found[-1].end):
            found.append(Span(mark.start(), ends[mark.end()], ""))
    return rewrite(text, found, lambda _: "")


def peel(text: str) -> str:
    """A trimmed formula without the maths delimiters that enclose it, in up to 8 pairs."""
    text = text.strip()
    for _ in range(8):
        if not (enclosed := _ENCLOSED.fullmatch(text)):
            break
        text = enclosed[enclosed.lastindex or 0].strip()
    return text


def without_delimiters(text: str) -> str:
    """Text with each span of maths replaced by its body between spaces."""
    return rewrite(text, spans(text, MATHS), lambda span: f" {span.body} ")
