"""Read an HTML element's running text as spans: emphasis, scripts, formulas and footnote marks."""

import re
from collections.abc import Iterator, Mapping

from lxml.html import HtmlElement

from data_synth.render.items import Span, Text
from data_synth.render.latex import tidy
from data_synth.render.mathml import formula_of
from data_synth.render.tidying import LINE_BREAK, tidy_spaces, visible
from ucr.document.markdown.numerals import numeral

_BLOCK_TAGS = """
address article aside blockquote body caption center dd details div dl dt fieldset figcaption figure footer
form h1 h2 h3 h4 h5 h6 header hgroup hr legend li main menu ol p pre section summary table tbody td tfoot th
thead tr ul
"""
BLOCKS = frozenset(_BLOCK_TAGS.split())
_STYLES = {
    **dict.fromkeys(["b", "strong"], "bold"),
    **dict.fromkeys(["i", "em", "cite", "dfn", "var"], "italic"),
    **dict.fromkeys(["code", "kbd", "samp", "tt", "pre"], "mono"),
    **dict.fromkeys(["s", "del", "strike"], "struck"),
}
_SCRIPT = re.compile(r"(?:[^\s${}\\%&#_^~] ?){1,20}")  # what LaTeX shows as it is written
_DELIMITED = re.compile(r"\\\((.+?)\\\)|\\\[(.+?)\\\]|\$\$(.+?)\$\$", re.S)
DISPLAY = frozenset({"display"})  # the style of a formula that has a line of its own


class Inline:
    """Reads the spans of HTML elements.

    `notes` maps each mark to its footnote. With `mathjax`, the text may hold delimited formulas.
    """

    def __init__(self, notes: Mapping[HtmlElement, HtmlElement], mathjax: bool) -> None:
        self.notes, self.mathjax = dict(notes), mathjax

    def text_of(self, element: HtmlElement) -> Text:
        """Return all of an element's text, with a line break between the blocks in it."""
        return tidy_spaces(self.inside(element, frozenset()))

    def inside(self, element: HtmlElement, styles: frozenset[str]) -> Iterator[Span]:
        yield from self.words(element.text, styles)
        for child in element:
            yield from self.spans(child, styles)
            yield from self.words(child.tail, styles)

    def words(self, text: str | None, styles: frozenset[str]) -> Iterator[Span]:
        text, position = text or "", 0
        if self.mathjax and "mono" not in styles:
            for match in _DELIMITED.finditer(text):
                yield Span(text[position : match.start()], styles=styles)
                yield Span(tidy(match[match.lastindex or 0]), "maths", frozenset() if match[1] else DISPLAY)
                position = match.end()
        yield Span(text[position:], styles=styles)

    def spans(self, element: HtmlElement, styles: frozenset[str]) -> Iterator[Span]:
        if (atom := self.atom(element)) is not None:
            yield atom
            return
        edge = [Span(LINE_BREAK)] if element.tag in BLOCKS and element.tag not in ("td", "th") else []
        if element.tag == "p" and element.getprevious() is None and element.getparent().tag == "li":
            edge = []
        yield from edge
        if element.tag == "li":
            yield Span(f"{list_marker(element, bullet='•')} ")
        if element.tag == "pre":
            yield Span(element.text_content().replace("\n", LINE_BREAK), styles=styles | {"mono"})
        else:
            quotes = "“”" if element.tag == "q" else ("", " " * (element.tag in ("td", "th")))
            yield Span(quotes[0], styles=styles)
            yield from self.inside(element, styled(element, styles))
            yield Span(quotes[1], styles=styles)
        yield from edge

    def atom(self, element: HtmlElement) -> Span | None:
        """Return the single span that an element is, if it is one."""
        if element.tag == "br":
            return Span(LINE_BREAK)
        if element.tag == "input" and element.get("type") == "checkbox":
            return Span("☐" if element.get("checked") is None else "☑")
        if element in self.notes:
            mark = visible(element.text_content()).strip().strip("[]()")
            note = self.text_of(self.notes.pop(element))
            return Span(mark if _SCRIPT.fullmatch(mark) else "*", "super", note=note)
        if formula := formula_of(element):
            latex, is_display = formula
            return Span(tidy(visible(latex)), "maths", DISPLAY if is_display else frozenset())
        if element.tag in ("sup", "sub"):
            return self._script(element)
        return None

    def _script(self, element: HtmlElement) -> Span | None:
        text = " ".join(visible(element.text_content()).split())
        if not text or any(inner in self.notes or formula_of(inner) for inner in element.iterdescendants()):
            return None
        if _SCRIPT.fullmatch(text) and not element.xpath(".//sup | .//sub"):
            return Span(text, "super" if element.tag == "sup" else "sub")
        return Span(_script_latex(element), "maths")


def _script_latex(element: HtmlElement) -> str:
    """Write a script that is long, nested or has LaTeX's special characters as a formula."""

    def words(text: str | None) -> str:
        escaped = re.sub(r"[%&#_$]", r"\\\g<0>", " ".join(visible(text or "").split()))
        return f"\\text{{{escaped}}}" if re.search(r"[^\W\d]{2}", escaped) else escaped

    inside = words(element.text) + "".join(_script_latex(child) + words(child.tail) for child in element)
    return {"sup": f"^{{{inside}}}", "sub": f"_{{{inside}}}"}.get(element.tag, inside)


def styled(element: HtmlElement, styles: frozenset[str]) -> frozenset[str]:
    if element.tag == "a" and element.get("href"):
        return styles | {"link"}
    return styles | {_STYLES[element.tag]} if element.tag in _STYLES else styles


def integer(text: str | None, default: int) -> int:
    return int(text) if text and re.fullmatch(r"\s*-?[0-9]{1,9}\s*", text) else default


def number_items(root: HtmlElement) -> None:
    """Write into each item of an ordered list the marker that a browser would show."""
    for parent in root.iter("ol"):
        items = parent.findall("li")
        step = 1 if parent.get("reversed") is None else -1
        value = integer(parent.get("start"), 1 if step == 1 else len(items))
        hints = f"{parent.get('class', '')} {parent.get('style', '')}".replace("-", "")
        kind = next((kind for name, kind in _LIST_TYPES.items() if name in hints), parent.get("type", "1"))
        for item in items:
            value = integer(item.get("value"), value)
            if not re.fullmatch(r"[0-9]{1,9}[.)]", item.get("data-marker", "")):
                item.set("data-marker", f"{numeral(value, kind)}.")
            value += step


def list_marker(item: HtmlElement, bullet: str) -> str:
    return item.get("data-marker", bullet) if item.getparent().tag == "ol" else bullet


_LIST_TYPES = {"loweralpha": "a", "upperalpha": "A", "lowerroman": "i", "upperroman": "I"}
