"""The files that parsing leaves: Markdown, JSON, the crops that the Markdown links, and drawn boxes."""

import glob
import io
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from itertools import groupby
from math import ceil
from pathlib import Path
from unicodedata import normalize

from PIL import Image

from ucr.document import Document, Pages, figure_crops
from ucr.document.blocks import Box, to_pixels
from ucr.document.drawing import draw_blocks
from ucr.document.markdown.superseded import write_superseded_v1
from ucr.errors import InputError
from ucr.store.files import make_folder, read_json, write_json, write_text
from ucr.store.outputs import Origin, Outputs

log = logging.getLogger(__name__)

STYLES = ("clean", "official")
_DRAWN = "page[0-9][0-9][0-9][0-9]*.jpg"
_MAX_JPEG_SIDE = 65_500


def output_stems(inputs: Sequence[Path]) -> list[str]:
    """Return each input's stem, with a number after it where an earlier input has the same."""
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


def result_files(folder: Path, stem: str) -> Outputs:
    name = glob.escape(stem)
    pictures = [f"{name}_figures/page[0-9]*_*.jpg", f"{name}_figures/images/*.jpg", f"{name}_pages/{_DRAWN}"]
    return Outputs(folder, stem, unrecorded=[f"{name}.json", f"{name}.md", *pictures])


def read_result(folder: Path, stem: str) -> Document | None:
    """Load the earlier result of this name, if any. Any other Markdown or JSON file there is an error."""
    parsed, markdown = folder / f"{stem}.json", folder / f"{stem}.md"
    if parsed.exists():
        with suppress(InputError):
            return Document.from_dict(read_json(parsed))
    elif not markdown.exists() or markdown.name in result_files(folder, stem).digests:
        return None
    taken = parsed if parsed.exists() else markdown
    raise InputError(f"{taken} is not a result of ucr; move it, or choose another folder")


def has_superseded_markdown(result: Document, folder: Path, stem: str) -> bool:
    """Whether its Markdown is unedited, and in a form of the official style that is no longer written."""
    path = folder / f"{stem}.md"
    if result.dialect != "unlimited-1" or not path.is_file():
        return False
    superseded = write_superseded_v1(result.pages, "")
    return path.read_bytes() == superseded.encode() and superseded != result.to_markdown("official")


def check_result(
    planned: Document, folder: Path, stem: str, style: str, *, boxes: bool = False
) -> Document | None:
    """Refuse a result that would cost the user an earlier one. Returns the earlier one, if there is one.

    Of `planned`, only the job, the source and the pages' numbers are read.
    """
    earlier, path = read_result(folder, stem), folder / f"{stem}.md"
    if earlier and not _is_same_job(earlier, planned):
        if _is_of_other_content(earlier, planned):
            if earlier.source is None or earlier.source != planned.source:
                source = earlier.source or "another document"
                raise InputError(f"{path} is the result of {source}; move it, or choose another folder")
        elif lost := {page.number for page in earlier.pages} - {page.number for page in planned.pages}:
            raise InputError(
                f"{path} has {len(lost)} page{'s' if len(lost) > 1 else ''} that this result would lack, "
                f"such as page {min(lost)}; choose another folder"
            )
    files = _with_known_markdown(folder, stem, earlier, _origin(planned, style))
    files.check(_origin(planned, style))
    is_recorded = earlier is None or f"{stem}.json" in files.digests
    for drawn in (folder / f"{stem}_pages").glob(_DRAWN) if boxes and is_recorded else ():
        if drawn.relative_to(folder).as_posix() not in files.digests:
            raise InputError(f"{drawn} is not from ucr; move it, or choose another folder")
    return earlier


