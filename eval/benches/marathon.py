"""The `marathon` benchmark: our own suites of long documents, scored by MarathonDocBench's rules."""

import json
import logging
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any, Literal

from data_synth.marathon import Marathon, style_for, write_tiff
from data_synth.marathon.styles import RENDERED, Style, kind_of
from data_synth.marathon.suite import GROUND_TRUTH, MANIFEST, is_irreplaceable, plain_recipe, read_manifest
from data_synth.marathon.works import read_works
from eval.benches.suite import Case, Occasion, Suite
from eval.inputs import Input
from eval.record import RECORD, read_record
from eval.scorer import PROFILES, load_ground_truth
from eval.scoring import markdown
from ucr.errors import InputError
from ucr.store.outputs import Outputs

log = logging.getLogger(__name__)

PROFILE = PROFILES["marathon"]
# taken from the record where they are `auto` or null
FROM_RECORD = ("style", "min_pages", "max_pages", "signs")
GIVE_SUITE = "give bench.suite=DIR, the suite/ of the run that made them"


@dataclass(frozen=True, kw_only=True)
class MarathonConfig(Marathon):
    """With predictions= or bench.suite=, `auto` and null are taken from the record that lies there."""

    # The name of the benchmark, which `bench=NAME` sets.
    name: str = "marathon"
    # The kind of document. `works` is real manuals, `a4` is generated A4 pages, and `nano` and `prose` are
    # toy pages. `auto` chooses toy pages for a nano model, and `works` for any other. With `predictions` or
    # `bench.suite`, `auto` and null values are taken from the record in that folder.
    style: Literal["auto", Style] = "auto"  # type: ignore[assignment]
    # Whether the text keeps its `$` and `#` signs, which the official scorer mistakes for formulas and
    # headings. With null, a new suite has them replaced.
    signs: bool | None = None
    # The folder of an existing suite, which is used as it is in place of typesetting a new one.
    suite: Path | None = None
    # Whether to score formulas by character detection matching (CDM), which needs TeX.
    cdm: bool = True

    def open(self, occasion: Occasion) -> Suite:
        return open_marathon(self, occasion)


BENCHES = {"marathon": MarathonConfig}


def open_marathon(bench: MarathonConfig, occasion: Occasion) -> Suite:
    record = read_record(occasion.predictions) if occasion.predictions else None
    if occasion.predictions and record:
        bench = _as_predicted(bench, occasion.predictions, record)
    if folder := bench.suite:
        bench = _agreeing(bench, read_manifest(folder)["recipe"], f"{folder} holds")
        cases = _chosen(bench, _read_cases(folder), folder)
    else:
        bench = _with_style(bench, occasion)
        folder = _make(bench, occasion)
        cases = _read_cases(folder)
    # nano's pages follow from their keys alone. The others depend on the typesetter too.
    if record and (bench.suite or bench.style in RENDERED) and not _were_shown(cases, record):
        raise InputError(
            f"{occasion.predictions} was made from other pages than those in {folder}; {GIVE_SUITE}"
        )

    settings = {"name": bench.name} | bench.recipe  # a longer suite begins with the shorter one
    description = settings | {"documents": len(cases), "generated": bench.style != "works"}
    if bench.style not in RENDERED:
        cases = _with_markdown(bench, cases, occasion)
        return Suite(f"marathon ({kind_of(bench.style)})", PROFILE, cases, description, settings)
    digests = _digests(folder, cases)
    identity = sha256("".join(sorted(digests.values())).encode()).hexdigest()
    description |= {
        "typesetter": read_manifest(folder).get("typesetter"),
        "sha256": identity,
        "digests": digests,
    }
    return Suite(
        f"marathon ({kind_of(bench.style)}, suite {identity[:8]})", PROFILE, cases, description, settings
    )


def _with_style(bench: MarathonConfig, occasion: Occasion) -> MarathonConfig:
    style = bench.style
    if style == "auto" and occasion.predictions:
        raise InputError(
            f"{occasion.predictions} has no {RECORD} to say which documents it predicts; give "
            "bench.style (works, a4, nano or prose) and the other keys as they were, or bench.suite=DIR"
        )
    if style == "auto":
        assert occasion.model
        style = style_for(occasion.model) if occasion.has_config and not bench.works else "works"
    if style == "a4" and occasion.predictions and any(occasion.predictions.glob("marathon-[0-9]*")):
        raise InputError(f"{occasion.predictions} was made from an earlier typesetter's pages; {GIVE_SUITE}")
    return replace(bench, style=style, signs=bool(bench.signs))


