"""The extra steps of v1.6's cutting, which take prose out of formulas and find formulas in prose."""

import re
from collections.abc import Iterator

from eval.scorer.cut.elements import Element
from eval.scorer.limits import Limits
from eval.scorer.normalise.tables import cell_strings, parse_html
from eval.scorer.scan import INLINE_MATHS, MATHS, closing_braces, peel, rewrite, spans, without_delimiters

_DESCRIPTION = ("the image ", "the figure ", "the diagram ", "diagram:", "[diagram:", "[image:", "qr code ")
_REACTION_ARROWS = (r"\xrightarrow", r"\longrightarrow")
_TRIVIAL = re.compile(r"[A-Za-z0-9._,Γγλμν]{0,24}")

_SPACING = r"(?:\\q?quad|\\[,;:! ]|\\hfill|\\hspace\*?\{[^{}]*+\}|~)"
_LEADING_NUMBER = re.compile(rf"(\(\s*+(?:\d++|[ivxlcdmIVXLCDM]++)\s*+\))(?:\s|{_SPACING})*+")
_MARGIN = re.compile(rf"(?:{_SPACING}\s*+)++")

_RELATION = re.compile(r"[=≈≠≤≥]|\\(?:approx|neq?|leq?|geq?)(?![A-Za-z])")
_NOT_ARITHMETIC = re.compile(
    r"\\(?:begin|end|mathbf|left|right|cdot|lambda|(?:var)?Gamma|text|[pbvBV]?matrix)"
)
_CELL_OPERATOR = re.compile(r"[=+\-×÷/≈]|\\(?:times|div|approx)")
_OPERATOR = re.compile(
    r"[=<>≤≥≈÷×±∑∫√→^_□△…%/+\-]|\\(?:frac|sqrt|sum|int|prod|times|div|square|cdots|left|right|approx"
    r"|xrightarrow|longrightarrow)"
)
_MATHS_MATTER = re.compile(r"\\[A-Za-z]+|[\d\s()=<>≤≥÷×±∑∫√^_□△…%/+\-]")
_COMMANDS = ("cdots", "times", "div", "leq", "geq", "neq", "approx", "square", "triangle")
_TO_LATEX = str.maketrans(
    {symbol: f" \\{command} " for symbol, command in zip("…×÷≤≥≠≈□△", _COMMANDS, strict=True)}
    | dict(zip("（）［］｛｝", "()[]{}", strict=True))
)


def plain_descriptions(text: str) -> str:
    """Take the inline maths delimiters out of paragraphs that describe a picture."""

    def plain(paragraph: str) -> str:
        if len(paragraph.strip()) < 24 or not paragraph.lstrip().lower().startswith(_DESCRIPTION):
            return paragraph
        return rewrite(paragraph, spans(paragraph, INLINE_MATHS), lambda span: span.body)

    return "\n\n".join(map(plain, text.split("\n\n")))


def refine(element: Element, limits: Limits) -> Iterator[Element]:
    """Yield the elements that replace an element under v1.6."""
    if element.kind == "formula":
        yield from _refine_formula(element)
    elif element.kind == "table":
        yield element
        yield from _rescue_cells(element, limits)
    elif element.kind == "text":
        if element.content.lower().startswith(("<div", "<dir")) and "<table" not in element.content.lower():
            element = element._replace(content=parse_html(element.content, limits).get_text(" ", strip=True))
        if element.content:
            yield element
            yield from rescue(element)
    else:
        yield element


def _refine_formula(formula: Element) -> Iterator[Element]:
    body, margins = peel(formula.content), []
    if (number := _LEADING_NUMBER.match(body)) and number.end() < len(body):
        margins.append(Element("text", formula.start, formula.start + len(number[1]), number[1]))
        body = body[number.end() :]
    if remark := _trailing_remark(body):
        body, text = remark
        margins.append(Element("text", formula.end - len(text), formula.end, text))
    parts = [part.strip() for part in re.split(r"\\q?quad", body) if part.strip()]
    if len(parts) > 1 and all(map(_is_arithmetic, parts)):
        edges = [
            formula.start + (formula.end - formula.start) * i // len(parts) for i in range(len(parts) + 1)
        ]
        for start, end, part in zip(edges, edges[1:], parts, strict=False):
            yield formula._replace(start=start, end=end, content=rf"\[ {part} \]")
    elif not (
        formula.inline and (body.startswith(_REACTION_ARROWS) or _TRIVIAL.fullmatch("".join(body.split())))
    ):
        yield formula._replace(content=rf"\[ {body} \]") if margins else formula
    yield from margins


