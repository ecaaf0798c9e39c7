"""`marathon`, the generated suite, which is scored by MarathonDocBench's rules."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Literal

from data_synth.marathon import Marathon, style_for, write_tiff
from eval.benches.suite import Case, Occasion, Suite
from eval.inputs import Input
from eval.record import RECORD, read_record
from eval.scorer import PROFILES, load_ground_truth
from eval.scoring import markdown
from ucr.bounds import PositiveInt
from ucr.errors import InputError
from ucr.store.outputs import Outputs

FROM_RECORD = ("style", "min_pages", "max_pages", "signs")  # where they are `auto` or null


@dataclass(frozen=True, kw_only=True)
class MarathonConfig(Marathon):
    """With predictions=, `auto` and null are taken from the record that lies with them."""

    name: str = "marathon"
    documents: PositiveInt = 3
    style: Literal["auto", "prose", "nano", "a4"] = "auto"  # type: ignore[assignment]
    signs: bool | None = None
    cdm: bool = True

    def open(self, occasion: Occasion) -> Suite:
        return open_generated(self, occasion)


BENCHES = {"marathon": MarathonConfig}


def open_generated(bench: MarathonConfig, occasion: Occasion) -> Suite:
    model = occasion.model
    if occasion.predictions is not None:
        bench = _as_predicted(bench, occasion.predictions)
    else:
        assert model is not None
        style: str = bench.style
        if style == "auto":
            style = style_for(model) if occasion.has_config else "a4"
        bench = replace(bench, style=style, signs=bool(bench.signs))  # type: ignore[arg-type]
    marathon = Marathon(**{field.name: getattr(bench, field.name) for field in fields(Marathon)})
    path = marathon.write(occasion.out / "suite", workers=occasion.workers if occasion.workers > 1 else 0)
    profile = PROFILES["marathon"]
    # A4 documents would have to be typeset again, and are too long for a plain edit distance.
    documents = {} if marathon.style == "a4" else marathon.ground_truth()
    if model is not None and marathon.style == "prose":  # one file each, to try `ucr parse` on
        with Outputs(occasion.out / "documents").write() as staging:
            for name, document in documents.items():
                write_tiff(document.pages, staging / f"{name}.tiff")
    cases = []
    for unit in load_ground_truth(path, profile):
        files = tuple(path.parent / image for image in unit.images)
        whole = markdown(documents[unit.stem]) if documents else None
        cases.append(Case(Input(unit.stem, files), unit, len(files), whole))
    settings = {"name": bench.name} | marathon.recipe  # a longer suite begins with the shorter one
    description = settings | {"documents": marathon.documents, "generated": True}
    return Suite(f"marathon (generated, {marathon.style} pages)", profile, cases, description, settings)


def _as_predicted(bench: MarathonConfig, predictions: Path) -> MarathonConfig:
    """Fill in what is `auto` or null, so that predictions meet the documents that they were made from."""
    record = read_record(predictions)
    if record is None:
        if bench.style == "auto":
            raise InputError(
                f"{predictions} has no {RECORD} to say which documents it predicts; give bench.style "
                "(prose, nano or a4), and the bench's other keys as they were"
            )
        return replace(bench, signs=bool(bench.signs))
    unset = [key for key in FROM_RECORD if getattr(bench, key) in ("auto", None)]
    made = {"repeats": 1} | record["bench"]
    if made["name"] != bench.name:
        raise InputError(f"{predictions} holds predictions for {made['name']}; give bench={made['name']}")
    bench = replace(bench, **{key: made[key] for key in unset})
    if wrong := [key for key in ("seed", "repeats", *FROM_RECORD) if getattr(bench, key) != made[key]]:
        values = " ".join(f"bench.{key}={'null' if made[key] is None else made[key]}" for key in wrong)
        raise InputError(f"{predictions} holds predictions for other documents; give {values}")
    return bench
