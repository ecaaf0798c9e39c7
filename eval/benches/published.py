"""OmniDocBench, MPDocBench and MarathonDocBench, from their sources or from local files in their format."""

import logging
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

import yaml

from data_synth.marathon.styles import kind_of
from data_synth.marathon.suite import MANIFEST, read_manifest
from eval.benches.sources import SOURCES
from eval.benches.suite import Case, Occasion, Suite, check_folder
from eval.inputs import Input
from eval.scorer import PROFILES, load_ground_truth
from ucr.bounds import PositiveInt
from ucr.store.files import digest_files

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PublishedConfig:
    # The name of the benchmark, which `bench=NAME` sets.
    name: Literal["omnidocbench", "mpdocbench", "marathondocbench"]
    # A local file of ground truth, or the folder that holds it. With null, the published file is downloaded.
    ground_truth: Path | None = None
    # The folder of the page images. With null, it is `images/` beside the ground truth. Scoring existing
    # predictions needs no images.
    images: Path | None = None
    # The number of documents to evaluate, from the first. With null, all are evaluated.
    documents: PositiveInt | None = None
    # Whether to score formulas by character detection matching (CDM). It needs TeX, and the Overall score
    # cannot be computed without it.
    cdm: bool = True

    def open(self, occasion: Occasion) -> Suite:
        return open_published(self)


@dataclass(frozen=True, kw_only=True)
class OmniDocBenchConfig(PublishedConfig):
    # The version of OmniDocBench, which decides both its pages and its scoring rules.
    version: Literal["v1.6", "v1.5"] = "v1.6"


BENCHES = {
    "omnidocbench": OmniDocBenchConfig,
    "mpdocbench": PublishedConfig,
    "marathondocbench": PublishedConfig,
}


def open_published(bench: PublishedConfig) -> Suite:
    version = bench.version if isinstance(bench, OmniDocBenchConfig) else None
    key = f"{bench.name} {version}" if version else bench.name
    source = SOURCES[key]
    path = bench.ground_truth or source.ground_truth()
    if path.is_dir():
        path /= source.file
    profile = PROFILES[source.profile]
    units = load_ground_truth(path, profile)
    images = check_folder(bench.images, "bench.images") if bench.images else path.parent / "images"
    cases = []
    for unit in units[: bench.documents]:
        files = tuple(_image(images, name, profile.documents) for name in unit.images)
        cases.append(Case(Input(unit.stem, files), unit, len(files)))

    sha256 = digest_files([path])
    known = sha256 == source.sha256 or (source.sha256 is None and bench.ground_truth is None)
    if bench.ground_truth is None and not known:
        log.warning("%s does not have the checksum on record for %s", path, source.title)
    whole = known and len(cases) == len(units)
    count = f"{len(cases):,} {'document' if profile.documents else 'page'}{'s' * (len(cases) != 1)}"
    title = source.title if whole else f"{count} of {path.name}, by the rules of {source.title}"
    description = {
        "name": bench.name,
        "version": version,
        "generated": False,
        "whole": whole,
        "ground_truth": str(path),
        "sha256": sha256,
    }

    def fetch_images() -> None:
        if not (bench.ground_truth or bench.images) and any(case.input.absent() for case in cases):
            source.fetch_images()

    remedy = None
    if known and source.other_images:
        remedy = f"{source.other_images}. Put them in {images}/<document>/, and run the same command again"
    settings = {"name": bench.name}
    scores = published_scores(key)
    if (path.parent / MANIFEST).exists():  # a suite of ours, on which nobody has published
        kind = kind_of(read_manifest(path.parent)["recipe"].get("style"))
        title, scores = f"{count} of marathon ({kind}), by the rules of {source.title}", {}
    return Suite(title, profile, cases, description, settings, scores, fetch_images, remedy)


def _image(folder: Path, name: str, in_document: bool) -> Path:
    """Locate an image as `<page>` or `<document>/<page>`, dropping the prefix, which varies by benchmark."""
    return folder.joinpath(*PurePosixPath(name.replace("\\", "/").lstrip("/")).parts[-1 - in_document :])


def published_scores(key: str) -> dict[str, dict[str, float]]:
    table = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))[key]
    return {model: dict(zip(table["metrics"], row, strict=True)) for model, row in table["models"].items()}
