"""Typeset a document one chapter at a time, which keeps time linear and memory flat at any length.

A chapter is compiled, read back and checked. Entries that overflow or are badly cut are set more carefully,
and it is compiled again. What still overflows is left out, and a page that still fails has a problem.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

from data_synth.render import checking, fonts, markup, measuring
from data_synth.render.compiler import run_typst
from data_synth.render.design import Design
from data_synth.render.items import Item, Text, Unsettable, flatten, plain
from data_synth.render.markup import Chapter, Entry
from data_synth.render.maths import to_typst
from data_synth.render.pictures import make_picture
from data_synth.render.reading import Pagination, read_pagination
from data_synth.render.tidying import LINE_BREAK, regular, tidy_code, tidy_spaces

Refuse = Callable[[str, str], None]  # is told what was left out, and why

MAX_ITEM_PAGES = 200
_MAX_RECUTS, _MAX_ROUNDS = 4, 12
# After this many pages a new chapter begins: at a title of the first level, at any title, and anywhere.
_AT_CHAPTER, _AT_TITLE, _ANYWHERE = 1.5, 16, 32


@dataclass(frozen=True)
class Proof:
    chapter: Chapter
    pdf: bytes
    pagination: Pagination


def describe(item: Item) -> str:
    return f"{item.label} {item.written!r:.60}"


def entries_of(items: Iterable[Item], design: Design, rng: Random, refuse: Refuse) -> Iterator[Entry]:
    """Yield what can be drawn of the items."""
    for item in items:
        try:
            if entry := _entry(item, design, rng, refuse):
                yield entry
        except Unsettable as error:
            refuse(describe(item), str(error))


def _entry(item: Item, design: Design, rng: Random, refuse: Refuse) -> Entry | None:
    def drawable(text: Text) -> Text:
        spans, is_shorter = [], False
        for span in text:
            if span.kind == "text" and (symbols := fonts.missing_symbols(span.text, design.own_fonts)):
                refuse(f"{''.join(symbols)!r:.30} in {describe(item)}", "no font has it")
                span, is_shorter = (
                    replace(span, text=span.text.translate(dict.fromkeys(map(ord, symbols)))),
                    True,
                )
            try:
                if span.kind == "maths":
                    to_typst(span.text)
                fonts.check_characters(span.text, design.own_fonts)
            except Unsettable as error:
                if span.kind != "maths" or item.label == "equation":
                    raise
                refuse(f"formula {span.text!r:.60}", str(error))
                continue
            spans.append(replace(span, note=drawable(span.note)) if span.note else span)
        if item.label == "code":
            return plain(tidy_code(flatten(spans)))
        if len(spans) == len(text) and not is_shorter:
            return tuple(spans)
        return tidy_spaces(replace(span, text=span.text.replace("\n", LINE_BREAK)) for span in spans)

    if item.label == "image":
        return Entry(item, make_picture(item.picture, measuring.room(item, design), rng))
    if item.rows:
        rows = regular([[replace(cell, text=drawable(cell.text)) for cell in row] for row in item.rows])
        item = replace(item, rows=rows)
        if rows:
            measuring.table_shape(item, design)
    else:
        item = replace(item, text=drawable(item.text))
    if measuring.height(item, design) > MAX_ITEM_PAGES * design.columns * design.column_height:
        raise Unsettable(f"one block may fill about {MAX_ITEM_PAGES} pages")
    return Entry(item.with_escapes()) if item.rows or flatten(item.text).strip() else None


def next_chapter(entries: Iterator[Entry], held: list[Entry], design: Design, wanted: float) -> list[Entry]:
    """Take the entries of one chapter, of about `wanted` pages at most. `held` keeps the next one's first."""
    taken, page = held.copy(), design.columns * design.column_height
    pages = sum(measuring.height(entry.item, design) for entry in taken) / page
    held.clear()
    for entry in entries:
        item = entry.item
        if taken and not _belong_together(taken[-1].item, item):
            limit = _ANYWHERE if item.label != "title" else _AT_TITLE if item.level != 1 else _AT_CHAPTER
            if pages > min(limit, wanted):
                held.append(entry)
                break
        taken.append(entry)
        pages += measuring.height(item, design) / page
    return taken


def _belong_together(first: Item, second: Item) -> bool:
    return first.label in ("title", "image_caption") or (first.label, second.label) == (
        "image",
        "image_caption",
    )


def set_chapter(chapter: Chapter, design: Design, compounds: Container[str], refuse: Refuse) -> Proof | None:
    """Return the checked pages of a chapter, or None if nothing of it can be set."""
    for rounds_left in range(_MAX_ROUNDS, -1, -1):
        try:
            pdf = compile_pdf([chapter], design)
        except Unsettable:
            chapter = replace(chapter, entries=tuple(_compiling(chapter.entries, chapter, design, refuse)))
            pdf = compile_pdf([chapter], design)
        if not chapter.entries:
            return None
        pagination = read_pagination(pdf, chapter, design)
        overflowing = set(checking.overflows(pagination, chapter, design))
        badly_cut = set(checking.bad_cuts(pagination, chapter, compounds))
        mended = tuple(_mended(chapter.entries, overflowing, badly_cut, refuse)) if rounds_left else None
        if mended is None or mended == chapter.entries:
            break
        chapter = replace(chapter, entries=mended)

    for page, pieces in enumerate(pagination.pages):
        for piece in pieces:
            if piece.entry in overflowing:
                pagination.problems.setdefault(page, f"{describe(piece.item)} runs out of its place")
            elif piece.entry in badly_cut:
                pagination.problems.setdefault(
                    page, f"the parts of {describe(piece.item)} do not join to its source"
                )
    return Proof(chapter, pdf, pagination)


def _mended(
    entries: Sequence[Entry], overflowing: set[int], badly_cut: set[int], refuse: Refuse
) -> Iterator[Entry]:
    for index, entry in enumerate(entries):
        if index in overflowing and entry.squeezed:
            refuse(describe(entry.item), "it does not fit in its column")
        elif index in overflowing:
            yield replace(entry, squeezed=True)
        elif index in badly_cut and entry.recuts < _MAX_RECUTS:
            yield replace(entry, recuts=entry.recuts + 1)
        else:
            yield entry


def _compiling(entries: Sequence[Entry], chapter: Chapter, design: Design, refuse: Refuse) -> list[Entry]:
    """Find by bisection the entries that typst accepts."""
    try:
        compile_pdf([replace(chapter, entries=tuple(entries))], design)
    except Unsettable as error:
        if len(entries) == 1:
            refuse(describe(entries[0].item), str(error))
            return []
        halves = entries[: len(entries) // 2], entries[len(entries) // 2 :]
        return [entry for half in halves for entry in _compiling(half, chapter, design, refuse)]
    return list(entries)


def compile_pdf(chapters: Sequence[Chapter], design: Design) -> bytes:
    return run_typst(markup.document(chapters, design), design.own_fonts, "pdf")
