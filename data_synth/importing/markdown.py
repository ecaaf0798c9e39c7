"""ucr's own format: a record for each page, with its image and its Markdown."""

from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches
from functools import partial
from pathlib import Path, PureWindowsPath

from PIL.Image import Image
from pydantic import BaseModel, ConfigDict, Field

from data_synth.importing.records import Draft, Record, check
from data_synth.label.results import Labels
from ucr.document.markdown.reading import read_markdown
from ucr.document.pages import MAX_PAGE_NUMBER, read_pages
from ucr.errors import InputError

KEYS = {"image", "markdown"}


class _Page(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    image: str = Field(min_length=1)
    markdown: str = Field(max_length=1_000_000)
    document: str | None = None
    page: int | None = Field(None, ge=1, le=MAX_PAGE_NUMBER)
    labeller: str | None = None


def drafts(record: Record, last_pages: Counter[str]) -> Iterator[Draft]:
    """`last_pages` holds the number of each document's latest page, for records that give none."""
    for key in record.value.keys() - _Page.model_fields.keys():
        meant = get_close_matches(key.strip().lower(), _Page.model_fields, n=1, cutoff=0.85)
        if meant and meant[0] not in record.value:  # other fields are the user's own
            raise InputError(f"{key!r} is no field; name it {meant[0]!r}")
    # Counted before it is checked, so that the pages around a bad record are not taken for neighbours.
    document = str(record.value.get("document") or "").strip()
    last_pages[document] += 1
    page = check(_Page, record.value)
    number = last_pages[document] = page.page or (last_pages[document] if document else 1)

    path = record.locate("image", page.image)
    in_file = page.page if _has_pages(path) else None
    written = PureWindowsPath(page.image.strip())
    source = written.name if written.anchor else written.as_posix()
    source += f"#page={in_file}" if in_file else ""
    labeller = page.labeller or f"Markdown in {PureWindowsPath(record.file.name).name}"
    yield Draft(
        record.place, path, in_file, partial(_labels, page.markdown), source, labeller, document, number
    )


def _has_pages(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix == ".pdf" or (suffix in (".tif", ".tiff") and len(read_pages(path)) > 1)


def _labels(markdown: str, _: Image) -> Labels:
    # After "#" or "-", Markdown takes a no-break space for a letter.
    return Labels(read_markdown(markdown.replace("\xa0", " ").replace("\0", "")), ("no boxes",))
