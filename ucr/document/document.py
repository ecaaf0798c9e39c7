"""The Document: what labellers and models produce, and what targets and Markdown are written from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from ucr.document.blocks import Box, Page
from ucr.document.dialects import get_dialect
from ucr.document.links import complete_links
from ucr.document.markdown import describe_clean, list_crops, write_markdown
from ucr.errors import InputError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Document:
    pages: tuple[Page, ...]
    stats: dict[str, int | float] = field(default_factory=dict)
    dialect: str = "unlimited-2"
    job: str | None = None  # a fingerprint of the input, the model and the options that made it

    @classmethod
    def from_raw(cls, text: str, dialect: str = "unlimited-2") -> Self:
        """Read a model's whole output. Pages are numbered from 1."""
        reader = get_dialect(dialect)
        bodies = enumerate(reader.split(text), start=1)
        pages = [Page(number, reader.parse_page(body), body) for number, body in bodies]
        return cls(complete_links(pages, dialect), dialect=dialect)

    def to_raw(self, dialect: str | None = None) -> str:
        """Write the blocks as a model would, by default in the document's own dialect."""
        return get_dialect(dialect or self.dialect).write([page.blocks for page in self.pages])

    def to_markdown(self, style: str = "clean", *, figures: str = "") -> str:
        """`clean` is for readers and `official` for benchmarks. Crops are linked in the folder `figures`."""
        return write_markdown(self.pages, self.dialect, style, figures)

    def to_dict(self) -> dict[str, Any]:
        """The parse JSON."""
        return {
            "format_version": FORMAT_VERSION,
            "dialect": self.dialect,
            "job": self.job,
            "pages": [page.to_dict() for page in self.pages],
            **describe_clean(self.pages, self.dialect),
            "stats": dict(self.stats),
        }

    @classmethod
    def from_dict(cls, value: Mapping[str, Any]) -> Self:
        try:
            if value["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"format_version {value['format_version']} is newer than {FORMAT_VERSION}, "
                    "the last that this ucr reads; upgrade ucr"
                )
            pages = tuple(map(Page.from_dict, value["pages"]))
            return cls(pages, dict(value["stats"]), get_dialect(value["dialect"]).name, value.get("job"))
        except (KeyError, TypeError) as error:
            cause = f"no key {error}" if isinstance(error, KeyError) else error
            raise InputError(f"not a parse JSON ({cause}); use a file that `ucr parse` wrote") from None


def figure_crops(document: Document, style: str = "clean") -> list[tuple[str, int, Box]]:
    """The file name, page number and box of each figure that the Markdown links. No box is empty."""
    return list_crops(document.pages, document.dialect, style)
