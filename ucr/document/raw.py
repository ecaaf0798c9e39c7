"""Files that hold a model's raw output, such as the `<document>.txt` that Baidu's clients write."""

from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from ucr.document.document import Document
from ucr.errors import InputError

# The marker that each dialect writes once in a block. The first dialect also reads plain text.
_MARKERS = {"unlimited-2": "<FORK>", "unlimited-1": "<|/det|>", "hpd": "<CHILD>", "doctags": "><loc_"}


def list_raw(path: Path) -> list[Path]:
    """Return the file itself, or the `.txt` files of a folder."""
    if not path.is_dir():
        return [path]
    if files := sorted(path.glob("[!.]*.[tT][xX][tT]")):
        return files
    raise InputError(f"{path}: no .txt files in this folder; check the path")


def read_raw(path: Path, dialect: str | None = None) -> Document:
    """Parse a file of raw output, by default in the dialect whose markers it has."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8 text; name a file that holds a model's output") from None
    document = Document.from_raw(text, dialect or dialect_of(text))
    return replace(document, source=str(path), source_sha256=sha256(text.encode()).hexdigest())


def dialect_of(text: str) -> str:
    counts = {dialect: text.count(marker) for dialect, marker in _MARKERS.items()}
    if counts["hpd"]:  # which has <FORK> too
        counts["hpd"] += counts["unlimited-2"]
    found = max(counts, key=counts.__getitem__)
    has_links = "<continues>" in text or "<otsl_appends>" in text
    return "doctags-links" if found == "doctags" and has_links else found
