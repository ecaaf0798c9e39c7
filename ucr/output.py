"""The files that parsing leaves: Markdown, JSON, the crops that the Markdown links, and drawn boxes."""

from collections.abc import Sequence
from itertools import groupby
from math import ceil
from pathlib import Path
from unicodedata import normalize

from PIL import Image

from ucr.document import Document, Pages, figure_crops
from ucr.document.blocks import to_pixels
from ucr.document.drawing import draw_blocks
from ucr.errors import InputError
from ucr.files import make_folder, read_json, replace_folder, write_json, write_text

_MAX_JPEG_SIDE = 65_500


def output_stems(inputs: Sequence[Path]) -> list[str]:
    """Each input's stem, with a number after it where an earlier input has the same."""
    names = [path.resolve().name if path.is_dir() else path.stem for path in inputs]
    # Compared without case or Unicode form, as some file systems do.
    keys = [normalize("NFC", name).casefold() for name in names]
    taken, last, stems = set(keys), dict[str, int](), []
    for name, key in zip(names, keys, strict=True):
        number = last.get(key, 0) + 1
        while number > 1 and f"{key}-{number}" in taken:
            number += 1
        last[key] = number
        stems.append(name if number == 1 else f"{name}-{number}")
    return stems


def check_replaceable(folder: Path, stem: str) -> None:
    """Refuse to write over a Markdown or JSON file that is not an earlier result."""
    result = folder / f"{stem}.json"
    taken = result if result.exists() else folder / f"{stem}.md"
    if not taken.exists():
        return
    try:
        Document.from_dict(read_json(result))
    except InputError:
        raise InputError(f"{taken} is not a result of ucr; move it, or choose another folder") from None


def write_document(
    document: Document,
    images: Pages,
    folder: Path,
    stem: str,
    style: str,
    *,
    boxes: bool = False,
    crops: bool | None = None,
) -> Path:
    """Write `<stem>.json` and `<stem>.md`, and return the Markdown's path.

    `crops` saves the linked figures in `<stem>_figures/`; by default only the clean style does.
    `boxes` draws the blocks on their pages, in `<stem>_pages/`. One page is in memory at a time.
    """
    figures = f"{stem}_figures" if (style == "clean" if crops is None else crops) else ""
    write_json(folder / f"{stem}.json", document.to_dict())
    write_text(folder / f"{stem}.md", document.to_markdown(style, figures=figures))
    if figures:
        _write_crops(document, images, folder / figures, style)
    if boxes:
        _write_boxes(document, images, folder / f"{stem}_pages")
    return folder / f"{stem}.md"


def _write_crops(document: Document, images: Pages, folder: Path, style: str) -> None:
    if not (crops := figure_crops(document, style)) and not folder.is_dir():
        return
    indices = {number: index for index, number in enumerate(images.numbers)}
    with replace_folder(folder, stale=r"page[\d_]+\.jpg|images") as partial:
        for number, on_page in groupby(crops, key=lambda crop: crop[1]):
            image = images[indices[number]]
            for name, _, box in on_page:
                left, top, right, bottom = to_pixels(box, image.size)
                make_folder((partial / name).parent)
                _save(image.crop((int(left), int(top), ceil(right), ceil(bottom))), partial / name)


def _write_boxes(document: Document, images: Pages, folder: Path) -> None:
    indices = {number: index for index, number in enumerate(images.numbers)}
    with replace_folder(folder, stale=r"page\d+\.jpg") as partial:
        for page in document.pages:
            if page.status != "unreadable":
                drawn = draw_blocks(images[indices[page.number]], page.blocks)
                _save(drawn, partial / f"page{page.number:04}.jpg")


def _save(image: Image.Image, path: Path) -> None:
    image.thumbnail((_MAX_JPEG_SIDE, _MAX_JPEG_SIDE))
    image.save(path, quality=90)
