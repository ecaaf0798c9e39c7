"""The lines of a column as paragraphs, and what kind of block each is."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ucr.document.markdown.words import is_spaced, join_lines
from ucr.evidence.layout.lines import Body, Line

BULLETS = "•●▪■◦○◆►‣⁃"
MARKER = re.compile(rf"(?P<bullet>[{BULLETS}✓·]\s*+|[-–*]\s++)|(?:\d{{1,2}}[.)]|\(\w{{1,3}}\))\s++")
CAPTION = re.compile(
    r"(?i:fig(?:ure|\.)?|tab(?:le|elle|\.)|abb(?:ildung|\.)|listing)\s*[A-Z]?\d[\d.-]*+"
    r"(?:(?<=\.)|\s*[:：]|\s+[A-Z]|$)|[图表]\s*\d[\d.-]*+(?![中所是为给的])"
)
_SECTION = re.compile(r"(?:\d{1,2}|[A-Z](?=\.))((?:\.\d{1,2})*+)\.?(?:\s++|(?=[\u4e00-\u9fff]))[^\W\d]")
LEADER = re.compile(r"(?:[.·…] ?){3}")  # of a table of contents
_SENTENCE_END = re.compile(r"[.!?:。！？：][\"'”’)）]*$")


def paragraphs_of(lines: Sequence[Line], body: Body, compounds: str) -> Iterator[Line]:
    """Group a column's lines into paragraphs, each with a label."""
    steps = [b.middle - a.middle for a, b in pairwise(lines) if min(a.letters, b.letters) >= 20]
    steps = [step for step in steps if 0.6 * body.height < step < 3 * body.height]
    usual = sorted(steps)[len(steps) // 3] if len(steps) >= 3 else 1.15 * body.height
    margin = max(line.right for line in lines)
    groups: list[list[Line]] = []
    for line in lines:
        if groups and _goes_on(groups[-1], line, body, usual, margin):
            groups[-1].append(line)
        else:
            groups.append([line])
    for index, group in enumerate(groups):
        if group[0].label:
            yield group[0]
            continue
        label, right = _kind(group, body, _is_set_apart(groups, index, body)), _right(group, margin)
        runs = [[group[0].text]]
        for before, line in pairwise(group):
            if label == "text" and _stops_short(before, line, right):  # as in an address, a poem or code
                runs.append([])
            runs[-1].append(line.text)
        yield Line.of(group, "\n".join(join_lines(run, compounds) for run in runs), label)


def _goes_on(group: list[Line], line: Line, body: Body, usual: float, margin: float) -> bool:
    """Whether `line` continues the paragraph `group`.

    `usual` is the distance from one line of a paragraph to the next, and `margin` is the column's right edge.
    """
    last = group[-1]
    if last.label or line.label or line.left > last.right or line.right < last.left:
        return False
    large = max(min(last.height, line.height) / body.height, 1) if is_prominent(last, body) else 1
    if line.middle - last.middle > 1.25 * usual * large:
        return False
    ended, mid_sentence = bool(_SENTENCE_END.search(last.text)), line.text[0].islower()
    short = _stops_short(last, line, _right([*group, line], margin))
    marker = MARKER.match(line.text)
    if (marker and (marker["bullet"] or ended or short)) or (CAPTION.match(line.text) and (ended or short)):
        return False
    if is_prominent(last, body) != is_prominent(line, body) and (short or ended) and not mid_sentence:
        return False
    shift = line.left - last.left
    if abs(line.centre - last.centre) < body.height / 2 < abs(shift):
        return not (ended and abs(shift) > 2 * body.height)  # centred
    if short and (ended or shift > body.height / 2):
        return False
    # A first line may be indented or hang, and text may flow around a figure.
    return len(group) == 1 or abs(shift) < body.height / 2 or (mid_sentence and not ended)


def _right(group: list[Line], margin: float) -> float:
    """Return a paragraph's right margin. A quotation or abstract has its own, which only long lines show."""
    return max(line.right for line in group) if any(line.letters >= 35 for line in group) else margin


def _stops_short(line: Line, following: Line, right: float) -> bool:
    """Whether the next word would have fitted."""
    word = len(following.text.split(" ")[0]) if is_spaced(following.text[0]) else 2
    return (
        not line.text.endswith("-") and right - line.right > (word + 3) * following.width / following.letters
    )


def is_prominent(line: Line, body: Body) -> bool:
    if body.stroke:
        return line.stroke > 1.2 * body.stroke or (
            line.stroke > 1.08 * body.stroke and line.height > 1.3 * body.height
        )
    return line.height > 1.3 * body.height


def _is_set_apart(groups: list[list[Line]], index: int, body: Body) -> bool:
    """Whether it is a short line between paragraphs, nearer to the next, as a heading in italics is."""
    if not (0 < index < len(groups) - 1 and len(groups[index]) == 1 and len(groups[index + 1]) > 1):
        return False
    before, line, after = groups[index - 1][-1], groups[index][0], groups[index + 1][0]
    above, below = line.top - before.bottom, after.top - line.bottom
    is_name = (
        line.text[0].isupper() and not re.search(r"[:=<>@!?]", line.text) and line.width < 0.6 * after.width
    )
    is_spaced_out = above > max(below, 0.8 * body.height) and below > 0.3 * body.height
    return is_name and is_spaced_out and abs(line.left - after.left) < 2 * body.height


def _kind(group: list[Line], body: Body, is_set_apart: bool) -> str:
    text = " ".join(line.text for line in group)
    if CAPTION.match(text):
        return "image_caption"
    name = text.lstrip("0123456789. ") if title_level(text) else text
    wordy = sum(map(str.isalpha, name)) >= max(2, len(name) / 2) and "=" not in text
    subsection = len(group) == 1 and (title_level(text) or 0) > 2 and not text[-1].isdigit()
    prominent = subsection or is_set_apart or all(is_prominent(line, body) for line in group)
    if len(group) <= 3 and wordy and prominent and text[-1] not in ".,;:。，；：" and not LEADER.search(text):
        return "title"
    return "list_item" if MARKER.match(text) else "text"


def level_of(title: Line, body: Body) -> int:
    return title_level(title.text) or (1 if title.size > 1.35 * body.size else 2)


def title_level(text: str) -> int | None:
    """Return a title's level from its section number.

    Level 1 is the document's title, so "2.1 Data" has level 3.
    """
    match = _SECTION.match(text)
    return min(2 + match[1].count("."), 6) if match else None
