"""Cut multi-line formulas into rows, in the ground truth and the prediction alike."""

import re
from collections.abc import Iterator
from itertools import pairwise

from eval.scorer.cut.elements import Element
from eval.scorer.normalise.formulas import strip_tags
from eval.scorer.profiles import Profile
from eval.scorer.scan import closing_braces, outermost, peel, spans

Rows = list[tuple[int, str]]  # the place of each row in the formula, and its LaTeX

_ALIGN = "aligned|alignedat|align|split|gathered|gather|multline|flalign|eqnarray"
_OPENING = re.compile(rf"(\\left\s*(?:\\\{{|\.)\s*)?\\begin\s*\{{(array|cases|{_ALIGN})(\*?)\}}")
_MULTILINE = rf"\\begin\s*\{{(?:array|cases|[pbvBV]?matrix|{_ALIGN})\*?\}}"
_STRUCTURE = re.compile(r"\\begin\s*(?=\{)|\\end\s*(?=\{)|\\\\\*?(?:\[[^\[\]]*+\])?|\\.|[{}&]", re.S)
_CLOSING = re.compile(r"\s*\\right\s*(?:\.|\\\})")
_NUMBER = re.compile(r"(?:\s|\\q?quad|\\[,;:! ])*+(?:\(\s*[\w.\-]++\s*\))?\s*")
_CASE_LIKE = re.compile(r"[\s&{]*+(?:[-+]?\d|\\(?:[A-Za-z]*arrow|implies|iff|to(?![A-Za-z])))")
_LOGIC = re.compile(
    r"\\(?:Rightarrow|Leftrightarrow|[Ll]ong(?:left)?rightarrow|[Uu]parrow|[Dd]ownarrow"
    r"|implies|therefore|because|forall|exists)|单调|否定"
)


def formula_rows(formula: str, profile: Profile) -> Rows:
    """Cut a formula into its rows. The list is empty if the formula stays whole."""
    if profile.documents:
        return []
    rows = _environment_rows(formula) if profile.revised else _array_rows(formula)
    return [(start, rf"\[{row}\]") for start, row in rows]


def element_rows(element: Element, profile: Profile) -> list[Element]:
    rows = formula_rows(element.content, profile) if element.kind in ("formula", "candidate") else []
    return [element._replace(start=element.start + start, content=row) for start, row in rows] or [element]


def _array_rows(formula: str) -> Rows:
    # Quirk: v1.5 throws away all that is outside the array.
    array = next(spans(formula, [(r"\\begin\{array\}\{[^}]{0,999}+\}", r"\end{array}")]), None)
    if array is None:
        return []
    start = array.end - len(r"\end{array}") - len(array.body)
    if _columns(formula[array.start + len(r"\begin{array}{") : start - 1]) not in ("l", "c", "r"):
        return []
    rows = []
    for row in array.body.split("\\\\"):
        if row.strip():
            rows.append((start + len(row) - len(row.lstrip()), row.strip()))
        start += len(row) + 2
    return rows


def _columns(specification: str) -> str:
    return re.sub(r"[@!]\{[^}]*\}|[\s|]", "", specification)


def _top_level(latex: str, mark: str) -> Iterator[re.Match[str]]:
    """Yield the row breaks or the ampersands that are outside braces and environments."""
    depth = 0
    for found in _STRUCTURE.finditer(latex):
        if found[0] == "{" or found[0].startswith(r"\begin"):
            depth += 1
        elif found[0] == "}" or found[0].startswith(r"\end"):
            depth = max(depth - 1, 0)
        elif depth == 0 and found[0].startswith(mark):
            yield found


def _split(latex: str, offset: int) -> Rows:
    breaks = [(0, 0), *(found.span() for found in _top_level(latex, "\\\\")), (len(latex), 0)]
    rows = [(offset + start, latex[start:end]) for (_, start), (end, _) in pairwise(breaks)]
    rows = [(start + len(row) - len(row.lstrip()), strip_tags(row).strip()) for start, row in rows]
    return [(start, row) for start, row in rows if row]


def _environment_rows(formula: str) -> Rows:
    if "\\\\" not in formula:
        return []
    latex = peel(formula)
    offset = formula.find(latex)
    rows = _leading_environment(latex, offset) or _split(latex, offset)
    return rows if len(rows) > 1 else []


def _leading_environment(latex: str, offset: int) -> Rows:
    if not (opening := _OPENING.match(latex)):
        return []
    name = re.escape(opening[2] + opening[3])
    whole = next(outermost(latex, rf"\\begin\s*\{{{name}\}}", rf"\\end\s*\{{{name}\}}"), None)
    if whole is None:
        return []
    start, arguments, ends = opening.end(), list[str](), closing_braces(latex)
    # Quirk: any group here is taken for an argument, even one that opens the first row.
    while (group := _skip_spaces(latex, start, bool(arguments) or opening[2] != "array")) in ends:
        arguments.append(latex[group + 1 : ends[group] - 1])
        start = ends[group]
    body, tail = latex[start : latex.rfind(r"\end", 0, whole.end)], latex[whole.end :]
    closing = _CLOSING.match(tail)
    rows = _split(body, offset + start)
    columns = _columns(arguments[0]) if arguments else ""
    if len(rows) < 2 or _stays_whole(opening[2], columns, body, rows, bool(opening[1] or closing)):
        return []
    tail = strip_tags(re.sub(r"\\label\s*\{[^{}]*\}", "", tail[closing.end() if closing else 0 :]))
    if not _NUMBER.fullmatch(tail):
        rows[-1] = (rows[-1][0], f"{rows[-1][1]} {tail.strip()}")
    return rows


def _skip_spaces(latex: str, start: int, stay: bool) -> int:
    return start if stay else len(latex) - len(latex[start:].lstrip())


def _stays_whole(name: str, columns: str, body: str, rows: Rows, braced: bool) -> bool:
    if name == "cases":
        return any(_top_level(body, "&")) or not _LOGIC.search(body)
    later = [row for _, row in rows[1:]]
    has_cases = any(map(_CASE_LIKE.match, later))
    if has_cases and re.search(_MULTILINE, body):
        return True
    if name == "array":
        return (
            not re.fullmatch("[lcr]{1,2}", columns) or columns == "cc" or (braced and set(columns) == {"l"})
        )
    left_sides = sum(
        bool(mark and mark.start()) for mark in (next(_top_level(r, "&"), None) for _, r in rows)
    )
    has_words = any(re.search(r"\\(?:text|mathrm|operatorname)", row) for row in later)
    return braced and (r"\begin" in body or left_sides >= 2 or has_cases or has_words)


def cases_as_arrays(formula: str) -> str:
    """Rewrite each `cases` that lists statements, and not branches, as a brace and a one-column array."""
    parts, position = [], 0
    for cases in outermost(formula, r"\\begin\{cases\}", r"\\end\{cases\}"):
        body, after = (
            cases.body[len(r"\begin{cases}") : -len(r"\end{cases}")],
            formula[cases.end : cases.end + 200],
        )
        listing = _LOGIC.search(body + after) or re.match(_MULTILINE, after.lstrip())
        if listing and len(_split(body, 0)) > 1 and not any(_top_level(body, "&")):
            parts += [
                formula[position : cases.start],
                r"\left\{\begin{array}{l}",
                body,
                r"\end{array}\right.",
            ]
            position = cases.end
    return "".join(parts) + formula[position:]
