"""Plain Markdown, as most other OCR models write it. It has no boxes, and no marks for cut paragraphs."""

from collections.abc import Sequence

from ucr.document.blocks import Block, Page
from ucr.document.dialects.base import Dialect


class Markdown(Dialect):
    name = "markdown"
    page_marker = None

    def parse_page(self, body: str) -> tuple[Block, ...]:
        from ucr.document.markdown.reading import (  # whose package builds on the dialects
            read_markdown,
            unwrapped,
        )

        return read_markdown(unwrapped(body))

    def write_page(self, blocks: Sequence[Block]) -> str:
        return self.write([blocks])

    def write(self, pages: Sequence[Sequence[Block]]) -> str:
        from ucr.document.markdown.clean import write_clean

        return write_clean(
            [Page(n, tuple(blocks)) for n, blocks in enumerate(pages, 1)], self.name, ""
        ).strip()

    def split(self, raw: str) -> list[str]:
        return [raw.strip()]
