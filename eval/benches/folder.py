"""The `folder` benchmark: the user's own documents, scored against reference Markdown or their text layer."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from PIL import Image

from eval.benches.suite import Case, Occasion, Suite, check_folder
from eval.inputs import Input
from eval.predictions import MARKDOWN, name_key
from eval.scorer import PROFILES, Rules, TrueBlock, Unit, unit_from_markdown
from eval.scorer.measure.figures import predicted_figures
from eval.scorer.reference import CATEGORIES
from eval.scoring import read_markdown
from eval.strict import STRICT, Item, read_items, score_markdown
from eval.strict.text_layer import TEXT_LAYER, layer_items, score_against_layer
from ucr.bounds import PositiveInt
from ucr.document import read_pages
from ucr.document.pages import DPI
from ucr.document.readers.pdf import read_text_lines
from ucr.engine.defaults import defaults_of
from ucr.errors import InputError
from ucr.model.config_files import load_processor
from ucr.store.files import digest_files

log = logging.getLogger(__name__)

PAGE_BREAK = "\f"
LONGEST_PLAIN = 200_000  # characters; at this length of reference, `plain_edit` takes a few seconds
FEWEST_CHARACTERS = 20  # a page whose text layer has no more may be a scan with a stamp or a number on it
MOST_INK = 0.005  # the largest share of dark pixels on a page that counts as empty


@dataclass(frozen=True, kw_only=True)
class FolderConfig:
    """Your own documents."""

    # The name of the benchmark, which `bench=NAME` sets.
    name: str = "folder"
    # A folder with the correct Markdown of each document, as `NAME.md`. It may instead hold only PDFs, whose
    # text layer is then the ground truth.
    ground_truth: Path
    # The folder that holds each document as `NAME.pdf`, `NAME.png` or a folder `NAME/` of pages. With null,
    # it is the folder of the ground truth.
    images: Path | None = None
    # The scoring rules. `strict` ignores formatting and counts every wrong character. `official` follows
    # MarathonDocBench's scorer, including its quirks.
    rules: Literal["strict", "official"] = "strict"
    # The kind of ground truth to score against. `auto` uses the Markdown files, or the PDFs' text layer if
    # the folder has no Markdown.
    reference: Literal["auto", "markdown", "text_layer"] = "auto"
    # The number of documents to evaluate, from the first. With null, all are evaluated.
    documents: PositiveInt | None = None
    # The resolution at which PDFs are rendered. With null, it is the vendor's value for a released
    # checkpoint, and otherwise 144.
    dpi: PositiveInt | None = None
    # Whether to score formulas by character detection matching (CDM), which needs TeX.
    cdm: bool = True

    def open(self, occasion: Occasion) -> Suite:
        return open_folder(replace(self, dpi=self.dpi or vendors_dpi(occasion)))


BENCHES = {"folder": FolderConfig}


def vendors_dpi(occasion: Occasion) -> int | None:
    return defaults_of(load_processor(occasion.model)).dpi if occasion.model and occasion.has_config else None


def open_folder(bench: FolderConfig) -> Suite:
    folder = check_folder(bench.ground_truth, "bench.ground_truth")
    images = check_folder(bench.images or folder, "bench.images")
    references = _by_name(folder, lambda path: path.suffix.lower() in MARKDOWN and path.is_file())
    suffixes = {".pdf", *Image.registered_extensions()}
    documents = _by_name(images, lambda path: path.is_dir() or path.suffix.lower() in suffixes)
    pdfs = [path for paths in documents.values() for path in paths if path.suffix.lower() == ".pdf"]
    if bench.reference == "text_layer" or (bench.reference == "auto" and pdfs and not references):
        return _against_text_layers(bench, pdfs)
    if not references:
        raise InputError(f"{folder}: no reference Markdown here; put <name>.md beside each <name>.pdf")
    if alone := [x[0].name for name, x in documents.items() if name not in references and x[0].is_file()]:
        log.warning("%s: left out %d without a reference: %s", images, len(alone), ", ".join(alone[:5]))

    cases = []
    for name, (reference, *rivals) in list(references.items())[: bench.documents]:
        if rivals:
            raise InputError(f"{reference} and {rivals[0].name} are references of one name; move one away")
        first, *others = documents.get(name) or [images / f"{reference.stem}.pdf"]
        if others:
            raise InputError(
                f"{reference} could belong to {first.name} or to {others[0].name}; move one away"
            )
        cases.append(_case(reference, Input(reference.stem, (first,), bench.dpi or DPI), bench.rules))
    if any(len(case.markdown or "") > LONGEST_PLAIN for case in cases):
        cases = [replace(case, markdown=None) for case in cases]
    rules = STRICT if bench.rules == "strict" else PROFILES["marathon"]
    files = [paths[0] for paths in references.values()]
    return _suite(bench, f"Your documents in {folder}", rules, cases, files)


def _by_name(folder: Path, is_wanted: Callable[[Path], bool]) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for path in sorted(folder.iterdir()):
        if is_wanted(path) and not path.name.startswith("."):
            found[name_key(path.name if path.is_dir() else path.stem)].append(path)
    return found


def _case(reference: Path, source: Input, rules: str) -> Case:
    text = read_markdown(reference)
    pieces = text.split(PAGE_BREAK)
    pages = None if source.absent() else len(source.open())
    if len(pieces) > 1 and len(pieces) != pages and not pieces[-1].strip():  # a form feed ends the last page
        pieces.pop()
    if pages and len(pieces) not in (1, pages):
        raise InputError(
            f"{reference}: its form feeds make {len(pieces)} pages, and {source.files[0].name} has {pages}; "
            "put one between each two pages, or none"
        )
    is_paged, pages = len(pieces) > 1 or pages == 1, pages or len(pieces)
    if rules == "official":
        return Case(source, unit_from_markdown(source.name, pieces if is_paged else text), pages, text)
    items = [item for n, page in enumerate(pieces, 1) for item in read_items(page, n if is_paged else None)]
    figures = [TrueBlock("figure", "figure", page=page, box=box) for page, box in predicted_figures(text)]
    unit = _unit(source.name, items, figures)
    return Case(source, unit, pages, text, score=partial(score_markdown, unit, items))


def _unit(name: str, items: Sequence[Item], figures: Sequence[TrueBlock] = ()) -> Unit:
    blocks = (
        TrueBlock(n, CATEGORIES[item.kind], item.source, n + 1, item.page) for n, item in enumerate(items)
    )
    return Unit(f"{name}.pdf", (*blocks, *figures))


def _against_text_layers(bench: FolderConfig, pdfs: list[Path]) -> Suite:
    folder = bench.images or bench.ground_truth
    if bench.rules == "official":
        raise InputError(f"bench.rules=official needs a reference <name>.md for each document in {folder}")
    cases, scans, unscored = [], [], {}
    for pdf in pdfs[: bench.documents]:
        lines = read_text_lines(pdf)
        pictured = _pictured_pages(pdf, lines)
        if not (items := layer_items([] if n in pictured else page for n, page in enumerate(lines, 1))):
            scans.append(pdf.name)
            continue
        if pictured:
            unscored[pdf.stem] = sorted(pictured)
        unit = _unit(pdf.stem, items)
        score = partial(score_against_layer, unit, items, pictured, len(lines))
        cases.append(Case(Input(pdf.stem, (pdf,), bench.dpi or DPI), unit, len(lines), score=score))
    if not cases:
        raise InputError(
            f"{folder}: no reference Markdown here, and no PDF with a text layer; "
            "put <name>.md beside each document"
        )
    if scans:
        log.warning("%s: left out %d without a text layer: %s", folder, len(scans), ", ".join(scans[:5]))
    suite = _suite(bench, f"Your PDFs in {folder}, against their text layer", TEXT_LAYER, cases, pdfs)
    without_text = {"documents_without_text": scans, "pages_without_text": unscored}
    return replace(suite, description=suite.description | without_text)


def _pictured_pages(pdf: Path, lines: list[list[str]]) -> set[int]:
    """Return the numbers of the pages that show more than their text layer holds, as scanned pages do."""
    bare = [number for number, page in enumerate(lines, 1) if sum(map(len, page)) <= FEWEST_CHARACTERS]
    if not any(lines):
        return set(bare)
    pages = read_pages(pdf, dpi=50)
    histograms = {number: pages[number - 1].convert("L").histogram() for number in bare}
    return {number for number, counts in histograms.items() if sum(counts[:200]) > MOST_INK * sum(counts)}


def _suite(bench: FolderConfig, title: str, rules: Rules, cases: list[Case], files: list[Path]) -> Suite:
    settings = {"name": bench.name, "dpi": bench.dpi or DPI}
    description = settings | {
        "generated": False,
        "ground_truth": str(bench.ground_truth),
        "reference": "text_layer" if rules is TEXT_LAYER else "markdown",
        "sha256": digest_files(files),
    }
    return Suite(title, rules, cases, description, settings)
