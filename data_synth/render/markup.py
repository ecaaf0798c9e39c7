"""Items as typst source. All of their text is written as string literals, so none of it can become code."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

from data_synth.render import fonts, measuring
from data_synth.render.design import Design
from data_synth.render.items import BULLET, Cell, Item, Span, Text, flatten, header_rows, placed
from data_synth.render.literals import literal
from data_synth.render.maths import to_typst
from data_synth.render.pictures import Picture

BREAK = "\u200b"  # a line may break here
_STYLES = {"mono": "typewriter", "italic": "emph", "bold": "strong", "struck": "strike", "link": "link"}
_LANGUAGES = {"chinese": "zh", "japanese": "ja", "korean": "ko"}
_WIDE_RUN = re.compile(f"([{measuring.WIDE}]+)")
_LINE_GROUP_END = re.compile(r"(?<!\n)\n(?!\n)")  # never beside a blank line, which a cut would lose
_MAX_GROUP_LINES = 20


@dataclass(frozen=True)
class Entry:
    """An item with what has been decided about setting it."""

    item: Item
    picture: Picture | None = None
    recuts: int = 0  # how often a break cut it where its parts would not join again
    squeezed: bool = False  # it overflowed, so now a line may break inside any long word


@dataclass(frozen=True)
class Chapter:
    """Entries that begin on a new page, and are compiled together."""

    entries: tuple[Entry, ...]
    first_page: int
    head: str


def document(chapters: Sequence[Chapter], design: Design) -> dict[str, bytes]:
    """Return the files of a typst project. Its pages are numbered on from the first chapter's."""
    pictures = (entry.picture for chapter in chapters for entry in chapter.entries if entry.picture)
    project = {picture.name: picture.data for picture in pictures}
    lines = [f"#let d = {_design(design)}", _template()]
    for chapter in chapters:
        lines.append(f"#{_page_rule(chapter, design, chapters[0].first_page - 1)}")
        lines += (f"#{_entry(chapter.entries, index, design)}" for index in range(len(chapter.entries)))
    return project | {"main.typ": "\n".join(lines).encode()}


def is_banner(entries: Sequence[Entry], index: int) -> bool:
    """Whether it is a chapter's title, which runs across the columns."""
    item = entries[index].item
    return index == 0 and item.label == "title" and item.level == 1


def drawn_marker(item: Item, design: Design) -> str:
    return design.bullets[((item.level or 1) - 1) % 3] if item.marker == BULLET else item.marker


def furniture(chapter: Chapter, design: Design, number: int) -> list[Item]:
    """Return what the margins of a page hold, in the order in which it is painted."""
    items = []
    if design.head and chapter.head and number != chapter.first_page:
        items.append(Item("footer" if design.head_is_footer else "header", (Span(chapter.head),)))
    if design.folio:
        items.append(Item("page_number", (Span(design.folio_form.format(number)),)))
    return items


def _page_rule(chapter: Chapter, design: Design, offset: int) -> str:
    number = f"(here().page() + {offset})"
    head_side = design.head
    if design.head_is_footer:
        head_side = "right" if design.folio == "left" else "left"
    head = f"if {number} != {chapter.first_page} {{ {literal(chapter.head)} }}"
    top, bottom = [], []
    if design.head and design.head_is_footer:
        bottom.append(f"(top + {head_side}, {head})")
    elif design.head:
        top.append(f"(bottom + {head_side}, {head})")
    if design.folio:
        before, after = map(literal, design.folio_form.split("{}"))
        bottom.append(f"(top + {design.folio}, {before} + str({number}) + {after})")
    header, footer = (f"context margin({', '.join(slots)})" if slots else "none" for slots in (top, bottom))
    return f"pagebreak(weak: true)\n#set page(header: {header}, footer: {footer})"


@cache
def _template() -> str:
    return files(__package__).joinpath("template.typ").read_text(encoding="utf-8")