def _make(bench: MarathonConfig, occasion: Occasion) -> Path:
    folder = occasion.out / "suite"
    if is_irreplaceable(folder):
        aside = next(path for n in count(1) if not (path := folder.with_name(f"suite.{n}")).exists())
        folder.rename(aside)
        log.warning("the earlier suite is of another typesetter, so it is kept in %s", aside)
    plain_recipe(bench).write(folder, workers=occasion.workers if occasion.workers > 1 else 0)
    return folder


def _read_cases(folder: Path) -> list[Case]:
    cases = []
    for unit in load_ground_truth(folder / GROUND_TRUTH, PROFILE):
        files = tuple(folder / "images" / unit.stem / Path(image).name for image in unit.images)
        cases.append(Case(Input(unit.stem, files), unit, len(files)))
    return cases


def _chosen(bench: MarathonConfig, cases: list[Case], folder: Path) -> list[Case]:
    """Select the cases of a stored suite that `works` and `documents` ask for."""
    if not bench.works and len(cases) >= (bench.documents or 0):
        return cases[: bench.documents]
    by_name = {case.input.name: case for case in cases}
    if absent := [name for name in bench.names if name not in by_name]:
        raise InputError(f"{folder} lacks {absent[0]}, and has only {', '.join(by_name)}; ask for those")
    return [by_name[name] for name in bench.names]


def _with_markdown(bench: MarathonConfig, cases: list[Case], occasion: Occasion) -> list[Case]:
    """Add reference Markdown to nano's cases, which are short enough for a plain edit distance.

    The documents are typeset again for this, which is quick.
    """
    documents = replace(bench, documents=len(cases)).ground_truth()
    if occasion.model and bench.style == "prose":  # one file each, to try `ucr parse` on
        with Outputs(occasion.out / "documents").write() as staging:
            for name, document in documents.items():
                write_tiff(document.pages, staging / f"{name}.tiff")
    return [replace(case, markdown=markdown(x)) for case, x in zip(cases, documents.values(), strict=True)]


def _digests(folder: Path, cases: list[Case]) -> dict[str, str]:
    """Return each document's digest, over its source's checksum and every block's text, page and box."""
    digests = {}
    for record in json.loads((folder / GROUND_TRUTH).read_bytes()):
        name = Path(record["page_info"]["image_path"]).stem
        digests[name] = sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
    return {case.input.name: digests[case.input.name] for case in cases}


def _as_predicted(bench: MarathonConfig, predictions: Path, record: dict[str, Any]) -> MarathonConfig:
    """Fill in the `auto` and null keys from the predictions' record, so that the documents are the same."""
    if (name := record["bench"].get("name")) != bench.name:
        raise InputError(f"{predictions} holds predictions for {name}; give bench={name}")
    bench = _agreeing(bench, record["bench"], f"{predictions} holds predictions for")
    if bench.suite or bench.style not in RENDERED:
        return bench
    for folder in sorted(predictions.resolve().parent.glob("suite*")):
        is_whole = (folder / MANIFEST).is_file() and (folder / GROUND_TRUTH).is_file()
        if is_whole and _were_shown(_read_cases(folder), record):
            return replace(bench, suite=folder)
    if bench.style == "works" and not bench.works:
        bench = replace(bench, works=tuple(name for name in read_works() if name in record["inputs"]))
        return replace(bench, documents=bench.documents or len(record["inputs"]))
    return bench


def _agreeing(bench: MarathonConfig, recipe: dict[str, Any], holder: str) -> MarathonConfig:
    made = {"repeats": 1} | recipe
    unset: dict[str, Any] = {
        key: made.get(key) for key in FROM_RECORD if getattr(bench, key) in ("auto", None)
    }
    wrong = [
        key
        for key in ("seed", "repeats", *FROM_RECORD)
        if unset.get(key, getattr(bench, key)) != made.get(key)
    ]
    if wrong:
        values = " ".join(f"bench.{key}={'null' if made.get(key) is None else made[key]}" for key in wrong)
        raise InputError(f"{holder} other documents; give {values}")
    return replace(bench, **unset)


def _were_shown(cases: list[Case], record: dict[str, Any]) -> bool:
    """Return whether the model was given exactly these images, for all documents that the record has too."""
    shown = [case.input for case in cases if case.input.name in record["inputs"]]
    return bool(shown) and all(x.digest() == record["inputs"][x.name] for x in shown)
