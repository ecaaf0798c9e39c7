"""Documents: their pages and blocks, the dialects that models write them in, and Markdown."""

from ucr.document.blocks import Block, Forced, Page
from ucr.document.dialects import Dialect, get_dialect
from ucr.document.document import Document, figure_crops
from ucr.document.pages import Pages, parse_page_ranges, read_pages

__all__ = [
    "Block",
    "Dialect",
    "Document",
    "Forced",
    "Page",
    "Pages",
    "figure_crops",
    "get_dialect",
    "parse_page_ranges",
    "read_pages",
]