def _design(design: Design) -> str:
    own = [literal(fonts.family_of(path)) for path in design.own_fonts]
    fallbacks = [literal(name) for name in (*fonts.FALLBACKS, fonts.CJK.get(design.language, fonts.CHINESE))]

    def chain(name: str) -> str:
        if design.language in _LANGUAGES:  # quotation marks and dashes then come from the CJK font
            latin = f'(name: {literal(name)}, covers: "latin-in-cjk")'
            return f"({', '.join([*own, latin, fallbacks[-1], *fallbacks[:-1]])})"
        return f"({', '.join([*own, literal(name), *fallbacks])})"

    title = design.size * design.headings.scale / design.body.scale
    powers = (4.2, 2.8, 1.6, 0.7, 0, -0.6)
    fields = {
        "width": f"{design.paper[0]}pt",
        "height": f"{design.paper[1]}pt",
        "side": f"{design.margins[0]}pt",
        "top": f"{design.margins[1]}pt",
        "columns": design.columns,
        "gutter": f"{design.gutter}pt",
        "body": chain(design.body.name),
        "headings": chain(design.headings.name),
        "mono": f"({', '.join([literal(fonts.MONO), *own, *fallbacks])})",
        "maths": f"({', '.join([literal(fonts.MATHS), *own, *fallbacks])})",
        "size": f"{design.size}pt",
        "titles": f"({', '.join(f'{title * design.title_scale**power:.1f}pt' for power in powers)})",
        "accent": f'rgb("{design.accent or "#000000"}")',
        "lang": literal(_LANGUAGES.get(design.language, "en")),
        "hyphenate": _boolean(design.hyphenate),
        "justify": _boolean(design.justify),
        "leading": f"{design.leading}em",
        "gap": f"{design.gap * design.size:.2f}pt",
        "aside": f"{measuring.ASIDE_INSET * design.size:.2f}pt",
        "code": literal(design.code_frame),
        "padding": f"(x: {design.cell_padding[0]}pt, y: {design.cell_padding[1]}pt)",
        "shaded": _boolean(design.shaded_header),
    }
    return f"({', '.join(f'{key}: {value}' for key, value in fields.items())})"


def _boolean(value: bool) -> str:
    return "true" if value else "false"


def _entry(entries: Sequence[Entry], index: int, design: Design) -> str:
    entry, item = entries[index], entries[index].item
    source = _body(entry, design)
    if is_banner(entries, index) and design.columns > 1:
        return f'place(top, float: true, scope: "parent", clearance: 1.5em, block(width: 100%, {source}))'
    if item.indent:
        indent = measuring.left_inset(replace(item, aside=False), design)
        above = 0.75 if item.marker else 1.0
        source = f"block(width: 100%, above: {above} * d.gap, inset: (left: {indent:.2f}pt), {source})"
    if item.aside:
        source = f"aside({source})"

    following = entries[index + 1].item.label if index + 1 < len(entries) else ""
    captioned = index > 0 and entries[index - 1].item.label == "image"
    if item.label == "image_caption":
        sticky = following == "table" or (following in ("image", "code") and not captioned)
        return f"block(width: 100%, breakable: false, sticky: {_boolean(sticky)}, {source})"
    if (item.label, following) == ("image", "image_caption"):
        return f"block(width: 100%, sticky: true, {source})"
    if entry.recuts and measuring.height(item, design) < design.column_height / 2:
        return f"block(width: 100%, breakable: false, {source})"
    if entry.recuts:  # too tall to keep whole, so it is moved, and with it the cut
        return (
            f"block(width: 100%, inset: (right: {2 * entry.recuts}pt), {source})" if not item.rows else source
        )
    return source


def _body(entry: Entry, design: Design) -> str:
    item, room = entry.item, measuring.room(entry.item, design)
    if entry.picture:
        width = min(entry.picture.width, room, 0.5 * design.column_height * entry.picture.aspect)
        return f"picture({literal(entry.picture.name)}, {width:.1f}pt)"
    if item.label == "equation":
        latex = item.text[0].text
        return f"display-formula({room:.1f}pt, {literal(latex)}, ${to_typst(latex)}$.body)"
    if item.label == "code":
        return _listing(entry, design)
    if item.label == "table":
        return _table(entry, design)

    longest = 0 if entry.squeezed else room / design.size - 3
    if item.label == "title":
        text = _text(item.text, design, longest / 2, is_bold=True)
        return f"heading(level: {min(item.level or 1, 6)}, {text})"
    text = _text(item.text, design, longest)
    if item.label == "image_caption":
        return f"caption({text})"
    if item.marker:
        return f"item({literal(drawn_marker(item, design))}, {text})"
    is_plain = not (item.indent or item.aside or "\n" in flatten(item.text))
    return f"paragraph({design.first_indent * is_plain}em, {text})"


def _text(text: Text, design: Design, longest: float, is_bold: bool = False) -> str:
    """Write running text. A line may break inside any word of more than `longest` ems."""
    return f"{{{';'.join(_span(span, design, longest, is_bold) for span in text)}}}" if text else '""'


