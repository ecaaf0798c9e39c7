"""Extract a formula's LaTeX from HTML, whether MathML, KaTeX, MathJax, Sphinx or pandoc put it there."""

import re

from lxml.html import HtmlElement

from data_synth.render.maths_names import OPERATORS, SIGNS

_DELIMITERS = re.compile(r"\s*(?:\\\((.*)\\\)|\\\[(.*)\\\]|\$\$(.*)\$\$|\$(.*)\$|(\\begin.*))\s*", re.S)
_WRAPPERS = {
    "katex",
    "katex-display",
    "mwe-math-element",
}  # they hold MathML, and the same again as a picture
_FORMS = {
    "mfrac": r"\frac{{{0}}}{{{1}}}",
    "mroot": r"\sqrt[{1}]{{{0}}}",
    "msup": "{0}^{{{1}}}",
    "msub": "{0}_{{{1}}}",
    "msubsup": "{0}_{{{1}}}^{{{2}}}",
    "munderover": r"{0}\limits_{{{1}}}^{{{2}}}",
    "munder": r"\underset{{{1}}}{{{0}}}",
    "mover": r"\overset{{{1}}}{{{0}}}",
}
_ACCENTS = {
    "^": "hat",
    "ˆ": "hat",
    "¯": "bar",
    "‾": "overline",
    "~": "tilde",
    "˜": "tilde",
    "˙": "dot",
    "→": "vec",
}
_VARIANTS = {"bold": "mathbf", "normal": "mathrm", "double-struck": "mathbb", "script": "mathcal"}
# Each sign by its shortest name, because labels spell formulas in LaTeX's words.
_NAMES = {
    SIGNS[name]: f"\\{name}" for name in sorted(SIGNS, key=len, reverse=True) if not SIGNS[name].isascii()
}
_NAMES |= {"−": "-", "→": r"\to", "≤": r"\leq", "≥": r"\geq", "≠": r"\neq"}
_ROWS = ("math", "mrow", "mstyle", "mpadded", "mtd")


def formula_of(element: HtmlElement) -> tuple[str, bool] | None:
    """Return an element's LaTeX and whether it has a line of its own, or None if it is no formula."""
    tag, classes = element.tag, set(element.get("class", "").split())
    if tag == "script":  # MathJax's are the only ones that are still there
        return element.text or "", "display" in element.get("type", "")
    if classes & _WRAPPERS or tag == "mjx-container":
        inner = element.find(".//math")
        if inner is not None and (formula := formula_of(inner)):
            return formula[0], formula[1] or "katex-display" in classes or element.get("display") == "true"
    if tag == "math":
        notes = (x.text for x in element.iter("annotation") if "tex" in x.get("encoding", "").lower())
        latex = next(notes, None) or element.get("alttext") or _latex(element)
        return re.sub(r"^\{\\displaystyle (.*)\}$", r"\1", latex.strip()), element.get("display") == "block"
    if "data-latex" in element.attrib:
        return element.get("data-latex", ""), tag == "div"
    if classes & {"math", "arithmatex"}:
        picture = next(element.iter("img"), None)
        if picture is not None and picture.get("alt"):
            return picture.get("alt", ""), tag == "div"
        text = "".join(element.xpath("text() | *[not(contains(@class, 'eqno'))]//text()"))
        if match := _DELIMITERS.fullmatch(text):
            return match[match.lastindex or 0], match.lastindex in (2, 3, 5)
    return None


def _latex(node: HtmlElement) -> str:
    """Write presentation MathML as LaTeX. What has no counterpart becomes a command that will be refused."""
    tag, parts = node.tag, [_latex(child) for child in node]
    text = re.sub(r"[{}%&#_$]", r"\\\g<0>", (node.text or "").strip().replace("\\", r"\backslash "))
    if tag in ("mi", "mo", "mn"):
        if f"\\{text}" in OPERATORS:
            return f"\\{text}"
        variant = node.get("mathvariant", "normal" if len(text) > 1 and text.isalpha() else "italic")
        text = _NAMES.get(text, text)
        return text if variant == "italic" else f"\\{_VARIANTS.get(variant, 'mathvariant')}{{{text}}}"
    if tag == "mtext":
        return f"\\text{{{text}}}"
    if tag == "mspace":
        return r"\;"
    if tag == "semantics":
        return "".join(parts[:1])
    if tag == "mover" and len(parts) == 2 and (accent := _ACCENTS.get((node[1].text or "").strip())):
        return f"\\{accent}{{{parts[0]}}}"
    if tag in _FORMS and len(parts) == 2 + (tag in ("msubsup", "munderover")):
        is_compound = tag.startswith("msu") and len(node[0]) > 0
        return _FORMS[tag].format(f"{{{parts[0]}}}" if is_compound else parts[0], *parts[1:])
    if tag == "msqrt":
        return f"\\sqrt{{{' '.join(parts)}}}"
    if tag == "mtr":
        return " & ".join(parts)
    if tag == "mtable":
        return r"\begin{matrix} " + r" \\ ".join(parts) + r" \end{matrix}"
    if tag == "mfenced":
        opening, closing = (
            re.sub("[{}]", r"\\\g<0>", x) or "." for x in (node.get("open", "("), node.get("close", ")"))
        )
        return f"\\left{opening} {' , '.join(parts)} \\right{closing}"
    if tag in _ROWS and len(parts) == 3 and node[1].tag == "mtable" and node[0].tag == node[2].tag == "mo":
        return f"\\left{parts[0] or '.'} {parts[1]} \\right{parts[2] or '.'}"
    return " ".join(parts) if tag in _ROWS else f"\\{tag}"
