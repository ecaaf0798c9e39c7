"""The files that parsing leaves: Markdown, JSON, and the figure crops that the Markdown links."""

from collections.abc import Sequence
from math import ceil
from pathlib import Path

from ucr.document import Document, Pages, figure_crops
from ucr.document.blocks import GRID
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
    for path in (result, folder / f"{stem}.md"):
        if path.exists():
            try:
                Document.from_dict(read_json(result))
            except InputError:
                raise InputError(
                    f"{path} is not a result of ucr; move it, or choose another folder"
                ) from None
            return


def write_document(document: Document, images: Pages, folder: Path, stem: str, style: str) -> Path:
    """Write `<stem>.json`, `<stem>.md` and `<stem>_figures/`, and return the Markdown's path."""
    write_json(folder / f"{stem}.json", document.to_dict())
    figures = f"{stem}_figures"
    if style == "clean" and (crops := figure_crops(document)):
        with replace_folder(folder / figures, stale=r"page[\d_]+\.jpg") as partial:
            for name, number, (left, top, right, bottom) in crops:
                image = images[images.numbers.index(number)]
                x, y = image.width / GRID, image.height / GRID
                pixels = (int(left * x), int(top * y), ceil(right * x), ceil(bottom * y))
                image.crop(pixels).save(partial / name, quality=90)
    write_text(folder / f"{stem}.md", document.to_markdown(style, figures=figures))
    return folder / f"{stem}.md"
