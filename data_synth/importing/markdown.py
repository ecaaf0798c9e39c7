"""ucr's own format: a record for each page, with its image and its Markdown."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import partial
from pathlib import PureWindowsPath

from PIL.Image import Image
from pydantic import BaseModel, ConfigDict, Field

from data_synth.importing.pending import PendingPage
from data_synth.importing.records import Record, check
from data_synth.label.results import Labels
from ucr.document.markdown.reading import read_markdown
from ucr.document.pages import MAX_PAGE_NUMBER
from ucr.errors import InputError

KEYS = {"image", "markdown"}


class _Page(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    image: str = Field(min_length=1)
    markdown: str = Field(max_length=1_000_000)
    document: str | None = None
    page: int | None = Field(None, ge=1, le=MAX_PAGE_NUMBER)
    labeller: str | None = None


def pending_pages(record: Record) -> Iterator[PendingPage]:
    for key in record.value.keys() - _Page.model_fields.keys():
        meant = get_close_matches(key.strip().lower(), _Page.model_fields, n=1, cutoff=0.85)
        if meant and meant[0] not in record.value:  # other fields are the user's own
            raise InputError(f"{key!r} is no field; name it {meant[0]!r}")
    page = check(_Page, record.value)
    written = PureWindowsPath(page.image.strip())
    yield PendingPage(
        record.locate("image", page.image),
        partial(_labels, page.markdown),
        source=written.name if written.anchor else written.as_posix(),
        labeller=page.labeller or f"Markdown in {PureWindowsPath(record.address.file.name).name}",
        document=(page.document or "").strip() or None,
        page=page.page,
        is_counted=True,
        named_labeller=page.labeller or "",
    )


def without_labels(record: Record) -> PendingPage | None:
    """Return the page of an invalid record, if its other fields still identify it."""
    if not (isinstance(record.value, dict) and "image" in record.value):
        return None
    fields = {key: value for key, value in record.value.items() if key in _Page.model_fields}
    try:
        return next(pending_pages(record._replace(value=fields | {"markdown": ""})))
    except InputError:
        return None


def _labels(markdown: str, _: Image) -> Labels:
    # After "#" or "-", Markdown takes a no-break space for a letter.
    return Labels(read_markdown(markdown.replace("\xa0", " ").replace("\0", "")), ("no boxes",))
