"""`marathon`, the generated suite, which is scored by MarathonDocBench's rules."""

import logging
from dataclasses import fields, replace
from pathlib import Path

from data_synth.marathon import Marathon, style_for, write_tiff
from eval.benches.suite import Case, Suite
from eval.config import BenchConfig, EvalConfig
from eval.inputs import Input
from eval.record import RECORD, read_record
from eval.scorer import PROFILES, load_ground_truth
from eval.scoring import markdown
from ucr.errors import InputError

log = logging.getLogger(__name__)

# What `auto` and null stand for when predictions do not say how they were made.
UNRECORDED = {"style": "prose", "min_pages": 20, "max_pages": 24, "signs": True}


def open_generated(bench: BenchConfig, config: EvalConfig, model: str | None) -> Suite:
    if config.predictions is not None:
        bench = _as_predicted(bench, config.predictions)
    else:
        assert model is not None
        style = style_for(model) if bench.style == "auto" else bench.style
        bench = replace(bench, style=style, signs=bool(bench.signs))  # type: ignore[arg-type]
    marathon = Marathon(**{field.name: getattr(bench, field.name) for field in fields(Marathon)})
    path = marathon.write(config.out / "suite", workers=config.workers if config.workers > 1 else 0)
    profile = PROFILES["marathon"]
    # A4 documents would have to be typeset again, and are too long for a plain edit distance.
    documents = {} if marathon.style == "a4" else marathon.ground_truth()
    if model is not None and marathon.style == "prose":  # one file each, to try `ucr parse` on
        for name, document in documents.items():
            write_tiff(document.pages, config.out / "documents" / f"{name}.tiff")
    cases = []
    for unit in load_ground_truth(path, profile):
        files = tuple(path.parent / image for image in unit.images)
        whole = markdown(documents[unit.stem]) if documents else None
        cases.append(Case(Input(unit.stem, files), unit, len(files), whole))
    settings = {"name": bench.name} | marathon.recipe  # a longer suite begins with the shorter one
    description = settings | {"documents": marathon.documents, "generated": True}
    return Suite(f"marathon (generated, {marathon.style} pages)", profile, cases, description, settings)


def _as_predicted(bench: BenchConfig, predictions: Path) -> BenchConfig:
    """Fill in what is `auto` or null, so that predictions meet the documents that they were made from."""
    record = read_record(predictions)
    unset = [key for key in UNRECORDED if getattr(bench, key) in ("auto", None)]
    if record is None:
        if unset:
            values = " ".join(f"bench.{key}={UNRECORDED[key]}" for key in unset)
            log.info("%s has no %s to say which documents it predicts, so: %s", predictions, RECORD, values)
        return replace(bench, **{key: UNRECORDED[key] for key in unset})  # type: ignore[arg-type]
    made = {"repeats": 1} | record["bench"]
    if made["name"] != bench.name:
        raise InputError(f"{predictions} holds predictions for {made['name']}; give bench={made['name']}")
    bench = replace(bench, **{key: made[key] for key in unset})
    if wrong := [key for key in ("seed", "repeats", *UNRECORDED) if getattr(bench, key) != made[key]]:
        values = " ".join(f"bench.{key}={'null' if made[key] is None else made[key]}" for key in wrong)
        raise InputError(f"{predictions} holds predictions for other documents; give {values}")
    return bench
