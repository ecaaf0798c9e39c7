"""Which angle brackets in a transcription are HTML, and which are text, as in `List<T>` or `a<b and c>d`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import unescape
from typing import Literal, NamedTuple

_INLINE = "a b i u s em strong sub sup span code kbd mark font small del ins strike tt abbr dfn cite"
_BLOCKS = (
    "p div center html body figure figcaption details summary picture pre ul ol li dl dt dd blockquote "
    "h1 h2 h3 h4 h5 h6 table thead tbody tfoot colgroup caption tr td th"
)
INLINE_TAGS, _BLOCK_TAGS = frozenset(_INLINE.split()), frozenset(_BLOCKS.split())
_VOID_TAGS = frozenset({"br", "hr", "img", "col", "source"})

_TAG = re.compile(r"<(/?)([a-z][a-z\d]*+)(\s[^<>]*+|/)?>|<!--(?:(?!<!--).)*?-->", re.I | re.S)
_QUOTED_VALUE = re.compile(r"""\w=["']|\b(?:src|href|align)=""")
_ENTITY = re.compile(r"&#?\w{1,32};")


class Run(NamedTuple):
    """A piece of a line. A tag's `text` is the tag as it was written."""

    kind: Literal["text", "maths", "tag"]
    text: str


class Tag(NamedTuple):
    name: str  # in lower case; a comment has none
    closes: bool
    attributes: str


def read_tag(text: str) -> Tag | None:
    """Parse a tag, or return None unless it is a comment or an element that transcriptions use."""
    if not (match := _TAG.fullmatch(text)):
        return None
    name = (match[2] or "").lower()
    is_known = not name or name in INLINE_TAGS or name in _BLOCK_TAGS or name in _VOID_TAGS
    return Tag(name, bool(match[1]), match[3] or "") if is_known else None


def tags_in(source: str) -> set[tuple[str, bool]]:
    """Return the name of each tag, and whether it is an end tag."""
    return {((match[2] or "").lower(), bool(match[1])) for match in _TAG.finditer(source)}


def opens_html(line: str, tags: set[tuple[str, bool]]) -> bool:
    """Whether a line may begin a block of HTML, in Markdown that has these tags."""
    if line.startswith("<!--"):
        return ("", False) in tags
    match = _TAG.match(line)
    if not (match and (tag := read_tag(match[0]))) or tag.name not in (*_BLOCK_TAGS, "hr"):
        return False
    has_partner = (tag.name, not tag.closes) in tags
    return has_partner or tag.name == "hr" or _opens_table(line) or bool(_QUOTED_VALUE.search(tag.attributes))


def _opens_table(line: str) -> bool:
    """Whether a line opens a table. It needs no end tag, since a model that is cut off writes none."""
    return bool(re.match(r"<table[^<>]*+>\s*+(?:<|$)", line, re.I))


def html_runs(html: str) -> list[Run]:
    """Split HTML into tags and text, with its entities resolved."""
    runs, position = [], 0
    for match in _TAG.finditer(html):
        runs += [Run("text", html[position : match.start()]), Run("tag", match[0])]
        position = match.end()
    runs = settle_tags([*runs, Run("text", html[position:])], is_html=True)
    return [run if run.kind == "tag" else Run("text", resolve_entities(run.text)) for run in runs if run.text]


def resolve_entities(text: str) -> str:
    """Resolve only the entities that have their semicolon, since `&copy=1` is part of an address."""
    return _ENTITY.sub(lambda entity: unescape(entity[0]), text)


def settle_tags(runs: Sequence[Run], *, is_html: bool = False) -> list[Run]:
    """Turn into text each tag that is unknown, or that has neither a partner nor an attribute.

    An element of blocks may have begun in an earlier paragraph, and in HTML its end tag may be left out.
    """
    tags = {index: tag for index, run in enumerate(runs) if run.kind == "tag" and (tag := read_tag(run.text))}
    markup = set(_paired(tags))
    for index, tag in tags.items():
        may_stand_alone = is_html or (tag.closes and index == len(runs) - 1)
        if (
            tag.name in ("", "br", "hr")
            or _QUOTED_VALUE.search(tag.attributes)
            or (tag.name in _BLOCK_TAGS and may_stand_alone and ("=" in tag.attributes or not tag.attributes))
        ):
            markup.add(index)
    return [
        run if run.kind != "tag" or at in markup else Run("text", run.text) for at, run in enumerate(runs)
    ]


def _paired(tags: dict[int, Tag]) -> Iterator[int]:
    opened: defaultdict[str, list[int]] = defaultdict(list)
    for index, tag in tags.items():
        if not tag.closes:
            opened[tag.name].append(index)
        elif opened[tag.name]:
            yield from (opened[tag.name].pop(), index)
