"""Converting a tree of DocTags elements into blocks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ucr.document.blocks import FIGURES, Block, Box
from ucr.document.dialects import otsl
from ucr.document.dialects.base import read_box
from ucr.document.dialects.doctags_tree import CONTAINERS, FLOATS, LISTS, NOTES, Element
from ucr.document.markers import read_marker

LOC_GRID = 500
SECTION = "section_header_level_"
LABELS = {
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

Read = tuple[Block, Element]  # a block, and the element that it came from

_CHECKBOXES = {"checkbox_selected": "☑", "checkbox_unselected": "☐"}
_LOCATION = re.compile(r"<loc_(\d++)>")
_LINK = re.compile(r"<link_(\d++)>")
_NOT_TEXT = re.compile(r"<(?:loc|link|/?rec)_\d++>")
_PICTURE_CLASS = re.compile(r"\A(?:<[a-z_]++>)++")
_CODE_LANGUAGE = re.compile(r"\A<_([^<>_]++)_>")
_BULLET = re.compile(r"\A[-·•▪●] ++")


def read_blocks(element: Element, depth: int = 0) -> Iterator[Read]:
    """Yield an element's blocks, each with its source. `depth` is the number of enclosing lists."""
    if element.tag in CONTAINERS and element.tag != "inline":
        yield from _read_container(element, depth + (element.tag in LISTS))
        return
    apart = [part for part in element.parts if isinstance(part, Element) and _stands_apart(part, element)]
    own = [(block, element) for block in _read_element(element, _content(element, apart), depth)]
    others = [read for part in apart for read in read_blocks(part, depth)]
    if others and own and others[0][0].label == "image_caption":
        (caption, source), parent = others[0], own[0][0]
        # With no boxes to compare, a caption stays on the side where it was written.
        if is_above(caption, parent) or (
            not (caption.box and parent.box) and _precedes_cells(source, element)
        ):
            yield others.pop(0)
    yield from own + others


def is_above(caption: Block, parent: Block) -> bool:
    return bool(caption.box and parent.box and caption.box[1] < parent.box[1])


def _precedes_cells(child: Element, parent: Element) -> bool:
    seen = False
    for part in parent.parts:
        if isinstance(part, str) and otsl.TOKEN.search(part):
            return seen
        seen = seen or part is child
    return False


def _stands_apart(child: Element, parent: Element) -> bool:
    """Whether `child` is a block of its own, and not a run of its parent's text or a cell's content."""
    if parent.tag in ("otsl", "inline"):
        return child.tag in (NOTES if parent.tag == "otsl" else FLOATS)
    return child.tag != "inline"


def _content(element: Element, apart: Sequence[Element] = ()) -> str:
    """Return an element's text and tokens, with the words of its children except those `apart`."""
    skipped = {child.start for child in apart}
    pieces: list[str] = []
    after_element = False
    for part in element.parts:
        if isinstance(part, str):
            if part.strip() or element.tag == "code":
                pieces.append(part)
                after_element = False
        elif part.start not in skipped and (words := _words(part)):
            if after_element and words[0] not in ".,;:!?)]" and pieces[-1][-1] not in "([":
                pieces.append(" ")
            pieces.append(words)
            after_element = True
    return "".join(pieces)


def _words(element: Element) -> str:
    """Flatten an element into a run of text. A table in a cell gives the words of its cells."""
    text = _NOT_TEXT.sub("", _content(element))
    if element.tag in FLOATS:
        text = " ".join(_PICTURE_CLASS.sub("", otsl.TOKEN.sub(" ", text)).split())
    text = (_CODE_LANGUAGE.sub("", text) if element.tag == "code" else text).strip()
    return f"${text}$" if text and element.tag == "formula" else _ticked(element.tag, text)


def _ticked(tag: str, text: str) -> str:
    """Put a checkbox's symbol before its text, unless the model copied one itself, which is more reliable."""
    return f"{_CHECKBOXES[tag]} {text}".strip() if tag in _CHECKBOXES and text[:1] not in [*"☐☑☒"] else text


def _box(element: Element) -> Box | None:
    """Return an element's box, or that of the inline group which holds its text."""
    for part in element.parts:
        if isinstance(part, Element):
            if "inline" in (part.tag, element.tag) and (box := _box(part)):
                return box
        elif len(numbers := _LOCATION.findall(part)) >= 4:
            return read_box(numbers[:4], LOC_GRID)
    return None


