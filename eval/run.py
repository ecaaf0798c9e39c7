"""An evaluation, from its settings to `metrics.json` and `report.html`."""

import logging
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from eval.benches import Occasion, Suite
from eval.compare import compare
from eval.config import EvalConfig
from eval.predictions import PredictionFolder
from eval.record import read_record
from eval.report import print_summary, write_report
from eval.results import Formulas, score_cases, score_texts
from eval.scoring import read_markdown
from eval.summary import tabulate
from ucr.errors import InputError
from ucr.runtime import ranks
from ucr.runtime.tracking import start_wandb
from ucr.store.files import lock_folder, read_json, write_json
from ucr.store.outputs import Outputs

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
BLANK = "blank"


def evaluate(config: EvalConfig) -> int:
    """Run an evaluation or a comparison, and return the exit code.

    The code is 1 if a page is incomplete, or if the model could not be run on a document.
    """
    model = None if config.predictions or config.compare else config.model or newest_model()
    if ranks.rank() > 0:  # the other ranks only decode
        if model is not None:
            from eval.predict import generate

            generate(model, config, [], {})
        return 0
    if config.compare:
        compare(config.compare[0], config.compare[1], config.out)
        return 0
    if config.predictions and not config.predictions.is_dir():
        raise InputError(f"{config.predictions}: no such folder; name the one that holds the predictions")

    _check_replaceable(config.out)
    with lock_folder(config.out):
        return _evaluate(config, model)


def _scores(out: Path) -> Outputs:
    return Outputs(out, "scores")


def _check_replaceable(out: Path) -> None:
    _scores(out).check()
    if _scores(out).digests:
        return
    taken = [path for path in (out / "metrics.json", out / "report.html") if path.exists()]
    with suppress(InputError):
        if not taken or {"format_version", "bench"} <= read_json(out / "metrics.json").keys():
            return
    raise InputError(f"{taken[0]} is not from an evaluation; move it, or choose another out=")


def _evaluate(config: EvalConfig, model: str | None) -> int:
    has_config = not (config.server and config.prompt and config.dialect)
    suite = config.bench.open(Occasion(model, config.predictions, config.out, config.workers, has_config))
    formulas = Formulas(suite, config.bench.cdm)
    failed = model is not None and _run_model(model, suite, config)
    folder = config.predictions or config.out / "predictions"
    as_empty = {"official": suite.profile.scores_missing, "empty": True, "skip": False}[config.missing]
    predictions = PredictionFolder(folder)
    found = [(case, suite.find(predictions, case)) for case in suite.cases]
    missing = [case.input.name for case, paths in found if not paths]
    _check_missing(missing, suite, folder, as_empty)
    cases = [(case, paths) for case, paths in found if paths or as_empty]
    results = formulas.add_to(score_cases(cases, suite.profile, config.workers))

    if len(cases) < len(suite.cases) and suite.description.get("whole"):
        title = f"{len(cases):,} of {len(suite.cases):,} documents, by the rules of {suite.title}"
        suite = replace(suite, title=title, description=suite.description | {"whole": False})
    record = read_record(folder)
    metrics: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "ucr": version("ucr"),
        "bench": suite.description | {"title": suite.title},
        "scorer": suite.profile.name,
        "model": record and record["model"],
        "run": record and {key: value for key, value in record.items() if key != "inputs"},
        "predictions": str(folder),
        "missing": {"scored_as_empty": as_empty, "documents": missing},
        "published": suite.published,
        "cdm_failures": [{"formula": latex[:200], "reason": why} for latex, why in formulas.failures.items()],
    } | tabulate(results, suite.profile, formulas.absent)
    metrics["summary"] |= suite.more_metrics([result.score for result in results]) | {
        "missing_predictions": len(missing),
        "blank_text_edit": _score_control(suite, config),
    }

    with _scores(config.out).write() as staging:
        write_json(staging / "metrics.json", metrics)
        write_report(staging / "report.html", metrics, results)
    _log_metrics(metrics, config)
    print_summary(metrics, config.out)
    return int(failed or any(result.details["incomplete_pages"] for result in results))


def newest_model() -> str:
    weights = list(Path("outputs").glob("**/model/model.safetensors"))
    if not weights:
        raise InputError("no trained model under outputs/; run `make quickstart`, or give model=DIR")
    folder = str(max(weights, key=lambda path: path.stat().st_mtime).parent)
    log.info("no model= given, so using the newest under outputs/: %s", folder)
    return folder


def _run_model(model: str, suite: Suite, config: EvalConfig) -> bool:
    """Write the predictions, and return whether any document was left without one."""
    # Imported here, because scoring existing predictions must not need torch.
    from eval.predict import Prediction, generate

    suite.fetch_images()
    cases = [case for case in suite.cases if not case.input.absent()]
    if absent := [path for case in suite.cases if (path := case.input.absent())]:
        problem = f"{absent[0]}: no such file, and {len(absent)} of {len(suite.cases)} documents lack theirs"
        if not cases:
            raise InputError(f"{problem}; name their folder with bench.images=DIR")
        log.warning("%s; they will have no prediction. %s", problem, suite.remedy or "Check bench.images")
    jobs = [Prediction(case.input, config.out / "predictions", case.pages) for case in cases]
    if config.blank_control and not (first := suite.cases[0]).input.absent():
        jobs.append(
            Prediction(replace(first.input, name=BLANK, blank=True), config.out / "control", first.pages)
        )
    errors = generate(model, config, jobs, suite.settings)
    if len(errors) == len(jobs):
        raise InputError(f"the model could not be run on any document; {errors[0]}")
    return bool(absent or errors)


def _check_missing(missing: list[str], suite: Suite, folder: Path, as_empty: bool) -> None:
    if len(missing) == len(suite.cases):
        raise InputError(
            f"{folder / missing[0]}.md: no such file, nor one for any other document of the bench; "
            "name the folder that holds the predictions, as Markdown or as raw output in <document>.txt"
        )
    if missing:
        treatment = "scored as empty" if as_empty else "left out (missing=empty scores them)"
        shown = ", ".join(missing[:5]) + ", ..." * (len(missing) > 5)
        log.warning(
            "%d of %d predictions are missing, and %s: %s", len(missing), len(suite.cases), treatment, shown
        )


def _score_control(suite: Suite, config: EvalConfig) -> float | None:
    """Return the text edit distance of the blank-page control, or None if it was not run.

    A model that reads has nothing to go on in blank pages. One that recites would score as before.
    """
    path = config.out / "control" / f"{BLANK}.md"
    if not config.blank_control or config.predictions or not path.exists():
        return None
    return score_texts(suite.cases[0], suite.profile, [read_markdown(path)]).metrics.get("text_edit")


def _log_metrics(metrics: dict[str, Any], config: EvalConfig) -> None:
    """Log the summary to W&B, with the text edit distance by page position as a curve."""
    name = f"{metrics['bench']['name']}-{config.out.resolve().name}"
    described = {key: metrics[key] for key in ("bench", "scorer", "model", "run", "predictions")}
    with start_wandb(config.wandb, config.out, name, described, job_type="eval") as run:
        run.plot_against("page", "text_edit_by_position")
        for group in metrics["by_position"]:
            run.log({"page": int(group["page"].split("-")[0]), "text_edit_by_position": group["text_edit"]})
        run.log({key: value for key, value in metrics["summary"].items() if value is not None})
