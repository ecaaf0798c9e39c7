"""Read predictions from their files."""

from dataclasses import replace
from pathlib import Path

from ucr.document import Document, Page
from ucr.document.raw import read_raw
from ucr.errors import InputError
from ucr.store.files import read_json


def markdown(document: Document) -> str:
    return document.to_markdown(style="official")


def page_text(page: Page) -> str:
    return "\n".join(block.text for block in page.blocks)


def read_markdown(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise InputError(f"{path}: no such file; check the folder, and the names of its files") from None
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8; save it in that encoding") from None


def predicted_markdown(path: Path) -> str:
    return markdown(read_raw(path)) if path.suffix.lower() == ".txt" else read_markdown(path)


def clean_markdown(path: Path, text: str, parsed: Document | None) -> str | None:
    """Return the prediction in the clean style, or None unless `text` is ucr's unedited official Markdown."""
    document = read_raw(path) if path.suffix.lower() == ".txt" else parsed
    if document is None or markdown(document).strip() != text.strip():
        return None
    # The clean style would add a note to each page that is incomplete.
    return replace(document, pages=tuple(replace(page, status="ok") for page in document.pages)).to_markdown()


def read_prediction(folder: Path, name: str) -> Document | None:
    path = folder / f"{name}.json"
    if not path.exists():
        return None
    value = read_json(path)
    try:
        return Document.from_dict(value)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
