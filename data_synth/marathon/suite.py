"""A suite's recipe, and the folder that it is written to."""

import json
import logging
from dataclasses import asdict, dataclass, fields
from functools import partial
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from random import Random
from typing import Annotated, Any

from pydantic import BeforeValidator

from data_synth.ground_truth import official_record
from data_synth.marathon import styles
from data_synth.marathon.styles import RENDERED, Printed, Style
from data_synth.marathon.works import Work, choose_works
from ucr.bounds import PositiveInt
from ucr.console import progress_bar
from ucr.document import Document, Page
from ucr.errors import InputError
from ucr.runtime.workers import cores, in_order
from ucr.store.files import lock_folder, make_folder, read_json, write_json, write_text
from ucr.store.outputs import Outputs

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST, GROUND_TRUTH = "ucr_suite.json", "marathon.json"
SHORTEST, LONGEST = 103, 300  # pages, as in MarathonDocBench
FEW_DOCUMENTS = 3

Names = Annotated[tuple[str, ...] | None, BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]


@dataclass(frozen=True, kw_only=True)
class Marathon:
    """Without page counts, works are whole, and generated documents have 103 to 300 pages."""

    # The random seed of the page designs and of generated content.
    seed: int = 0
    # The number of documents. With null, the suite has every real work, or three generated documents.
    documents: PositiveInt | None = None
    # The minimum number of pages in a document. Without either limit, real works are whole and generated
    # documents have 103 to 300 pages.
    min_pages: PositiveInt | None = None
    # The maximum number of pages in a document. A longer work is cut to its first pages.
    max_pages: PositiveInt | None = None
    # The kind of document. `works` is real manuals, `a4` is generated A4 pages, and `nano` and `prose` are
    # toy pages.
    style: Style = "prose"
    # The names of the real works to include, as in `[scipy,kicad]`. With null, all are included.
    works: Names = None
    # A folder with the Debian packages that hold the works' sources. With null, they are downloaded.
    packages: Path | None = None
    # Whether the text keeps its `$` and `#` signs. The official scorer mistakes them for formulas and
    # headings, and may then match a skipped line with pages of text.
    signs: bool | None = True
    # The number of times that each page appears in succession.
    repeats: PositiveInt = 1

    def __post_init__(self) -> None:
        if self.min_pages and self.max_pages and self.min_pages > self.max_pages:
            raise InputError(f"min_pages={self.min_pages} is above max_pages={self.max_pages}")
        if self.works and self.style not in ("works", "auto"):
            raise InputError(f"style={self.style} is generated, and has no works to choose; leave one out")

    @property
    def recipe(self) -> dict[str, Any]:
        """The settings that determine a document. As in stored suites, `repeats` is left out if it is 1."""
        recipe = {key: getattr(self, key) for key in ("seed", "min_pages", "max_pages", "style", "signs")}
        return recipe | ({"repeats": self.repeats} if self.repeats > 1 else {})

    @property
    def names(self) -> list[str]:
        if self.style == "works":
            return [self._name_of_work(i) for i in range(self.documents or len(choose_works(self.works)))]
        # An earlier typesetter's A4 documents were marathon-N. Their predictions must not meet these pages.
        prefix = "a4" if self.style == "a4" else "marathon"
        return [f"{prefix}-{index:03}" for index in range(self.documents or FEW_DOCUMENTS)]

    def ground_truth(self) -> dict[str, Document]:
        """Return the documents by name. Their seeds are distinct from those of any training page."""
        suite = {}
        for index, name in enumerate(self.names):
            pages = enumerate(self._typeset(index).sheets, start=1)
            suite[name] = Document(tuple(Page(number, sheet.blocks) for number, sheet in pages))
        return suite

    def write(self, folder: Path, workers: int | None = None) -> Path:
        """Make what is missing of the suite in `folder`, and return the file of its ground truth."""
        names = self.names
        outputs, origin = Outputs(folder), self.recipe | {"documents": len(names)}
        if self.style == "works":
            origin["documents"] = [self._origin(index) for index in range(len(names))]
        outputs.check_folder(MANIFEST, "a marathon suite", allowed=[".lock"])
        outputs.check(origin)
        if is_irreplaceable(folder):
            raise InputError(
                f"{folder} holds pages of another typesetter, which cannot be made again; "
                "choose another folder, or delete this one"
            )
        with lock_folder(folder):
            self._claim(folder)
            self._write_documents(folder, cores() if workers is None else workers)
            with (
                outputs.write(origin) as staging,
                (staging / GROUND_TRUTH).open("w", encoding="utf-8") as file,
            ):
                for index, name in enumerate(names):
                    file.write(",\n" if index else "[\n")
                    file.write(_annotations(folder, name).read_text(encoding="utf-8"))
                file.write("\n]\n")
        return folder / GROUND_TRUTH

    def _claim(self, folder: Path) -> None:
        """Remove the documents of another recipe."""
        manifest = {
            "format_version": FORMAT_VERSION,
            "generated": self.style != "works",
            "recipe": self.recipe,
        }
        if self.style in RENDERED:
            manifest["typesetter"] = _typesetter()
        if (folder / MANIFEST).exists() and read_json(folder / MANIFEST) == manifest:
            return
        documents = []
        for path in sorted(folder.glob("annotations/*.json")):
            files = _document_files(folder, path.stem)
            if files.has_record or path.match("marathon-[0-9][0-9][0-9].json"):
                files.check()
                documents.append(files)
        for files in documents:
            files.remove()
        write_json(folder / MANIFEST, manifest)

    def _write_documents(self, folder: Path, workers: int) -> None:
        missing = [i for i, name in enumerate(self.names) if not self._is_written(folder, i, name)]
        if self.style == "works":
            self._warn_of_reprints()
            for package in dict.fromkeys(self._work(index)[1].package for index in missing):
                package.fetch(self.packages)  # here, so that no two workers download the same
        is_slow = self.style in RENDERED  # the other styles take seconds
        processes = min(workers, len(missing)) if is_slow and len(missing) > 1 else 0
        bar = progress_bar()
        bar.disable = not missing or (not is_slow and len(missing) < 10)
        with bar:
            task = bar.add_task("typesetting marathon", total=len(missing), note="documents")
            for _ in in_order(partial(plain_recipe(self)._write_document, folder), missing, processes):
                bar.advance(task)

    def _is_written(self, folder: Path, index: int, name: str) -> bool:
        files = _document_files(folder, name)
        if files.has_record:
            return files.is_current(self._origin(index))
        return _annotations(folder, name).exists() and (folder / "images" / name).exists()

    def _origin(self, index: int) -> dict[str, Any]:
        if self.style != "works":
            return self.recipe
        return self.recipe | {"work": json.loads(json.dumps(asdict(self._work(index)[1])))}

    def _write_document(self, folder: Path, index: int) -> None:
        name, (attributes, sheets) = self.names[index], self._typeset(index)
        pages, sizes = [], []
        with _document_files(folder, name).write(self._origin(index)) as staging:
            images = make_folder(staging / "images" / name)
            for number, sheet in enumerate(sheets, start=1):
                sheet.render()[0].save(images / f"page_{number}.png", compress_level=1)
                pages.append(Page(number, sheet.blocks))
                sizes.append(sheet.size)
            record = official_record(name, pages, sizes, {"data_source": "generated"} | attributes)
            if self.style == "works":
                record["extra"]["source"] = self._work(index)[1].source
            write_text(_annotations(staging, name), json.dumps(record, ensure_ascii=False))

    def _typeset(self, index: int) -> Printed:
        if self.style == "works":
            pages, (attributes, sheets) = self.max_pages, self._print_work(index)
        else:
            rng = Random(f"marathon/{self.seed}/{index}")
            shortest = self.min_pages or min(SHORTEST, self.max_pages or SHORTEST)
            # The first documents are short, for the sake of CPUs.
            longest = self.max_pages or max(shortest, min(SHORTEST + 10 * (index + 1), LONGEST))
            pages = rng.randint(shortest, longest)
            attributes, sheets = self._generate(index, rng, -(-pages // self.repeats))
        if self.repeats > 1:  # the neighbour of a cut item is now its own copy
            sheets = (styles.without_links(sheet, self.style) for sheet in sheets)
        return Printed(attributes, islice((sheet for sheet in sheets for _ in range(self.repeats)), pages))

    def _generate(self, index: int, rng: Random, pages: int) -> Printed:
        if self.style == "prose":
            return styles.print_prose(rng, pages, bool(self.signs))
        seed = f"marathon/{self.style}/{self.seed}/{index}"
        if self.style == "nano":
            return styles.print_nano(seed, pages)
        from data_synth.marathon.printing import print_a4  # the typesetter is slow to import

        return print_a4(seed, pages)

    def _print_work(self, index: int) -> Printed:
        from data_synth.marathon.printing import print_work  # the typesetter is slow to import

        name, work, reprint = self._work(index)
        seed = f"marathon/{self._name_of_work(index)}/{self.seed}"
        # Where documents are cut short, a work's reprints show later parts of it.
        skipped = reprint * (self.max_pages or 0)
        wanted = self.max_pages and skipped + self.max_pages
        sheets = print_work(work, seed, wanted, bool(self.signs), self.packages)
        if (pages := len(sheets) * self.repeats) < (self.min_pages or 0):
            raise InputError(
                f"{name} has {pages} pages, fewer than min_pages={self.min_pages}; "
                "choose longer works with works=, or generated documents with style=a4"
            )
        start = skipped % max(len(sheets) - (self.max_pages or 0) + 1, 1)
        attributes = {"data_source": name, "language": work.language, "layout": f"{work.columns}_columns"}
        return Printed(attributes, sheets[start:])

    def _work(self, index: int) -> tuple[str, Work, int]:
        """Return a document's name and work, and how many earlier documents print the same work."""
        works = list(choose_works(self.works).items())
        reprint, place = divmod(index, len(works))
        return *works[place], reprint

    def _name_of_work(self, index: int) -> str:
        name, _, reprint = self._work(index)
        return f"{name}-{reprint + 1}" if reprint else name

    def _warn_of_reprints(self) -> None:
        if (count := len(choose_works(self.works))) < len(self.names):
            log.warning(
                "there are %d works, so the further documents print them again in other designs, "
                "and are not independent of them",
                count,
            )


def plain_recipe(settings: Marathon) -> Marathon:
    """Return the settings as a plain `Marathon`, without the fields of a subclass."""
    return Marathon(**{field.name: getattr(settings, field.name) for field in fields(Marathon)})


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (path := folder / MANIFEST).is_file():
        raise InputError(
            f"{folder}: no {MANIFEST} here; name the `out` of +recipe=marathon, or a run's suite/"
        )
    manifest = read_json(path)
    if manifest.get("format_version") != FORMAT_VERSION or not isinstance(manifest.get("recipe"), dict):
        raise InputError(f"{path}: damaged, or of a later format; restore it, or upgrade ucr")
    return manifest


def is_irreplaceable(folder: Path) -> bool:
    """Return whether `folder` holds documents that this installation would typeset differently."""
    if not (folder / MANIFEST).is_file() or not any(folder.glob("annotations/*.json")):
        return False
    manifest = read_manifest(folder)
    return manifest["recipe"].get("style") in RENDERED and manifest.get("typesetter") != _typesetter()


def _typesetter() -> str:
    return f"ucr {version('ucr')}, typst {version('typst')}"


def _document_files(folder: Path, name: str) -> Outputs:
    return Outputs(folder, name, unrecorded=[f"annotations/{name}.json", f"images/{name}/page_[0-9]*.png"])


def _annotations(folder: Path, name: str) -> Path:
    return folder / "annotations" / f"{name}.json"
