"""Reduce HTML tables to rows, cells and spans."""

import html
import re
import unicodedata
import warnings
from itertools import takewhile

from bs4 import BeautifulSoup, ParserRejectedMarkup
from bs4.element import NavigableString
from bs4.formatter import HTMLFormatter

from eval.scorer.limits import Limits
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
_TAG = re.compile(r"""</?[A-Za-z](?:[^<>"']|"[^<>"]*+"|'[^<>']*+')*+>|<([A-Za-z/!?])?""")
_SPAN = re.compile(r"""\b(colspan|rowspan)=(?:"([^"]*+)"|'([^']*+)')""")


def parse_html(markup: str, limits: Limits) -> BeautifulSoup:
    size = 0
    for tag in _TAG.finditer(markup):
        size += 100 if tag[1] else 1  # the parser may read to the end for each one that is malformed
        if not limits.allow("table_tags", size):
            markup = markup[: tag.start()]
            break
    with warnings.catch_warnings(action="ignore"):  # of markup that resembles a file name or XML
        try:
            return BeautifulSoup(markup, "html.parser")
        except ParserRejectedMarkup:
            return BeautifulSoup("", "html.parser")


def normalise_table(table: str, profile: Profile, limits: Limits) -> str:
    """Return the table as normalised HTML, or an empty string if there is no table."""
    soup = parse_html(table, limits)
    formula = soup.find("math")
    while formula is not None:
        # A hidden element is written without its own tags, which is much quicker than unwrapping it.
        formula.string, formula.hidden = f"${formula.get('alttext', '')}$", True
        formula = formula.find_next("math")
    for tag in soup.find_all(["thead", "tbody", "span"]):
        tag.hidden = True
    for tag in soup.find_all("th"):
        tag.name = "td"
    cleaned = {id(string) for cell in cell_strings(soup) for string in cell} if profile.revised else set()

    def write(string: str) -> str:
        return html.escape(_clean_text(string) if id(string) in cleaned else string, quote=False)

    text = soup.decode(formatter=HTMLFormatter(entity_substitution=write))
    text = unicodedata.normalize("NFKC", html.unescape(text).replace("\n", ""))
    opener, end = re.search(r"<table\b[^>]*+>", text), text.rfind("</table>")
    if opener is None or end < opener.end():
        return ""
    text = re.sub(r' (?:style|height|width|align|class)="[^"]*+"|</?tbody>', "", text[opener.end() : end])
    text = re.sub(r"</?(?:sup|sub|span|div|p)>", "", re.sub(r"\s+", " ", text))
    text = rewrite(text, spans(text, [("<colgroup>", "</colgroup>")]), lambda _: "")
    # Quirk: the wrapper counts in table edit distance.
    return f'<html><body><table border="1" >{text}</table></body></html>'


def cell_strings(soup: BeautifulSoup) -> list[list[str]]:
    """Return the text nodes of each cell, without those of the cells nested in it."""
    cells, owners = list[list[str]](), dict[int, list[str]]()
    for node in soup.descendants:
        if getattr(node, "name", None) in ("td", "th"):
            cells.append(owners.setdefault(id(node), []))
        elif (owner := owners.get(id(node.parent))) is not None:
            owners[id(node)] = owner
            if type(node) is NavigableString:
                owner.append(node)
    return cells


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
    """Return the text of each `td` that holds a single string."""
    texts = []
    for string in parse_html(table, limits).find_all(string=True):
        # Walk upwards, because unclosed cells nest too deeply for the recursion of `Tag.string`.
        for parent in takewhile(lambda tag: len(tag.contents) == 1, string.parents):
            if parent.name == "td":
                texts.append(string.replace(r"$\cdot$", "").strip())
    return texts
