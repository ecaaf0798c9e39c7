"""DocTags read into a tree of elements, in linear time, whatever end tags are missing.

DocTags has no escapes, and a page about HTML or XML holds tags with the names of ours. So inside text, a tag
is markup only where its surroundings show that it is.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

LISTS = ("ordered_list", "unordered_list")
FLOATS = ("otsl", "picture", "chart")  # they hold their captions and footnotes, and perhaps cells
CONTAINERS = ("doctag", "form", "key_value_region", "group", "inline", *LISTS)
NOTES = ("caption", "footnote")

_TEXTS = (
    r"text|title|section_header_level_[1-6]|page_header|page_footer|footnote|caption|references?|formula|code"
    r"|list_item|paragraph|handwritten_text|smiles|document_index|checkbox_(?:un)?selected"
    r"|(?:key|value|checkbox|unspecified)_\d++"
)
_NAMES = "|".join([_TEXTS, *FLOATS, *CONTAINERS])
TAG = re.compile(f"<(/?)({_NAMES})>")
_OPENING = re.compile(rf"\s*+<(?:{_NAMES})>")
_WRAPPERS = ("doctag", "inline", *LISTS)  # they have no location of their own
_ALSO_HTML = ("title", "form", "code")
_MAX_DEPTH = 40  # a model may loop on an opening tag


@dataclass
class Element:
    tag: str
    start: int = 0  # the offset of its opening tag
    end: int | None = None  # the offset after its end tag
    located: bool = False
    paired: bool = False  # an end tag is to come
    parts: list["Element | str"] = field(default_factory=list)


def read_tree(body: str) -> Element:
    tags = list(TAG.finditer(body))
    paired = _paired(tags)
    stack, position = [Element("doctag")], 0
    for tag in tags:
        if not _is_markup(tag, stack, tag.start() in paired):
            continue
        stack[-1].parts.append(body[position : tag.start()])
        position = tag.end()
        if tag[1]:
            _close(stack, tag[2], position)
            continue
        element = Element(tag[2], tag.start(), None, _is_located(tag), tag.start() in paired)
        while len(stack) > _MAX_DEPTH or not _holds(stack[-1], element):
            stack.pop()
        stack[-1].parts.append(element)
        stack.append(element)
    stack[-1].parts.append(body[position:])
    return stack[0]


def _paired(tags: Sequence[re.Match[str]]) -> set[int]:
    """Return the offsets of the opening tags that have an end tag."""
    opened: defaultdict[str, list[int]] = defaultdict(list)
    paired = set()
    for tag in tags:
        if not tag[1]:
            opened[tag[2]].append(tag.start())
        elif opened[tag[2]]:
            paired.add(opened[tag[2]].pop())
    return paired


def _is_located(tag: re.Match[str]) -> bool:
    return tag.string.startswith("<loc_", tag.end())


def _is_markup(tag: re.Match[str], stack: Sequence[Element], paired: bool) -> bool:
    inside, name, body = stack[-1], tag[2], tag.string
    if inside.tag in CONTAINERS:
        return True
    if tag[1]:
        if inside.tag == "code":
            return name == "code"
        return not inside.paired or name == "list_item" or any(name == element.tag for element in stack)
    if _is_located(tag):
        return True
    if inside.tag == "code":
        return False
    if name in _WRAPPERS and _OPENING.match(body, tag.end()):
        return True
    before = body[max(tag.start() - 1, 0) : tag.start()]
    if inside.tag in FLOATS or (inside.tag == "list_item" and not inside.located and before == ">"):
        # Elements without locations stand in cells and list items where a document had no pages.
        is_html = name in _ALSO_HTML and not body.startswith("<_", tag.end())
        if paired and (name in NOTES or (before in (">", "\n") and not is_html)):
            return True
    return not (inside.paired or inside.located or before == " ")


def _holds(parent: Element, child: Element) -> bool:
    """Whether `parent` can contain `child`. If it cannot, the parent's end tag is missing."""
    if parent.tag in CONTAINERS:
        return parent.tag != "inline" or parent.paired or not child.located
    if parent.tag in (*FLOATS, "code"):
        return child.tag in NOTES or (parent.paired and parent.tag != "code")
    if parent.tag == "list_item" and parent.paired:
        return child.tag != "list_item"
    return child.tag == "inline" and parent.paired


def _close(stack: list[Element], name: str, end: int) -> None:
    for depth in range(len(stack) - 1, 0, -1):
        if stack[depth].tag == name:
            stack[depth].end = end
            del stack[depth:]
            return
    if stack[-1].tag not in CONTAINERS and not stack[-1].paired:  # closed under another name
        stack.pop()
