"""Markdown as the converters released with Unlimited-OCR and Unlimited-OCR-2 write it.

Published scores were taken on this form, so its flaws are kept: lost spaces at page breaks, running headers
in the text, and model text passed on unescaped.
"""

import re
from collections.abc import Sequence

from ucr.document.blocks import FIGURES, Block, Page
from ucr.document.dialects.unlimited import BOX, REF, STRAY_MARKER
from ucr.document.markdown.grouping import Group, crop_name, group_blocks, image_link
from ucr.document.tables import join_rows, read_table

_SPAN = re.compile(r'\b(colspan|rowspan)="[^"\d]*+(\d*+)[^"]*+"')
_BOX_LINE = re.compile(rf"^[ \t]*+{BOX}[ \t]*+$", re.M)
# It also matches a formula that is never closed, and the number is short, so that the search stays linear.
_DISPLAY_MATHS = re.compile(r"\\\[(?P<latex>.*?)(?:(?P<end>\\\])|\Z)", re.S)
_EQUATION_NUMBER = re.compile(r"\\quad\s*+\([^)]{0,200}+\)")


def write_v1(pages: Sequence[Page], figures: str) -> str:
    """Write the form of Unlimited-OCR's model card, or of DeepSeek-OCR's evaluation for its markup."""
    items = []
    for page in pages:
        content = _deepseek_content if REF in page.raw else _v1_content
        for block in page.blocks:
            if v1_links_figures(pages) and block.label in FIGURES and block.box:
                items.append(image_link(figures, crop_name(page.number, block.box)))
            items.append(content(block))
    return "\n\n".join(filter(None, items))


def v1_links_figures(pages: Sequence[Page]) -> bool:
    """Whether figures are linked.

    The model card's form is for one page and has none, but benchmarks of whole documents score them.
    """
    return len(pages) > 1


def _v1_content(block: Block) -> str:
    return "\n".join(filter(None, (line.rstrip() for line in block.text.split("\n"))))


def _deepseek_content(block: Block) -> str:
    if block.label == "title" and block.level:
        return f"{'#' * block.level} {block.text}"
    return re.sub(r"\n{3,}", "\n\n", _DISPLAY_MATHS.sub(_without_number, block.text))


def _without_number(maths: re.Match[str]) -> str:
    if not maths["end"]:
        return maths[0]
    return f"\\[{_EQUATION_NUMBER.sub('', maths['latex']).strip()}\\]"


def write_v2(pages: Sequence[Page], figures: str, *, join_titles: bool) -> str:
    groups = group_blocks(pages, join_titles=join_titles)
    items = (
        _tidy_heading(item) for group in groups for item in _items(group, pages[group.page].number, figures)
    )
    return _single_root(_clean_up("\n\n".join(filter(None, items))))


def _items(group: Group, page_number: int, figures: str) -> list[str]:
    first, texts = group.first, group.texts
    if first.label in FIGURES and first.box:
        return [image_link(figures, crop_name(page_number, first.box)), *texts]
    if first.label == "title":
        return ["#" * (first.level or 1) + " " + " ".join(texts)]
    if first.label == "table" and len(texts) > 1:
        tables = [read_table(text) for text in texts]
        if not tables[0].rows:
            return texts
        joined = tables[0].opening + "".join(row.source for row in join_rows(tables)) + "</table>"
        return [joined, *(text for text, table in zip(texts, tables, strict=True) if not table.rows)]
    return [("\n" if first.label == "code" else "").join(texts)]


def _level(item: str) -> int:
    return len(item) - len(item.lstrip("#"))


def _tidy_heading(item: str) -> str:
    if not (level := _level(item)):
        return item
    words = item[level:].split()
    return " ".join(["#" * level, *words]) if words else ""


def replace_latex(text: str) -> str:
    return text.replace("\\coloneqq", ":=").replace("\\eqqcolon", "=:")


def _clean_up(text: str) -> str:
    text = STRAY_MARKER.sub("", replace_latex(text))
    text = _SPAN.sub(lambda span: f'{span[1]}="{span[2] or 1}"', text)
    text = "\n".join(line.rstrip(" \t") for line in _BOX_LINE.sub("", text).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", text).strip()


def _single_root(text: str) -> str:
    """If several headings share the top level, put all the others under the first."""
    paragraphs = text.split("\n\n")
    headings = [index for index, paragraph in enumerate(paragraphs) if _level(paragraph)]
    levels = [_level(paragraphs[index]) for index in headings]
    if levels.count(min(levels, default=0)) > 1:
        for index, level in zip(headings, levels, strict=True):
            depth = 1 if index == headings[0] else max(2, level - levels[0] + 2)
            paragraphs[index] = "#" * depth + paragraphs[index][level:]
    return "\n\n".join(paragraphs)
