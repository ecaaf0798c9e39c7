"""Read Markdown and HTML files as items, and typeset a work of such files as a volume."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from bs4 import UnicodeDammit

from data_synth.locations import is_remote
from data_synth.render.design import Printing
from data_synth.render.html import read_html
from data_synth.render.items import Item
from data_synth.render.markdown import markdown_to_html
from data_synth.render.volume import Volume
from ucr.errors import InputError

MARKDOWN, HTML = (".md", ".markdown"), (".html", ".htm", ".xhtml")
MAX_BYTES = 20 * 10**6  # about 7,000 pages, whose text a worker holds at once

_FIRST = re.compile(r"(?:index|readme)\.", re.I)
_HTML_PAGE = re.compile(
    r"\s*(?:<\?xml|<!doctype|<(?:html|head|body|main|article|section|p|h[1-6])[\s>])", re.I
)


def render_work(
    files: Sequence[Path], seed: int | str, printing: Printing | None = None, *, root: Path | None = None
) -> Volume:
    """Typeset the files of one work, in this order. Images may come from `root`, or else a file's folder."""
    items = []
    for path in files:
        try:
            items += read_file(path, root)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return Volume(f"work/{seed}", items, printing or Printing())


def in_reading_order(paths: Sequence[Path]) -> list[Path]:
    """Put an index first, and after each page of HTML the one that its head names as the next."""
    unread = {path.name: path for path in sorted(paths, key=lambda path: not _FIRST.match(path.name))}
    ordered: list[Path] = []
    while unread:
        following = _next_page(ordered[-1]) if ordered else ""
        ordered.append(unread.pop(following if following in unread else next(iter(unread))))
    return ordered


def _next_page(path: Path) -> str:
    with suppress(OSError), path.open("rb") as file:
        for link in re.findall(r"<link\b[^<>]*+>", file.read(50_000).decode(errors="ignore")):
            if re.search(r"""rel=["']?next\b""", link) and (
                href := re.search(r"""href=["']?([^"'#\s>]+)""", link)
            ):
                return unquote(href[1])
    return ""


def read_file(path: Path, root: Path | None = None) -> list[Item]:
    is_html = path.suffix.lower() in HTML
    return read_source(read_text(path), is_html, None if is_remote(path) else path.parent, root)


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is over the limit of {MAX_BYTES:,} bytes; split it")
        data = path.read_bytes()
        if data and path.suffix.lower() in HTML:  # HTML may declare its own encoding
            decoded = UnicodeDammit(data, is_html=True, user_encodings=["utf-8"])
            if decoded.contains_replacement_characters:
                raise UnicodeError
            text = decoded.unicode_markup or ""
        else:
            text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise InputError(f"{error.strerror}; check it") from None
    except UnicodeError:
        raise InputError("not UTF-8; save it as that") from None
    if "\0" in text.rstrip("\0"):
        raise InputError("it is not text; save it as UTF-8")
    return text


def looks_like_html(text: str) -> bool:
    return bool(_HTML_PAGE.match(text)) and not re.search(r"^(?:#{1,6} |```)", text, re.M)


def read_source(text: str, is_html: bool, folder: Path | None = None, root: Path | None = None) -> list[Item]:
    try:
        return read_html(text if is_html else markdown_to_html(text), folder, root)
    except RecursionError:
        raise InputError("its elements are nested too deeply") from None
