"""Plain Markdown, as most other OCR models write it. It has no boxes, and no marks for cut paragraphs."""

from collections.abc import Sequence

from ucr.document.blocks import Block, Page
from ucr.document.dialects.base import Dialect


class Markdown(Dialect):
    name = "markdown"
    page_marker = None

    def _parse_page(self, body: str) -> tuple[Block, ...]:
        from ucr.document.markdown.reading import (  # whose package builds on the dialects
            read_markdown,
            unwrapped,
        )

        return read_markdown(unwrapped(body))

    def write_page(self, blocks: Sequence[Block]) -> str:
        return self.write([blocks])

    def write(self, pages: Sequence[Sequence[Block]]) -> str:
        from ucr.document.markdown.clean import write_clean

        numbered = [Page(number, tuple(blocks)) for number, blocks in enumerate(pages, 1)]
        return self.quoted(write_clean(numbered, self.name, "").strip())

    def split(self, raw: str) -> list[str]:
        return [raw.strip()]
