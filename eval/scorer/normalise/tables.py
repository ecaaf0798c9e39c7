"""HTML tables reduced to rows, cells and spans."""

import html
import re
import unicodedata
import warnings

from bs4 import BeautifulSoup, ParserRejectedMarkup
from bs4.element import NavigableString

from eval.scorer.limits import LIMITS, Limits
from eval.scorer.profiles import Profile
from eval.scorer.scan import rewrite, spans

_GREEK = """alpha beta gamma gama mu lambda theta eta pi rho sigma omega delta Delta tau varepsilon epsilon
varphi phi"""
_SYMBOLS = {
    **dict.fromkeys((r"\checkmark", r"\checked", r"\surd", *"✓✔☑✅🗸"), "√"),
    **dict.fromkeys((r"\times", r"\xmark", r"\crossmark", *"✗✘✕✖☒❌╳⨯"), "×"),
    **{r"\pm": "±", r"\mp": "∓", r"\partial": "∂"},
    **{f"\\{name}": letter for name, letter in zip(_GREEK.split(), "αβγγμλθηπρσωδΔτεεφφ", strict=True)},
    **dict.fromkeys((r"\varnothing", r"\emptyset", "Ø"), "∅"),
    **dict.fromkeys((r"\sim", "∼", "〜"), "～"),
    **{f"\\{sign}": sign for sign in "%#&_"},
}
_SYMBOL = re.compile("|".join(map(re.escape, _SYMBOLS)))
_INSIDE = r"\s*([^<>$]{1,128}?)\s*"
_ALL_MATHS = re.compile(rf"\$\${_INSIDE}\$\$|\${_INSIDE}\$|\\\({_INSIDE}\\\)|\\\[{_INSIDE}\\\]")
_SPAN = re.compile(r"""\b(colspan|rowspan)=(?:"([^"]*+)"|'([^']*+)')""")


def parse_html(markup: str, limits: Limits) -> BeautifulSoup:
    if not limits.allow("table_tags", markup.count("<")):
        markup = "<".join(markup.split("<")[: LIMITS["table_tags"]])
    with warnings.catch_warnings(action="ignore"):  # of markup that resembles a file name or XML
        try:
            return BeautifulSoup(markup, "html.parser")
        except ParserRejectedMarkup:
            return BeautifulSoup("", "html.parser")


def normalise_table(table: str, profile: Profile, limits: Limits) -> str:
    """Empty if there is no table."""
    soup = parse_html(table, limits)
    for tag in soup.find_all(["th", "thead", "tbody", "span", "math"]):
        if tag.name == "th":
            tag.name = "td"
        elif tag.name == "math":
            tag.replace_with(f"${tag.get('alttext', '')}$")
        else:
            tag.hidden = True  # written without its own tags, which is quicker than unwrapping it
    if profile.revised:
        _clean_cells(soup)
    text = unicodedata.normalize("NFKC", html.unescape(str(soup)).replace("\n", ""))
    opener, end = re.search(r"<table\b[^>]*+>", text), text.rfind("</table>")
    if opener is None or end < opener.end():
        return ""
    text = re.sub(r' (?:style|height|width|align|class)="[^"]*+"|</?tbody>', "", text[opener.end() : end])
    text = re.sub(r"</?(?:sup|sub|span|div|p)>", "", re.sub(r"\s+", " ", text))
    text = rewrite(text, spans(text, [("<colgroup>", "</colgroup>")]), lambda _: "")
    # Quirk: the wrapper counts in table edit distance.
    return f'<html><body><table border="1" >{text}</table></body></html>'


def _clean_cells(soup: BeautifulSoup) -> None:
    inside: set[int] = set()
    for node in list(soup.descendants):
        if getattr(node, "name", None) == "td" or id(node.parent) in inside:
            inside.add(id(node))
            if type(node) is NavigableString and (cleaned := _clean_text(node)) != node:
                node.replace_with(cleaned)


def _clean_text(text: str) -> str:
    def symbols(text: str) -> str:
        return _SYMBOL.sub(lambda symbol: _SYMBOLS[symbol[0]], text)

    text = " ".join(symbols(unicodedata.normalize("NFKC", text).replace("\u200b", "")).split())
    while maths := _ALL_MATHS.fullmatch(text):
        text = symbols(maths[maths.lastindex or 0]).strip()
    return "—" if text in ("-", "–", "−", "－") else text


def repair_spans(table: str) -> str:
    """Reduce each colspan and rowspan of a normalised table to its first digits, or to 1."""

    def repair(span: re.Match[str]) -> str:
        digits = re.search(r"\d{1,9}", span[2] or span[3] or "")
        return f'{span[1]}="{digits[0] if digits else 1}"'

    return _SPAN.sub(repair, table)


def cell_texts(table: str, limits: Limits) -> list[str]:
    """The text of each `td` that holds a single string."""
    strings = (cell.string for cell in parse_html(table, limits).find_all("td"))
    return [string.replace(r"$\cdot$", "").strip() for string in strings if string]