def _span(span: Span, design: Design, longest: float, is_bold: bool) -> str:
    if span.kind == "maths":
        return f"inline-formula({literal(span.text)}, ${to_typst(span.text)}$.body)"
    if span.note:
        return (
            f"note({literal(span.text)}, {_text(span.note, design, design.column_width / design.size - 3)})"
        )
    if span.kind != "text":
        return f"{span.kind}({literal(span.text)})"
    shown = _breakable(span, design, longest)
    if (is_bold or "bold" in span.styles) and not shown.isascii():
        parts = enumerate(_WIDE_RUN.split(shown))
        source = "+".join(f"heavy({literal(x)})" if odd % 2 else literal(x) for odd, x in parts if x)
    else:
        source = literal(shown)
    for style, function in _STYLES.items():
        if style in span.styles:
            source = f"{function}({source})"
    return source


def _breakable(span: Span, design: Design, longest: float) -> str:
    def broken(word: re.Match[str]) -> str:
        if (
            len(word[0]) <= max(longest, 3)
            or measuring.span_ems(replace(span, text=word[0]), design) <= longest
        ):
            return word[0]
        return re.sub(r"(?<=[ -~])(?=[ -~])", BREAK, word[0])

    return measuring.WORD.sub(broken, span.text)


def _listing(entry: Entry, design: Design) -> str:
    code = flatten(entry.item.text)
    room = measuring.room(entry.item, design) - 9
    widest = max(measuring.ems(line, design, mono=True) for line in code.split("\n"))
    usual = design.size / design.body.scale * 0.95
    size = max(min(usual, room / widest), 0.75 * usual, measuring.SMALLEST / measuring.MONO_SCALE)
    longest = 0 if entry.squeezed else room / size / 2
    groups = (
        _breakable(Span(group, styles=frozenset({"mono"})), design, longest) for group in _line_groups(code)
    )
    # typst would drop the spaces at the start of a line.
    kept = (re.sub(r"(?m)^ +", lambda indent: "\xa0" * len(indent[0]), group) for group in groups)
    return f"listing({size * measuring.MONO_SCALE - 0.05:.1f}pt, {', '.join(map(literal, kept))})"


def _line_groups(code: str) -> Iterator[str]:
    if code.count("\n") < 3:
        yield code
        return
    for group in _LINE_GROUP_END.split(code):
        lines = group.split("\n")
        for start in range(0, len(lines), _MAX_GROUP_LINES):
            yield "\n".join(lines[start : start + _MAX_GROUP_LINES])


def repeated_rows(item: Item, design: Design) -> int:
    """Count the rows that a table repeats after each break. A footnote in them would be repeated too."""
    count = header_rows(item.rows) * design.repeat_header
    return 0 if replace(item, rows=item.rows[:count]).notes else count


def _table(entry: Entry, design: Design) -> str:
    item = entry.item
    shape, header = measuring.table_shape(item, design), header_rows(item.rows)
    cells: list[list[str]] = [[] for _ in item.rows]
    for row, column, cell in placed(item.rows):
        width = sum(shape.widths[column : column + cell.colspan]) - 2 * design.cell_padding[0]
        lines = sum(measuring.span_ems(span, design) for span in cell.text) * shape.size / width
        is_tall = (lines + flatten(cell.text).count("\n")) * design.line > design.column_height / 2
        breakable = is_tall or (design.cut_rows and not entry.recuts and cell.rowspan == 1)
        cells[row].append(_cell(cell, design, 0 if entry.squeezed else width / shape.size, breakable))
    head, body = (
        ", ".join(cell for row in rows for cell in row) for rows in (cells[:header], cells[header:])
    )
    if head:
        body = f"table.header(repeat: {_boolean(repeated_rows(item, design) > 0)}, {head}), {body}"
    has_spans = any(cell.colspan * cell.rowspan > 1 for row in item.rows for cell in row)
    rules = "grid" if has_spans else design.rules  # without rules, a span cannot be seen
    widths = "".join(f"{width}pt," for width in shape.widths)
    return f"tabular({shape.size}pt, ({widths}), {literal(rules)}, {header}, {len(item.rows)}, {body})"


def _cell(cell: Cell, design: Design, longest: float, breakable: bool) -> str:
    text = tuple(replace(s, styles=s.styles | {"bold"}) for s in cell.text) if cell.header else cell.text
    spans = f"colspan: {cell.colspan}, rowspan: {cell.rowspan}, " * (cell.colspan * cell.rowspan > 1)
    return f"table.cell({spans}breakable: {_boolean(breakable)}, {_text(text, design, longest)})"
