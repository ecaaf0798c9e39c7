"""`folder`: the user's own documents, each with its reference Markdown."""

import logging
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image

from eval.benches.suite import Case, Occasion, Suite, check_folder
from eval.inputs import Input
from eval.scorer import PROFILES, unit_from_markdown
from eval.scoring import read_markdown
from ucr.bounds import PositiveInt
from ucr.document.pages import DPI
from ucr.engine.defaults import defaults_of
from ucr.errors import InputError
from ucr.model.config_files import load_processor
from ucr.store.files import digest_files

log = logging.getLogger(__name__)

PAGE_BREAK = "\f"
LONGEST_PLAIN = 200_000  # characters of a reference for `plain_edit`, which then takes a few seconds


@dataclass(frozen=True, kw_only=True)
class FolderConfig:
    """Your own documents, scored by MarathonDocBench's rules."""

    name: str = "folder"
    ground_truth: Path  # a folder with a reference <name>.md for each document
    images: Path | None = None  # the folder of <name>.pdf, <name>.png or <name>/; by default the same
    documents: PositiveInt | None = None  # only the first so many
    dpi: PositiveInt | None = None  # at which PDFs are rendered: by default 144, or the vendor's
    cdm: bool = True  # needs TeX

    def open(self, occasion: Occasion) -> Suite:
        if self.dpi is None and occasion.model and occasion.has_config:
            return open_folder(replace(self, dpi=defaults_of(load_processor(occasion.model)).dpi))
        return open_folder(self)


BENCHES = {"folder": FolderConfig}


def open_folder(bench: FolderConfig) -> Suite:
    folder = check_folder(bench.ground_truth, "bench.ground_truth")
    images = check_folder(bench.images or folder, "bench.images")
    references = sorted(path for path in folder.glob("*.md") if not path.name.startswith("."))
    if not references:
        raise InputError(f"{folder}: no reference Markdown here; put <name>.md beside each <name>.pdf")
    documents = _documents(images)
    stems = {path.stem for path in references}
    if alone := [
        paths[0].name for stem, paths in documents.items() if stem not in stems and paths[0].is_file()
    ]:
        log.warning("%s: left out %d without a reference: %s", images, len(alone), ", ".join(alone[:5]))

    cases, texts = [], {path: read_markdown(path) for path in references[: bench.documents]}
    dpi = bench.dpi or DPI
    is_short = all(len(text) <= LONGEST_PLAIN for text in texts.values())
    for reference, text in texts.items():
        name = reference.stem
        first, *others = documents.get(name) or [images / f"{name}.pdf"]
        if others:
            raise InputError(
                f"{reference} could belong to {first.name} or to {others[0].name}; move one away"
            )
        source, pieces = Input(name, (first,), dpi), text.removesuffix(PAGE_BREAK).split(PAGE_BREAK)
        pages = len(pieces) if source.absent() else len(source.open())
        if len(pieces) not in (1, pages):
            raise InputError(
                f"{reference}: its form feeds make {len(pieces)} pages, and {first.name} has {pages}; "
                "put one between each two pages, or none"
            )
        paged = len(pieces) == pages and (pages > 1 or not source.absent())
        unit = unit_from_markdown(name, pieces if paged else text)
        cases.append(Case(source, unit, pages, text if is_short else None))
    settings = {"name": bench.name, "dpi": dpi}
    description = settings | {
        "generated": False,
        "ground_truth": str(folder),
        "sha256": digest_files(references),
    }
    return Suite(f"Your documents in {folder}", PROFILES["marathon"], cases, description, settings)


def _documents(folder: Path) -> dict[str, list[Path]]:
    suffixes, found = {".pdf", *Image.registered_extensions()}, defaultdict(list)
    for path in sorted(folder.iterdir()):
        if path.is_dir() or path.suffix.lower() in suffixes:
            found[path.name if path.is_dir() else path.stem].append(path)
    return found