def _read_element(element: Element, content: str, depth: int) -> Iterator[Block]:
    tag, box = element.tag, _box(element)
    label = (
        "title" if tag.startswith(SECTION) else "ref_text" if tag == "reference" else LABELS.get(tag, "text")
    )
    text, table = _NOT_TEXT.sub("", content), None
    if label == "code":
        language = match[1] if (match := _CODE_LANGUAGE.match(text)) and match[1] != "unknown" else None
        yield Block(label, _CODE_LANGUAGE.sub("", text).strip("\n").rstrip(), box, language=language)
        return
    text = text.strip()
    # Prose may name a token of OTSL, but it is not made of whole rows.
    may_hold_cells = tag in (*FLOATS, "document_index", "") or (
        otsl.TOKEN.match(text) and text.endswith("<nl>")
    )
    if may_hold_cells and (cells := otsl.TOKEN.search(text)):
        text, table = text[: cells.start()], otsl.to_html(text[cells.start() :])
    text = _ticked(tag, (_PICTURE_CLASS.sub("", text) if label in FIGURES else text).strip())

    if label == "title":
        yield Block(label, text, box, 1 if tag == "title" else int(tag[-1]) + 1)
    elif label == "equation":
        yield Block(label, text and f"$$ {text} $$", box)
    elif label == "table" and table:
        yield Block(label, text + table, box)
        return
    elif label == "list_item":
        if text or box:  # Docling wraps a nested list or a page break in an item of its own
            yield Block(label, _BULLET.sub("", text), box, max(depth, 1))
    elif text or tag in LABELS:
        yield Block(label, text, box)
    if table:  # the data of a chart
        yield Block("table", table, box)


def _read_container(container: Element, depth: int) -> list[Read]:
    read: list[Read] = []
    items = []  # the indices of the container's own items
    for part in container.parts:
        if isinstance(part, str) and not part.strip():
            continue
        child = part if isinstance(part, Element) else Element("", -1, parts=[part])
        for block, source in read_blocks(child, depth):
            if source is child and block.label == "list_item":
                items.append(len(read))
            read.append((block, source))
    texts = [read[index][0].text for index in items]
    for index, text in zip(items, _marked(texts, ordered=container.tag == "ordered_list"), strict=True):
        read[index] = replace(read[index][0], text=text), read[index][1]
    return _pair_values(read) if container.tag in ("key_value_region", "form") else read


def _marked(texts: Sequence[str], *, ordered: bool) -> Iterator[str]:
    """Give each item a Markdown marker. Only an item of an ordered list that shows no marker is numbered."""
    markers = [read_marker(text) for text in texts]
    mostly_marked = 2 * sum(marker is not None for marker in markers) >= len(markers)
    count, previous = 0, None
    for text, marker, following in zip(texts, markers, [*markers[1:], None], strict=False):
        # Among items without markers, "A. Smith" and "2.5 litres" are words.
        if marker and marker.may_be_words and not mostly_marked:
            opens = marker.is_first and marker.parent == str(count)
            marker = marker if opens or (previous and marker.follows(previous)) else None
        previous = marker
        if marker and marker.is_markdown:
            count = marker.value
            yield text
        elif marker or not ordered or (following and following.is_markdown and following.value != count + 2):
            yield f"- {text}"
        else:
            count += 1
            yield f"{count}. {text}"


def _pair_values(read: Sequence[Read]) -> list[Read]:
    """Join each key and the values that it links to into one paragraph, as in "Name: Ada"."""
    free = {
        element.tag.rpartition("_")[2]: index
        for index, (_, element) in enumerate(read)
        if element.tag.startswith(("value_", "checkbox_", "unspecified_"))
    }
    paired = dict(enumerate(read))
    for index, (key, element) in enumerate(read):
        links = _LINK.findall(_content(element)) if element.tag.startswith("key_") else []
        if values := [paired.pop(free.pop(link))[0] for link in links if link in free]:
            text = f"{key.text.rstrip(':： ')}: {'; '.join(value.text for value in values)}"
            box = None
            if boxes := [block.box for block in (key, *values) if block.box]:
                left, top, right, bottom = zip(*boxes, strict=True)
                box = min(left), min(top), max(right), max(bottom)
            paired[index] = replace(key, text=text, box=box), element
    return list(paired.values())
