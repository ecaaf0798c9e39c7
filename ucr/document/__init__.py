"""Documents: their pages and blocks, the dialects that models write them in, and Markdown."""

from ucr.document.blocks import Block, Page
from ucr.document.dialects import Dialect, get_dialect
from ucr.document.document import Document

__all__ = ["Block", "Dialect", "Document", "Page", "get_dialect"]
