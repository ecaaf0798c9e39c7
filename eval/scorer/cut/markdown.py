"""Cut Markdown into elements, with the same steps as the official scorers."""

import re
from collections.abc import Iterator

from eval.scorer.cut import extras
from eval.scorer.cut.elements import Element, Kind
from eval.scorer.cut.pipe_tables import rewrite_pipe_tables
from eval.scorer.limits import Limits
from eval.scorer.profiles import Profile
from eval.scorer.scan import INLINE_MATHS, MATHS, Finder, Span, blank, outermost, rewrite, spans

_OPENING_FENCE = re.compile(r"^```(?:markdown|html|latex)\n?", re.M)
_CLOSING_FENCE = re.compile(r"```\n?$", re.M)
_WRAPPERS = (r"\\title\s*\{", r"\\text\s*\{", r"\\section\*?\{")
_DOLLARS = (MATHS[0], *INLINE_MATHS)


def images(text: str) -> Iterator[Span]:
    """Yield each `![…](…)` that lies within a line, with its alternative text as the body."""
    middle, end, line_end = Finder(text, "]("), Finder(text, ")"), Finder(text, "\n")
    position = 0
    while (start := text.find("![", position)) >= 0:
        position = start + 2
        if (close := end(middle(position) + 2)) < line_end(start):
            yield Span(start, close + 1, text[position : middle(position)])
            position = close + 1


def cut(markdown: str, profile: Profile, limits: Limits) -> list[Element]:
    """Cut a prediction into elements, sorted by their offsets."""
    pictures = list(images(markdown))
    text = _clean(rewrite(markdown, pictures, blank if profile.revised else lambda _: ""))
    elements: list[Element] = []
    if profile.revised:
        text = extras.plain_descriptions(text)
        elements += [
            found for s in pictures for found in extras.rescue(Element("text", s.start, s.end, s.body))
        ]

    def take(kind: Kind, found: Iterator[Span]) -> str:
        taken = list(found)
        elements.extend(Element(kind, span.start, span.end, span.body) for span in taken)
        return rewrite(text, taken, blank)

    text = take("latex_table", _whole(text, r"\\begin\{table\}", r"\end{table}"))
    text = take("latex_table", outermost(text, r"\\begin\{tabular\}", r"\\end\{tabular\}"))
    text = take("table", outermost(text, r"<table[^>]{0,999}+>", "</table>"))
    text = _take_maths(text, elements)
    if (converted := rewrite_pipe_tables(text)) is not None:
        text = converted
        text = take("table", _whole(text, "<table", "</table>"))
    text = take("text", spans(text, [(r"```\w++\n", "```")]))
    for wrapper in _WRAPPERS:
        text = rewrite(text, spans(text, [(wrapper, "}")]), lambda span: span.body.strip())
    elements += _paragraphs(text, profile)
    elements = limits.clip("prediction_lines", sorted(elements, key=lambda element: element.start))
    if profile.revised:
        elements = [refined for element in elements for refined in extras.refine(element, limits)]
    elements.sort(key=lambda element: element.start)
    # Quirk: at the same offset, the kind that appeared first in the file comes first.
    kinds = list(dict.fromkeys(element.kind for element in elements))
    return sorted(elements, key=lambda element: (element.start, kinds.index(element.kind)))


def _clean(text: str) -> str:
    text = _CLOSING_FENCE.sub("", _OPENING_FENCE.sub("", text))
    text = re.sub(" {4,}", " " * 4, re.sub("_{4,}", "_" * 4, text))
    for tag in ("<html>", "</html>", "<body>", "</body>"):
        text = text.replace(tag, "")
    return text


def _whole(text: str, opener: str, closer: str) -> Iterator[Span]:
    return (span._replace(body=text[span.start : span.end]) for span in spans(text, [(opener, closer)]))


def _take_maths(text: str, elements: list[Element]) -> str:
    # Quirk: `\$` is no escape, and a span may cross paragraphs, so two prices make a formula.
    displayed = []
    for span in spans(text, MATHS):
        formula = text[span.start : span.end].replace("\n", " ")
        # Quirk: the first dollars or parentheses decide, so `\[…\]` around inline maths is inline.
        inner = list(spans(formula, _DOLLARS))
        inline = bool(inner) and not (inner[0].kind == 0 and inner[0].body)
        formula = rewrite(formula, inner, lambda part: rf"\[{part.body}\]")
        elements.append(Element("formula", span.start, span.end, formula, inline))
        if not inline:
            displayed.append(span)
    return rewrite(text, displayed, blank)


def _paragraphs(text: str, profile: Profile) -> Iterator[Element]:
    end = 0
    for piece in text.split("\n\n" if "\n\n" in text else "\n"):
        # Quirk: separators are not counted, so text drifts ahead of the formulas and tables.
        start, end = end, end + len(piece)
        content = "\n".join(filter(None, map(str.strip, piece.split("\n"))))
        if not profile.revised and content.startswith("<table") and content.endswith("</table>"):
            yield Element("table", start, end, content)
        elif not profile.revised and content.startswith("$") and content.endswith("$"):
            if content.replace("$", "").strip():
                yield Element("formula", start, end, content)
        elif content:
            yield Element("text", start, end, content)
