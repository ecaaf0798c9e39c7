"""Find delimited spans and brace groups in linear time. Lazy regexes are quadratic on unclosed ones."""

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
    """A `str.find` for starts that never decrease, which scans the text once. A miss returns its length."""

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
    """Yield each span from an opener to its first closer, left to right. Earlier delimiters win ties."""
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
    """Yield the outermost balanced spans, delimiters included.

    An unclosed span hides the rest of the text.
    """
    depth = start = 0
    for mark in re.finditer(f"({opener})|{closer}", text):
        if mark[1]:
            start, depth = start if depth else mark.start(), depth + 1
        elif depth and not (depth := depth - 1):
            yield Span(start, mark.end(), text[start : mark.end()])


def closing_braces(text: str) -> dict[int, int]:
    """Map the position of each `{` that is closed to the position after its `}`."""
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
    """Strip white space and up to 8 enclosing pairs of maths delimiters from a formula."""
    text = text.strip()
    for _ in range(8):
        if not (enclosed := _ENCLOSED.fullmatch(text)):
            break
        text = enclosed[enclosed.lastindex or 0].strip()
    return text


def without_delimiters(text: str) -> str:
    """Replace each span of maths with its body between spaces."""
    return rewrite(text, spans(text, MATHS), lambda span: f" {span.body} ")
