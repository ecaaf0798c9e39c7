"""The `olmocr` benchmark: olmOCR-Bench, or any folder of tests in its format."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from eval.benches.folder import vendors_dpi
from eval.benches.published import published_scores
from eval.benches.sources import download_data_set
from eval.benches.suite import Case, Occasion, Suite, check_folder
from eval.inputs import Input
from eval.olmocr import olmocr_rules, overall_interval, score_page
from eval.olmocr.facts import Baseline, Fact, read_facts
from eval.predictions import PredictionFolder, name_key
from eval.scorer import Unit
from ucr.bounds import PositiveInt
from ucr.document.pages import DPI
from ucr.errors import InputError
from ucr.store.files import digest_files

REPO, DATA = "allenai/olmOCR-bench", "bench_data"

Pages = dict[tuple[str, int], list[tuple[str, Fact]]]  # each test with its category, by its PDF and page


@dataclass(frozen=True, kw_only=True)
class OlmocrConfig:
    # The name of the benchmark, which `bench=NAME` sets.
    name: str = "olmocr"
    # The benchmark's tests. Give its hub id, a folder with `.jsonl` files and `pdfs/`, or one such `.jsonl`
    # file.
    ground_truth: Path = Path(REPO)
    # The revision of the data set on the hub.
    revision: str = "main"
    # The folder of the PDFs. With null, it is `pdfs/` beside the tests. Scoring existing predictions needs no
    # PDFs.
    images: Path | None = None
    # The number of pages to evaluate, which are spread evenly over the benchmark. With null, all are
    # evaluated.
    documents: PositiveInt | None = None
    # The resolution at which PDFs are rendered. With null, it is the vendor's value for a released
    # checkpoint, and otherwise 144.
    dpi: PositiveInt | None = None

    @property
    def cdm(self) -> bool:
        return False

    def open(self, occasion: Occasion) -> Suite:
        return open_olmocr(self, self.dpi or vendors_dpi(occasion) or DPI)


BENCHES = {"olmocr": OlmocrConfig}


def open_olmocr(bench: OlmocrConfig, dpi: int) -> Suite:
    is_on_hub = bench.ground_truth == Path(REPO) and not bench.ground_truth.exists()
    path = download_data_set(REPO, bench.revision, f"{DATA}/*.jsonl") if is_on_hub else bench.ground_truth
    files = _test_files(path)
    pdfs = check_folder(bench.images, "bench.images") if bench.images else files[0].parent / "pdfs"
    pages = _pages(files)
    chosen = list(pages)
    if bench.documents and bench.documents < len(pages):  # the first ones would all be of one category
        chosen = [chosen[index * len(pages) // bench.documents] for index in range(bench.documents)]

    cases, places = [], dict[str, tuple[str, int]]()
    for pdf, number in chosen:
        name = f"{PurePosixPath(pdf).with_suffix('')}_pg{number}".replace("/", "__")
        if places.setdefault(name, (pdf, number)) != (pdf, number):
            raise InputError(f"{path}: {pdf} and {places[name][0]} would have one prediction; rename one")
        source, score = (
            Input(name, (pdfs / pdf,), dpi, page=number),
            partial(score_page, name, pages[pdf, number]),
        )
        cases.append(Case(source, Unit(f"{name}.pdf", ()), 1, score=score))
    categories = sorted({category for page in chosen for category, _ in pages[page]})
    rules, is_whole = olmocr_rules(categories), is_on_hub and len(chosen) == len(pages)
    settings = {"name": bench.name, "dpi": dpi}
    description = settings | {
        "generated": False,
        "whole": is_whole,
        "ground_truth": str(path),
        "sha256": digest_files(files),
        "categories": categories,
    }

    def fetch_images() -> None:
        if is_on_hub and not bench.images and any(case.input.absent() for case in cases):
            download_data_set(REPO, files[0].parents[1].name, f"{DATA}/*")  # at the same commit as the tests

    part = f"{len(cases):,} page{'s' * (len(cases) != 1)} of {bench.ground_truth}, by the rules of "
    published = published_scores("olmocr")
    return Suite(
        part * (not is_whole) + "olmOCR-Bench",
        rules,
        cases,
        description,
        settings,
        {model: scores for model, scores in published.items() if set(rules.overall) < set(scores)},
        fetch_images,
        find=partial(_find, places, Counter(pdf for pdf, _ in pages)),
        more_metrics=partial(overall_interval, rules),
    )


def _test_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    check_folder(path, "bench.ground_truth")
    for folder in (path, path / DATA):
        if files := sorted(folder.glob("[!.]*.[jJ][sS][oO][nN][lL]")):
            return files
    raise InputError(f"{path}: no .jsonl file of tests here; name the folder that holds them and pdfs/")


def _pages(files: list[Path]) -> Pages:
    """Read the tests and group them by page.

    A PDF without a baseline test in any file gets the default one, in a category of its own.
    """
    pages: Pages = defaultdict(list)
    for file in files:
        for fact in read_facts(file):
            pages[fact.pdf, fact.page].append((file.stem, fact))
    if not pages:
        raise InputError(f"{files[0]}: no tests here; put one JSON object on each line")
    covered = {fact.pdf for facts in pages.values() for _, fact in facts if isinstance(fact, Baseline)}
    for pdf in {pdf for pdf, _ in pages} - covered:
        pages[pdf, 1].append(("baseline", Baseline(pdf=pdf, page=1, id=f"{pdf}_baseline", type="baseline")))
    return dict(sorted(pages.items()))


def _find(
    places: dict[str, tuple[str, int]], page_counts: Counter[str], folder: PredictionFolder, case: Case
) -> list[Path]:
    """Find a case's predictions.

    These are ucr's own file, the benchmark's `<pdf>_pg<N>_repeat<K>.md`, or a parser's output for a one-page
    PDF.
    """
    if own := folder.of(case.unit):
        return [own]
    name, number = places[case.input.name]
    pdf = PurePosixPath(name)
    repeat = re.compile(re.escape(name_key(pdf.stem)) + rf"_pg{number}_repeat\d+\.md")
    listed = (path for paths in folder.listing(folder.path / pdf.parent).values() for path in paths)
    if repeats := [path for path in listed if repeat.fullmatch(name_key(path.name))]:
        return repeats
    whole = folder.find(pdf.stem, folder.path / pdf.parent) if page_counts[name] == number == 1 else None
    return [whole] if whole else []
