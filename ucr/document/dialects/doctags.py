"""DocTags, the dialect of granite-docling: `<text><loc_60><loc_160><loc_253><loc_174>Text</text>`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ucr.document.blocks import FIGURES, GRID, Block
from ucr.document.dialects import otsl
from ucr.document.dialects.base import Dialect, read_box
from ucr.document.maths import bare

LOC_GRID = 500

_LABELS = {
    "text": "text",
    "title": "title",
    "page_header": "header",
    "page_footer": "footer",
    "footnote": "page_footnote",
    "caption": "image_caption",
    "references": "ref_text",
    "formula": "equation",
    "code": "code",
    "list_item": "list_item",
    "otsl": "table",
    "picture": "image",
    "chart": "chart",
}
_TAGS = (
    dict.fromkeys(FIGURES, "picture")
    | {"page_number": "page_footer", "image_footnote": "footnote", "algorithm": "code"}
    | {label: tag for tag, label in _LABELS.items()}
)
_SECTION = "section_header_level_"
_CHECKBOXES = {"checkbox_selected": "☑ ", "checkbox_unselected": "☐ "}
_LISTS = ("ordered_list", "unordered_list")
_TEXTS = ("paragraph", "smiles", "document_index", r"key_\d++", r"value_\d++", *_CHECKBOXES)
_CONTAINERS = ("doctag", "form", "key_value_region", "group", "inline")
_CAPTIONED = FIGURES | {"table"}

# Only these names are markup, so that `a<b` and `vector<int>` stay text.
_ELEMENT = re.compile(f"<(/?)({'|'.join([*_LABELS, _SECTION + '[1-6]', *_LISTS, *_TEXTS, *_CONTAINERS])})>")
_LOCATION = re.compile(r"<loc_(\d++)>")
_NOT_TEXT = re.compile(r"<(?:loc|link)_\d++>")
_PICTURE_CLASS = re.compile(r"\A(?:<[a-z_]++>)++")
_CODE_LANGUAGE = re.compile(r"\A<_[^<>_]++_>")
_NUMBERED = re.compile(r"\d{1,9}[.)] ")


class DocTags(Dialect):
    """Boxes are kept to a 500th of the page, and links between blocks not at all.

    `<title>` is level 1 and `<section_header_level_N>` level N + 1. A list item's text starts with its
    Markdown marker. A caption that is nested in a figure or table becomes the block before or after it.
    """

    name = "doctags"
    page_marker = None

    def write(self, pages: Sequence[Sequence[Block]]) -> str:
        return "\n".join(self.write_page(blocks) for blocks in pages)

    def split(self, raw: str) -> list[str]:
        # The model writes one <doctag> a page; Docling saves a whole document as one, with <page_break>.
        first, *others = re.split("(?=<doctag>)", raw.replace("<|end_of_text|>", ""))
        outputs = [first + "".join(others[:1]), *others[1:]] if raw.strip() else []
        return [body.strip() for output in outputs for body in output.split("<page_break>")]

    def parse_page(self, body: str) -> tuple[Block, ...]:
        blocks: list[Block] = []
        lists: list[int | None] = []  # for each open list, the items so far if it is ordered
        parent = None  # index of the open figure or table
        for tag, content, links in self._elements(body.replace("<|end_of_text|>", "")):
            if tag in _LISTS:
                lists.append(0 if tag == "ordered_list" else None)
            elif tag[1:] in _LISTS:
                del lists[-1:]
            if tag not in ("caption", "/caption"):
                parent = None
            for block in _read_element(tag, content):
                block = replace(block, **links) if links else block
                if block.label == "list_item":
                    block = _mark_item(block, lists)
                if tag == "caption" and parent is not None and _is_above(block, blocks[parent]):
                    blocks.insert(parent, block)
                    parent = None
                    continue
                if block.label in _CAPTIONED and parent is None:
                    parent = len(blocks)
                blocks.append(block)
        return tuple(blocks)

    def write_page(self, blocks: Sequence[Block]) -> str:
        """Every list is an `<unordered_list>` whose items keep their numbers, as the model writes it."""
        parts, depth = ["<doctag>"], 0
        for block, caption in _with_captions(blocks):
            level = (block.level or 1) if block.label == "list_item" else 0
            parts += ["</unordered_list>\n"] * (depth - level) + ["<unordered_list>"] * (level - depth)
            depth = level
            if level:
                block = replace(block, text=block.text.removeprefix("- "))
            parts.append(self._line(block, caption))
        return "".join([*parts, *["</unordered_list>\n"] * depth, "</doctag>"])

    def _elements(self, body: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """Each tag, what follows it, and the links of its block."""
        return ((tag, content, {}) for tag, content in _segments(body))

    def _line(self, block: Block, caption: Block | None) -> str:
        return _write_element(block, _write_element(caption) if caption else "") + "\n"


def _segments(body: str) -> Iterator[tuple[str, str]]:
    """Each tag ("text", "/text") with what follows it. Reading flat survives any missing end tag."""
    tag, start = "/doctag", 0
    for match in _ELEMENT.finditer(body):
        # A listing of HTML has tags with the names of ours, but with no location after them.
        if tag == "code" and match[0] != "</code>" and not body.startswith("<loc_", match.end()):
            continue
        yield tag, body[start : match.start()]
        tag, start = match[1] + match[2], match.end()
    yield tag, body[start:]


def _read_element(tag: str, content: str) -> Iterator[Block]:
    numbers = _LOCATION.findall(content)
    box = read_box(numbers[:4], LOC_GRID) if len(numbers) >= 4 else None
    label = "title" if tag.startswith(_SECTION) else _LABELS.get(tag, "text")
    text, table = _NOT_TEXT.sub("", content), None
    if cells := otsl.TOKEN.search(text):
        text, table = text[: cells.start()], otsl.to_html(text[cells.start() :])
    if label == "code":
        text = _CODE_LANGUAGE.sub("", text).strip("\n").rstrip()
    else:
        text = (_PICTURE_CLASS.sub("", text) if label in FIGURES else text).strip()
    text = (_CHECKBOXES[tag] + text).strip() if tag in _CHECKBOXES else text

    if label == "title":
        yield Block(label, text, box, 1 if tag == "title" else int(tag[-1]) + 1)
    elif label == "equation":
        yield Block(label, text and f"$$ {text} $$", box)
    elif label == "table" and table:
        yield Block(label, text + table, box)
        return
    elif text or tag in _LABELS:
        yield Block(label, text, box)
    if table:  # the data of a chart
        yield Block("table", table, box)


def _mark_item(item: Block, lists: list[int | None]) -> Block:
    marker = "- "
    if lists and lists[-1] is not None:
        lists[-1] += 1
        marker = f"{lists[-1]}. "
    text = re.sub(r"\A[-·•▪●] ++", "", item.text)
    return replace(item, text=text if _NUMBERED.match(text) else marker + text, level=max(len(lists), 1))


def _is_above(caption: Block, parent: Block) -> bool:
    return bool(caption.box and parent.box and caption.box[1] < parent.box[1])


def _with_captions(blocks: Sequence[Block]) -> Iterator[tuple[Block, Block | None]]:
    """Pair each figure and table with the neighbouring caption that the model would nest in it."""
    index = 0
    while index < len(blocks):
        first, *rest = blocks[index : index + 2]
        pair: tuple[Block, Block | None] = (first, None)
        for second in rest:
            if first.label == "image_caption" and second.label in _CAPTIONED and _is_above(first, second):
                pair = (second, first)
            if first.label in _CAPTIONED and second.label == "image_caption" and not _is_above(second, first):
                pair = (first, second)
        yield pair
        index += 2 if pair[1] else 1


def _write_element(block: Block, nested: str = "") -> str:
    tag, text = _TAGS.get(block.label, "text"), block.text
    if tag == "title" and block.level != 1:
        tag = f"{_SECTION}{min(max((block.level or 2) - 1, 1), 6)}"
    elif tag == "formula":
        text = bare(text)
    elif tag == "otsl":
        text = otsl.from_html(text)
    elif tag == "code":
        text = "<_unknown_>" + text
    location = "".join(f"<loc_{edge * LOC_GRID // GRID}>" for edge in block.box or ())
    return f"<{tag}>{location}{text}{nested}</{tag}>"