def write_document(
    document: Document,
    images: Pages | None,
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
    earlier, origin = check_result(document, folder, stem, style, boxes=boxes), _origin(document, style)
    files = _with_known_markdown(folder, stem, earlier, origin)
    is_same_job = earlier is not None and _is_same_job(earlier, document)
    is_superseded = (
        _supersedes(document, earlier) if earlier else origin is not None and files.origin == origin
    )

    def is_still_right(name: str) -> bool:
        if images is None:  # no picture can be made anew
            return is_superseded and name.startswith((f"{stem}_figures/", f"{stem}_pages/"))
        return is_same_job and (name == f"{stem}.json" or (name.startswith(f"{stem}_pages/") and not boxes))

    figures = f"{stem}_figures" if (style == "clean" if crops is None else crops) else ""
    with files.write(origin, keep=is_still_right) as staging:
        if not is_same_job:
            write_json(staging / f"{stem}.json", document.to_dict())
        write_text(staging / f"{stem}.md", document.to_markdown(style, figures=figures))
        if figures:
            _write_crops(document, images, staging / figures, style)
        if boxes and images:
            _write_boxes(document, images, staging / f"{stem}_pages")
        if not is_superseded and (earlier or (folder / f"{stem}.md").exists()):
            log.warning("the earlier result named %s is now in %s", stem, files.set_aside())
    return folder / f"{stem}.md"


def save_document(document: Document, path: str | os.PathLike[str], style: str) -> Path:
    target = Path(path).expanduser()
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        folder, (stem,) = target, output_stems([Path(document.source or "document")])
    else:
        folder, stem = target.parent, target.stem if target.suffix in (".md", ".json") else target.name
    has_crops = bool(document.crops) or (folder / f"{stem}_figures").is_dir()
    # Without its job it is always written, since the caller may have changed it.
    return write_document(replace(document, job=None), None, folder, stem, style, crops=has_crops)


def cut_crops(document: Document, images: Pages) -> dict[tuple[int, Box], bytes]:
    """Return the JPEG bytes of each figure that either style links, by page number and box."""
    places = {(number, box) for style in STYLES for _, number, box in figure_crops(document, style)}
    return dict(_crops(sorted(places), images))


def _origin(document: Document, style: str) -> Origin | None:
    return {"job": document.job, "style": style} if document.job else None


def _is_same_job(earlier: Document, new: Document) -> bool:
    return new.job is not None and earlier.job == new.job


def _supersedes(new: Document, earlier: Document) -> bool:
    """Whether the earlier result can be made again. One without a job was saved, perhaps corrected."""
    is_same_content = new.source_sha256 is not None and new.source_sha256 == earlier.source_sha256
    return _is_same_job(earlier, new) or (is_same_content and (earlier.job is not None or new.job is None))


def _is_of_other_content(earlier: Document, new: Document) -> bool:
    return earlier.source_sha256 is not None and earlier.source_sha256 != new.source_sha256


def _with_known_markdown(folder: Path, stem: str, earlier: Document | None, origin: Origin | None) -> Outputs:
    """Return a result's files.

    If it has no record, the Markdown's digests are derived from the JSON, to show whether it was edited.
    """
    files = result_files(folder, stem)
    if earlier and not files.digests:
        folders = ("", f"{stem}_figures")
        texts = [earlier.to_markdown(style, figures=x) for style in STYLES for x in folders]
        if earlier.dialect == "unlimited-1":
            texts += [write_superseded_v1(earlier.pages, x) for x in folders]
        files.digests[f"{stem}.md"] = [sha256(text.encode()).hexdigest() for text in texts]
        files.origin = origin if origin and origin["job"] == earlier.job else None
    return files


def _write_crops(document: Document, images: Pages | None, folder: Path, style: str) -> None:
    linked = figure_crops(document, style)
    places = [(number, box) for _, number, box in linked]
    crops = _crops(places, images) if images else ((place, document.crops.get(place)) for place in places)
    for (name, *_), (_, jpeg) in zip(linked, crops, strict=True):
        if jpeg:
            make_folder((folder / name).parent)
            (folder / name).write_bytes(jpeg)


def _crops(places: Sequence[tuple[int, Box]], images: Pages) -> Iterator[tuple[tuple[int, Box], bytes]]:
    indices = {number: index for index, number in enumerate(images.numbers)}
    for number, on_page in groupby(places, key=lambda place: place[0]):
        image = images[indices[number]]
        for place in on_page:
            left, top, right, bottom = to_pixels(place[1], image.size)
            yield place, _jpeg(image.crop((int(left), int(top), ceil(right), ceil(bottom))))


def _write_boxes(document: Document, images: Pages, folder: Path) -> None:
    indices = {number: index for index, number in enumerate(images.numbers)}
    for page in document.pages:
        if page.is_written:
            drawn = draw_blocks(images[indices[page.number]], page.blocks, page.doubts)
            (make_folder(folder) / f"page{page.number:04}.jpg").write_bytes(_jpeg(drawn))


def _jpeg(image: Image.Image) -> bytes:
    image.thumbnail((_MAX_JPEG_SIDE, _MAX_JPEG_SIDE))
    image.save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()
