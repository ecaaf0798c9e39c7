"""Markdown in two styles, and the figures that it links."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ucr.document.blocks import FIGURES, Box, Page
from ucr.document.dialects import get_dialect
from ucr.document.markdown.clean import crop_box, write_clean
from ucr.document.markdown.grouping import crop_name, places_of
from ucr.document.markdown.hpd import write_hpd
from ucr.document.markdown.inference import find_structure
from ucr.document.markdown.official import v1_links_figures, write_v1, write_v2
from ucr.document.markdown.reading import unwrapped
from ucr.document.markdown.struck import strike_block
from ucr.errors import InputError

STYLES = ("clean", "official")


def write_markdown(pages: Sequence[Page], dialect: str, style: str, figures: str) -> str:
    if (dialect, style) == ("markdown", "official") and not any(page.evidence for page in pages):
        return "\n\n".join(filter(None, (unwrapped(page.raw) for page in pages)))  # as the model wrote it
    if style == "official":
        pages = [replace(page, blocks=tuple(map(strike_block, page.blocks))) for page in pages]
    if _is_official_v1(dialect, style):
        return write_v1(pages, figures)
    if style == "official":
        linked = get_dialect(dialect).has_links
        return write_hpd(pages) if dialect == "hpd" else write_v2(pages, figures, join_titles=linked)
    return write_clean(pages, dialect, figures)


def describe_clean(pages: Sequence[Page], dialect: str) -> dict[str, Any]:
    """List the blocks that the clean style joins and drops, each by its page number and index there."""
    structure, places = find_structure(pages, dialect), places_of(pages)
    named = [{"page": pages[page].number, "block": position} for page, position in places]
    return {
        "joined": [
            [named[member] | {"inferred": places[member] in structure.inferred} for member in group.members]
            for group in structure.groups
            if len(group.members) > 1
        ],
        "dropped": [{"page": pages[page].number, "block": position} for page, position in structure.dropped],
    }


def list_crops(pages: Sequence[Page], dialect: str, style: str) -> list[tuple[str, int, Box]]:
    if (dialect, style) == ("hpd", "official"):  # which links no figure
        return []
    if _is_official_v1(dialect, style) and not v1_links_figures(pages):
        return []
    crops = []
    for page in pages:
        for block in page.blocks:
            if (style == "clean" or block.label in FIGURES) and (box := crop_box(block)):
                crops.append((crop_name(page.number, box), page.number, box))
    return list(dict.fromkeys(crops))


def _is_official_v1(dialect: str, style: str) -> bool:
    if style not in STYLES:
        raise InputError(f"unknown Markdown style {style!r}; choose one of {', '.join(STYLES)}")
    return style == "official" and dialect == "unlimited-1"
