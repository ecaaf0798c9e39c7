"""`marathon`, our generated suite of long documents. It has the format of MarathonDocBench, and is not it."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any, Literal

from data_synth.ground_truth import official_record
from ucr.bounds import NonNegativeInt, PositiveInt
from ucr.console import progress_bar
from ucr.document import Document, Page
from ucr.errors import InputError
from ucr.model.sources import ADAPTER_MANIFEST, is_adapter, locate
from ucr.nano import pages as nano
from ucr.runtime.workers import cores, in_order
from ucr.store.files import lock_folder, make_folder, read_json, replace_file, write_json, write_text
from ucr.store.outputs import Outputs

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST, GROUND_TRUTH = "ucr_suite.json", "marathon.json"
TRAINING_DATA = "training_data.json"  # beside a trained model's weights: the manifest of its data set
SHORTEST, LONGEST = 103, 300  # pages, as in MarathonDocBench
SHARES: dict[str, dict[str, Any]] = {
    "nano": {"blank_share": 0.01, "repeated_share": 0.02, "rotated_share": 0.003},
    "a4": {"blank_share": 0.01, "repeated_share": 0.02, "rotated_share": 0.01}
    | {"scanned_share": 0.2, "chinese_share": 0.4},
}


@dataclass(frozen=True, kw_only=True)
class Marathon:
    """Without page counts, documents have 103 to 300 pages, and the first are short for the sake of CPUs."""

    seed: int = 0
    documents: PositiveInt
    min_pages: PositiveInt | None = None
    max_pages: PositiveInt | None = None
    style: Literal["prose", "nano", "a4"] = "prose"
    # Whether prose keeps its $ and #. The official rules take them for formulas and headings, and may then
    # pair a skipped line with pages of text.
    signs: bool | None = True
    repeats: PositiveInt = 1  # how often each page stands in a row

    def __post_init__(self) -> None:
        if self.min_pages and self.max_pages and self.min_pages > self.max_pages:
            raise InputError(f"bench.min_pages={self.min_pages} is above bench.max_pages={self.max_pages}")

    @property
    def recipe(self) -> dict[str, Any]:
        """All that decides a document. `repeats` is left out where it is 1, as in stored suites."""
        recipe = {key: getattr(self, key) for key in ("seed", "min_pages", "max_pages", "style", "signs")}
        return recipe | ({"repeats": self.repeats} if self.repeats > 1 else {})

    def ground_truth(self) -> dict[str, Document]:
        """The documents by name. Their generators are seeded apart from those of any training page."""
        suite = {}
        for index in range(self.documents):
            pages = enumerate(self._typeset(index)[1], start=1)
            suite[_name(index)] = Document(tuple(Page(number, sheet.blocks) for number, sheet in pages))
        return suite

    def write(self, folder: Path, workers: int | None = None) -> Path:
        """Make what is missing of the suite in `folder`, and return the file of its ground truth."""
        outputs, origin = Outputs(folder), self.recipe | {"documents": self.documents}
        outputs.check_folder(MANIFEST, "a generated suite", allowed=[".lock"])
        outputs.check(origin)
        with lock_folder(folder):
            self._claim(folder)
            self._write_documents(folder, cores() if workers is None else workers)
            with (
                outputs.write(origin) as staging,
                (staging / GROUND_TRUTH).open("w", encoding="utf-8") as file,
            ):
                for index in range(self.documents):
                    file.write(",\n" if index else "[\n")
                    file.write(_part(folder, index).read_text(encoding="utf-8"))
                file.write("\n]\n")
        return folder / GROUND_TRUTH

    def _claim(self, folder: Path) -> None:
        """Remove the documents of another recipe."""
        manifest = {"format_version": FORMAT_VERSION, "generated": True, "recipe": self.recipe}
        if (folder / MANIFEST).exists() and read_json(folder / MANIFEST) == manifest:
            return
        names = {path.stem for path in folder.glob("annotations/marathon-[0-9][0-9][0-9].json")}
        documents = [_document_files(folder, name) for name in sorted(names)]
        for document in documents:
            document.check()
        for document in documents:
            document.remove()
        write_json(folder / MANIFEST, manifest)

    def _write_documents(self, folder: Path, workers: int) -> None:
        suite = Marathon(
            documents=self.documents, **self.recipe
        )  # a subclass's fields need not reach workers
        missing = [index for index in range(self.documents) if not self._is_written(folder, index)]
        is_slow = self.style == "a4"  # the other styles take seconds
        bar = progress_bar()
        bar.disable = not missing or (not is_slow and len(missing) < 10)
        with bar:
            task = bar.add_task("typesetting marathon", total=len(missing), note="documents")
            processes = min(workers, len(missing)) if is_slow else 0
            for _ in in_order(partial(suite._write_document, folder), missing, processes):
                bar.advance(task)

    def _is_written(self, folder: Path, index: int) -> bool:
        files = _document_files(folder, _name(index))
        if files.has_record:
            return files.is_current(self.recipe)
        return _part(folder, index).exists() and _images(folder, index).exists()

    def _typeset(self, index: int) -> tuple[dict[str, str], Iterable[Any]]:
        """A document's attributes, and its sheets."""
        rng = Random(f"marathon/{self.seed}/{index}")
        shortest = self.min_pages or min(SHORTEST, self.max_pages or SHORTEST)
        pages = rng.randint(
            shortest, self.max_pages or max(shortest, min(SHORTEST + 10 * (index + 1), LONGEST))
        )
        attributes, sheets = self._sheets(index, rng, -(-pages // self.repeats))
        if self.repeats > 1 and self.style != "prose":  # the neighbour of a cut item is now its own copy
            sheets = (
                replace(sheet, pieces=[x.relinked(continues=False, appends=False) for x in sheet.pieces])
                for sheet in sheets
            )
        return attributes, islice((sheet for sheet in sheets for _ in range(self.repeats)), pages)

    def _sheets(self, index: int, rng: Random, pages: int) -> tuple[dict[str, str], Iterable[Any]]:
        if self.style == "prose":
            signs = {} if self.signs else str.maketrans("$#", "+/")
            composed = (
                (replace(b, text=b.text.translate(signs)) for b in nano.compose(rng)) for _ in range(pages)
            )
            return {"language": "english"}, (nano.ProseSheet(tuple(blocks)) for blocks in composed)
        from data_synth.typeset import Printing, seeded_volume  # scoring a suite that exists needs no fonts

        name = f"marathon/{self.style}/{self.seed}/{index}"
        volume = seeded_volume(name, pages, Printing(style=self.style, **SHARES[self.style]))
        return {"language": str(volume.language), "layout": f"{volume.design.columns}_columns"}, volume

    def _write_document(self, folder: Path, index: int) -> None:
        attributes, sheets = self._typeset(index)
        pages, sizes = [], []
        with _document_files(folder, _name(index)).write(self.recipe) as staging:
            images = make_folder(_images(staging, index))
            for number, sheet in enumerate(sheets, start=1):
                sheet.render()[0].save(images / f"page_{number}.png", compress_level=1)
                pages.append(Page(number, sheet.blocks))
                sizes.append(sheet.size)
            record = official_record(_name(index), pages, sizes, {"data_source": "generated"} | attributes)
            write_text(_part(staging, index), json.dumps(record, ensure_ascii=False))


@dataclass(frozen=True, kw_only=True)
class Settings(Marathon):
    documents: PositiveInt = 100
    style: Literal["prose", "nano", "a4"] = "a4"
    signs: bool | None = False
    out: Path = Path("outputs/marathon")
    workers: NonNegativeInt | None = None


def run(settings: Settings) -> int:
    path = settings.write(settings.out, settings.workers)
    log.info(f"wrote {path}: {settings.documents} generated documents, with their pages under images/")
    return 0


def style_for(model: str) -> str:
    """`a4`, unless the model's view is as small as a nano page. Then, what it was last trained on."""
    folder = locate(model, weights=False)
    fields = read_json(folder / (ADAPTER_MANIFEST if is_adapter(folder) else "config.json"))
    views = fields.get("config", fields).get("views")
    if not isinstance(views, dict) or views.get("global_size") != nano.COLUMNS * nano.GLYPH_WIDTH:
        return "a4"
    manifests = [read_json(folder / TRAINING_DATA)] if (folder / TRAINING_DATA).exists() else []
    for manifest in manifests:
        if manifest.get("recipe", {}).get("style") == "nano":
            return "nano"
        manifests += manifest.get("origin", {}).get("sets", [])
    return "prose"


def write_tiff(pages: Sequence[Page], path: Path) -> None:
    """Pages of the prose style as one lossless file."""
    first, *rest = (nano.render(page.blocks) for page in pages)
    with replace_file(path) as partial:
        first.save(partial, save_all=True, append_images=rest, compression="tiff_adobe_deflate")


def _document_files(folder: Path, name: str) -> Outputs:
    return Outputs(folder, name, unrecorded=[f"annotations/{name}.json", f"images/{name}/page_[0-9]*.png"])


def _name(index: int) -> str:
    return f"marathon-{index:03}"


def _images(folder: Path, index: int) -> Path:
    return folder / "images" / _name(index)


def _part(folder: Path, index: int) -> Path:
    return folder / "annotations" / f"{_name(index)}.json"