def _trailing_remark(body: str) -> tuple[str, str] | None:
    """Split off prose that follows a formula after a spacing command. Return both, or None."""
    ends = closing_braces(body) if body.endswith("}") else {}
    last_parenthesis = body.rfind("(") if body.endswith(")") else -1
    for gap in _MARGIN.finditer(body):
        start = gap.end()
        is_text = body.startswith(r"\text{", start) and ends.get(start + len(r"\text")) == len(body)
        if gap.start() and (is_text or start == last_parenthesis) and _is_prose(body[start:]):
            return body[: gap.start()].strip(), body[start:]
    return None


def _is_prose(remark: str) -> bool:
    text = re.sub(r"\\[A-Za-z]+|[{}]", " ", remark)
    letters, words = sum(map(str.isalpha, text)), len(re.findall(r"[^\W\d_]{2,}", text))
    signs = len(re.findall(r"[=<>^_+\-*/]", text))
    return (letters >= 10 and words >= 2 and signs <= 6) or (
        letters >= 14 and signs <= 3 and not re.search(r"\d", text)
    )


def _has_numbers(text: str) -> bool:
    return len(re.findall(r"\d", text)) >= 2 or bool(re.search(r"\\[dt]?frac", text))


def _is_arithmetic(part: str) -> bool:
    return (
        len(part) <= 160
        and bool(_RELATION.search(part))
        and _has_numbers(part)
        and not _NOT_ARITHMETIC.search(part)
    )


def rescue(text: Element) -> Iterator[Element]:
    """Yield a copy of the text as a formula, if it looks like one."""
    if _looks_like_formula(text.content):
        reaction = any(arrow in text.content for arrow in _REACTION_ARROWS)
        yield text._replace(
            kind="formula" if reaction else "candidate", content=_as_formula(text.content), rescued=True
        )


def _rescue_cells(table: Element, limits: Limits) -> Iterator[Element]:
    start = table.start
    for cell in cell_strings(parse_html(table.content, limits)):
        text = " ".join(" ".join(cell).split())
        if (
            len(text) <= 120
            and _CELL_OPERATOR.search(text)
            and _has_numbers(text)
            and _looks_like_formula(text)
        ):
            yield Element("formula", start, start + len(text), _as_formula(text), rescued=True)
            start += len(text) + 1


def _looks_like_formula(text: str) -> bool:
    text = " ".join(text.split())
    if len(text) > 220:
        return False
    bare = without_delimiters(text)
    operators, length = len(_OPERATOR.findall(bare)), len("".join(bare.split()))
    words, cjk = len(re.findall("[A-Za-z]{4,}", bare)), len(re.findall("[\u4e00-\u9fff]", bare))
    return (
        (any(spans(text, MATHS)) and operators >= 1 and len(_MATHS_MATTER.sub("", bare)) <= 18)
        or (("□" in bare or r"\square" in bare) and words <= 1 and length <= 80)
        or (any(arrow in bare for arrow in ("→", *_REACTION_ARROWS)) and cjk <= 24 and length <= 120)
        or (operators >= 2 and bool(re.search(r"\d", bare)) and words <= 2 and cjk <= 12 and length <= 100)
        or (operators >= 3 and words == 0 and cjk <= 18 and length <= 80)
    )


def _as_formula(text: str) -> str:
    latex = re.sub(r"(?<!\\)([%&])", r"\\\1", without_delimiters(" ".join(text.split())).translate(_TO_LATEX))
    return " ".join([r"\[", *latex.split(), r"\]"])
