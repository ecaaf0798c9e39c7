"""The Document: what labellers and models produce, and what targets and Markdown are written from."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ucr.document.blocks import Box, Page
from ucr.document.dialects import get_dialect
from ucr.document.links import complete_links
from ucr.document.markdown import describe_clean, list_crops, write_markdown
from ucr.errors import InputError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Document:
    """A transcribed document, as `parse` returns it: its pages, each with its blocks.

    `stats` holds counts and timings of decoding, and `dialect` names the format in which the model wrote. Use
    `to_markdown` for the text, `to_dict` for the JSON, and `save` to write both to files.
    """

    pages: tuple[Page, ...]
    stats: dict[str, int | float] = field(default_factory=dict)
    dialect: str = "unlimited-2"
    # A fingerprint of the input, the model and the options that made the document.
    job: str | None = None
    # The name of the input.
    source: str | None = None
    # The digest of the input's content.
    source_sha256: str | None = None
    # The JPEG files of its figures, by page and box, for `save`. They are no part of the parse JSON.
    crops: Mapping[tuple[int, Box], bytes] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def from_raw(cls, text: str, dialect: str = "unlimited-2") -> Self:
        """Parse `text`, a model's whole raw output in `dialect`. Pages are numbered from 1."""
        reader = get_dialect(dialect)
        bodies = enumerate(reader.split(text), start=1)
        pages = [Page(number, reader.parse_page(body), body) for number, body in bodies]
        return cls(complete_links(pages, dialect), dialect=dialect)

    def to_raw(self, dialect: str | None = None) -> str:
        """Write the blocks as a model would, by default in the document's own dialect."""
        return get_dialect(dialect or self.dialect).write([page.blocks for page in self.pages])

    def to_markdown(self, style: str = "clean", *, figures: str = "") -> str:
        """Return the document as Markdown.

        The `clean` style is for readers: it joins what page breaks cut, drops running headers and escapes the
        text. The `official` style follows the model's released converter, for benchmarks. Links to figures
        point into the folder `figures`.
        """
        return write_markdown(self.pages, self.dialect, style, figures)

    def save(self, path: str | os.PathLike[str], style: str = "clean") -> Path:
        """Write the Markdown, the JSON and the figures as `ucr parse` does, and return the Markdown's path.

        `path` is the Markdown file, or a folder in which the files are named after the input. `style` is as
        in `to_markdown`.
        """
        from ucr.document.results import save_document  # which builds on this class

        return save_document(self, path, style)

    def to_dict(self) -> dict[str, Any]:
        """Return the document as the JSON object that `ucr parse` writes, the parse JSON."""
        return {
            "format_version": FORMAT_VERSION,
            "dialect": self.dialect,
            "source": self.source,
            "source_sha256": self.source_sha256,
            "job": self.job,
            "pages": [page.to_dict() for page in self.pages],
            **describe_clean(self.pages, self.dialect),
            "stats": dict(self.stats),
        }

    @classmethod
    def from_dict(cls, value: Mapping[str, Any]) -> Self:
        """Build a document from the parse JSON. Raises `InputError` if it is malformed or too new."""
        try:
            if value["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"format_version {value['format_version']} is newer than {FORMAT_VERSION}, "
                    "the last that this ucr reads; upgrade ucr"
                )
            pages = tuple(map(Page.from_dict, value["pages"]))
            dialect = get_dialect(value["dialect"]).name
            job, source, digest = (value.get(key) for key in ("job", "source", "source_sha256"))
            return cls(pages, dict(value["stats"]), dialect, job, source, digest)
        except (KeyError, TypeError) as error:
            cause = f"no key {error}" if isinstance(error, KeyError) else error
            raise InputError(f"not a parse JSON ({cause}); use a file that `ucr parse` wrote") from None


def figure_crops(document: Document, style: str = "clean") -> list[tuple[str, int, Box]]:
    """List the file name, page number and box of each figure that the Markdown links. No box is empty."""
    return list_crops(document.pages, document.dialect, style)
