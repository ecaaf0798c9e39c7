"""The files that parsing leaves: Markdown, JSON, and the figure crops that the Markdown links."""

from collections.abc import Sequence
from itertools import groupby
from math import ceil
from pathlib import Path

from ucr.document import Document, Pages, figure_crops
from ucr.document.blocks import to_pixels
from ucr.errors import InputError
from ucr.files import read_json, replace_folder, write_json, write_text


def output_stems(inputs: Sequence[Path]) -> list[str]:
    """Each input's stem, with a number after it where an earlier input has the same."""
    names = [path.resolve().name if path.is_dir() else path.stem for path in inputs]
    stems: list[str] = []
    for name in names:
        stem, number = name, 1
        # Compared without case, as some file systems do.
        while stem.casefold() in map(str.casefold, stems if number == 1 else stems + names):
            number += 1
            stem = f"{name}-{number}"
        stems.append(stem)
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


def write_document(document: Document, images: Pages, folder: Path, stem: str, style: str) -> Path:
    """Write `<stem>.json`, `<stem>.md` and `<stem>_figures/`, and return the Markdown's path."""
    write_json(folder / f"{stem}.json", document.to_dict())
    figures = f"{stem}_figures"
    if style == "clean" and (crops := figure_crops(document)):
        with replace_folder(folder / figures, stale=r"page[\d_]+\.jpg") as partial:
            for number, on_page in groupby(crops, key=lambda crop: crop[1]):
                image = images[images.numbers.index(number)]  # renders the page
                for name, _, box in on_page:
                    left, top, right, bottom = to_pixels(box, image.size)
                    pixels = (int(left), int(top), ceil(right), ceil(bottom))
                    image.crop(pixels).save(partial / name, quality=90)
    write_text(folder / f"{stem}.md", document.to_markdown(style, figures=figures))
    return folder / f"{stem}.md"
