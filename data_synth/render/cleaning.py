"""Strip an HTML page of its scripts, navigation and hidden parts, and separate its footnotes."""

import re

from lxml import etree
from lxml.html import HtmlElement, HTMLParser, document_fromstring

from data_synth.render.inline import BLOCKS
from ucr.errors import InputError

_NOT_CONTENT = re.compile(
    "head|title|style|noscript|template|nav|iframe|object|embed|canvas|audio|video|button|select|textarea"
    "|dialog|map|rp|rt|svg"
)
# The classes, ids and roles that the common generators and sites give to navigation.
_NAVIGATION = re.compile(
    r"(?:doc|site|top|side|main|page)?-?nav(?:bar|igation|header|footer|box|-panel|-links)?|breadcrumbs?|toc"
    r"|banner|contentinfo|search|sphinxsidebar|related|headerlink|copiable-(?:link|anchor)|hash-link|linenos"
    r"|mw-editsection|skip-(?:link|to-content)|sr-only|visually-hidden|noprint|cookie-\w+"
    r"|mathjax(?:_preview|_display)?"
)
_AMBIGUOUS = frozenset({"banner", "search", "related"})  # authors give these names to their text too
_END_OF_PAGE = re.compile(r"</(?:body|html)\s*>", re.I)  # browsers show what follows, and lxml drops it
_HIDDEN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.I)
_NOTE = re.compile(r"footnote|endnote|noteref|^fn|^ftn|cite_note", re.I)
_MAX_NOTE = 1500  # characters; a longer note might not fit under the text, and stays where it is
_MARK = re.compile(r"[\[(]?(?:\d{1,4}|[a-z*†‡§])[\])]?")
_BACKLINK = re.compile(r"back-?(?:ref|link)|footnote-back|\blabel\b", re.I)


def parse(text: str) -> HtmlElement:
    parser = HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True)
    try:
        root = document_fromstring(_END_OF_PAGE.sub("", text).encode(errors="ignore"), parser)
    except etree.ParserError:  # it is empty
        return document_fromstring("<body></body>")
    if any(error.level_name == "FATAL" and "depth" in error.message.lower() for error in parser.error_log):
        raise InputError("its elements are nested more than 256 deep")
    return root


def content_of(root: HtmlElement) -> HtmlElement:
    mains = root.xpath("//main | //*[@role='main']")
    body: HtmlElement = mains[0] if len(mains) == 1 else root
    for element in list(body.iterdescendants()):
        if _is_noise(element):
            element.drop_tree()
    return body


def _is_noise(element: HtmlElement) -> bool:
    tag = element.tag
    if tag == "script":
        return not element.get("type", "").startswith("math/tex")
    if tag == "button" and element.getparent().tag in ("p", "li", "td", "dd"):  # it is a word of the text
        return False
    if _NOT_CONTENT.fullmatch(tag):
        return True
    if tag in ("header", "footer") and element.getparent().tag == "body":
        return not (_is_content(element) or (tag == "header" and element.find("h2") is not None))
    if not element.attrib or tag == "body":
        return False
    if element.get("hidden") is not None or _HIDDEN.search(element.get("style", "")):
        return element.find(".//math") is None or "mathml" not in element.get("class", "")
    names = f"{element.get('class', '')} {element.get('role', '')}".lower().split()
    # A section is often named after its title, so only the ids of plain containers are believed.
    if tag in ("div", "ul", "p", "table") and "section" not in names and element.find("h2") is None:
        names.append(element.get("id", "").lower())
    if found := {name for name in names if _NAVIGATION.fullmatch(name)}:
        return not (found <= _AMBIGUOUS and _is_content(element))
    is_permalink = tag == "a" and element.get("href", "").startswith("#")
    return is_permalink and element.text_content().strip() in ("¶", "#", "§", "🔗")


def _is_content(element: HtmlElement) -> bool:
    """Return whether an element holds the page's title, or prose that is not mostly links."""
    if element.find(".//h1") is not None:
        return True
    linked = sum(len(link.text_content()) for link in element.iter("a"))
    prose = sum(len(paragraph.text_content()) for paragraph in element.iter("p"))
    return prose > 2 * linked + (0 if element.tag == "p" else 200)


def take_footnotes(body: HtmlElement) -> dict[HtmlElement, HtmlElement]:
    """Remove the footnotes from the page, and return each by the element that is its first mark."""
    by_id = {
        name: x for x in body.xpath(".//*[@id or @name]") for name in (x.get("id"), x.get("name")) if name
    }
    notes: dict[HtmlElement, HtmlElement] = {}
    taken: set[HtmlElement] = set()
    for link in body.xpath(".//a[starts-with(@href, '#')]"):
        target = by_id.get(link.get("href")[1:])
        mark = link.getparent() if link.getparent().tag == "sup" and len(link.getparent()) == 1 else link
        if (
            target is None
            or len(link.text_content().strip()) > 12
            or not taken.isdisjoint(link.iterancestors())
        ):
            continue
        is_raised = (
            mark.tag == "sup" or link.find(".//sup") is not None or "footnote" in link.get("class", "")
        )
        if not (is_raised or _MARK.fullmatch(link.text_content().strip())):
            continue
        note = next((x for x in (target, *target.iterancestors()) if x.tag in BLOCKS), body)
        term = note
        if note.tag == "dt" and note.getnext() is not None:  # as older versions of Sphinx write them
            note = note.getnext()
        hints = (link.get("class", ""), link.get("role", ""), link.get("href")[1:], note.get("class", ""))
        if (
            not any(map(_NOTE.search, hints))
            or re.fullmatch("h[1-6]|section", note.tag)
            or note in link.iterancestors()
        ):
            continue
        if note not in taken and note is not body and len(note.text_content()) < _MAX_NOTE:
            taken |= {term, note}
            notes[mark] = note
    for term in taken - set(notes.values()):
        term.drop_tree()
    for mark, note in notes.items():
        ids = {f"#{x.get('id')}" for x in (mark, *mark.iter("a")) if x.get("id")}
        for element in list(note.iterdescendants("a", "span")):
            if element.get("href") in ids or _BACKLINK.search(
                f"{element.get('class')} {element.get('role')}"
            ):
                element.drop_tree()
        note.drop_tree()
        note.tag = "div"
    return notes
