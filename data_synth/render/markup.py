"""Write items as typst source. All their text goes into string literals, so none of it can become code."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

from data_synth.render import fonts, measuring
from data_synth.render.design import Design
from data_synth.render.items import BULLET, Cell, Item, Span, flatten, header_rows, placed
from data_synth.render.literals import literal
from data_synth.render.markup_text import with_breaks, write_text
from data_synth.render.maths import to_typst
from data_synth.render.pictures import Picture

_LANGUAGES = {"chinese": "zh", "japanese": "ja", "korean": "ko"}
_LINE_GROUP_END = re.compile(r"(?<!\n)\n(?!\n)")  # never beside a blank line, which a cut would lose
_MAX_GROUP_LINES = 20
_LINES_OF_A_CUT_ROW = 3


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
    """Return whether an entry is a chapter's title, which runs across the columns."""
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
            latin = (f'(name: {font}, covers: "latin-in-cjk")' for font in (literal(name), fallbacks[0]))
            return f"({', '.join([*own, *latin, fallbacks[-1], *fallbacks[:-1]])})"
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
    if entry.recuts:  # it is too tall to keep whole, so it is moved down, and with it the cuts
        return f"block(width: 100%, inset: (top: {0.7 * entry.recuts * design.line:.1f}pt), {source})"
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

    longest = (room / design.size - 3) / (4 if entry.squeezed else 1)
    if item.label == "title":
        text = write_text(item.text, design, longest / 2, bold=True)
        return f"heading(level: {min(item.level or 1, 6)}, {text})"
    text = write_text(item.text, design, longest, cuttable=not entry.squeezed)
    if item.label == "image_caption":
        return f"caption({text})"
    if item.marker:
        return f"item({literal(drawn_marker(item, design))}, {text})"
    is_plain = not (item.indent or item.aside or "\n" in flatten(item.text))
    return f"paragraph({design.first_indent * is_plain}em, {text})"


def _listing(entry: Entry, design: Design) -> str:
    code = flatten(entry.item.text)
    room = measuring.room(entry.item, design) - 9
    widest = max(measuring.ems(line, design, mono=True) for line in code.split("\n"))
    usual = design.size / design.body.scale * 0.95
    size = max(min(usual, room / widest), 0.75 * usual, measuring.SMALLEST / measuring.MONO_SCALE)
    longest = 0 if entry.squeezed else room / size / 2
    spans = (Span(group, styles=frozenset({"mono"})) for group in _line_groups(code))
    groups = (flatten(with_breaks((span,), design, longest)) for span in spans)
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
    sized: list[list[tuple[Cell, float]]] = [[] for _ in item.rows]  # each cell with its width in ems
    for row, column, cell in placed(item.rows):
        width = sum(shape.widths[column : column + cell.colspan]) - 2 * design.cell_padding[0]
        sized[row].append((cell, width / shape.size))
    cells = [_row(row, entry, design) for row in sized]
    head, body = (
        ", ".join(cell for row in rows for cell in row) for rows in (cells[:header], cells[header:])
    )
    if head:
        body = f"table.header(repeat: {_boolean(repeated_rows(item, design) > 0)}, {head}), {body}"
    has_spans = any(cell.colspan * cell.rowspan > 1 for row in item.rows for cell in row)
    rules = "grid" if has_spans else design.rules  # without rules, a span cannot be seen
    widths = "".join(f"{width}pt," for width in shape.widths)
    return f"tabular({shape.size}pt, ({widths}), {literal(rules)}, {header}, {len(item.rows)}, {body})"


def _row(row: list[tuple[Cell, float]], entry: Entry, design: Design) -> list[str]:
    lines = max(measuring.line_count(cell.text, design, width) for cell, width in row)
    is_tall = lines * design.line > design.column_height / 2
    may_be_cut = is_tall or (design.cut_rows and lines >= _LINES_OF_A_CUT_ROW and not entry.recuts)
    written = []
    for cell, width in row:
        text = tuple(replace(s, styles=s.styles | {"bold"}) for s in cell.text) if cell.header else cell.text
        spans = f"colspan: {cell.colspan}, rowspan: {cell.rowspan}, " * (cell.colspan * cell.rowspan > 1)
        breakable = _boolean(may_be_cut and cell.rowspan == 1)
        body = write_text(text, design, width / 3 if entry.squeezed else width)
        written.append(f"table.cell({spans}breakable: {breakable}, {body})")
    return written
