"""An evaluation, from its settings to `metrics.json` and `report.html`."""

import logging
from dataclasses import asdict
from pathlib import Path

from data_synth.marathon import write_tiff
from eval.config import EvalConfig
from eval.report import print_summary, write_report
from eval.scoring import score_document, summarise
from ucr.document import Document, Page
from ucr.errors import InputError
from ucr.files import make_folder, write_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


def evaluate(config: EvalConfig) -> int:
    """Returns the exit code: 1 if some page is incomplete."""
    suite = config.bench.ground_truth()
    model, blank_text_edit = None, None
    if config.predictions is None:
        model = config.model or newest_model()
        blank_text_edit = _run_model(model, suite, config)
    elif not config.predictions.is_dir():
        raise InputError(f"{config.predictions}: no such folder; name the one that holds the predictions")
    predictions = config.predictions or config.out / "predictions"

    scores = [score_document(name, truth, predictions) for name, truth in suite.items()]
    metrics = {
        "format_version": FORMAT_VERSION,
        "bench": asdict(config.bench) | {"generated": True},
        "scorer": "plain normalised edit distance",
        "model": model,
        "predictions": str(predictions),
        "summary": summarise(scores) | {"blank_text_edit": blank_text_edit},
        "documents": [asdict(score) for score in scores],
    }
    write_json(config.out / "metrics.json", metrics)
    write_report(config.out / "report.html", metrics, scores, suite, predictions)
    print_summary(metrics, scores, config.out)
    return int(any(score.incomplete_pages for score in scores))


def newest_model() -> str:
    weights = list(Path("outputs").glob("**/model/model.safetensors"))
    if not weights:
        raise InputError("no trained model under outputs/; run `make quickstart`, or give model=DIR")
    folder = str(max(weights, key=lambda path: path.stat().st_mtime).parent)
    log.info("no model= given, so using the newest under outputs/: %s", folder)
    return folder


def _run_model(source: str, suite: dict[str, Document], config: EvalConfig) -> float | None:
    """Write the predictions, and return the score of the blank control."""
    # Here, because scoring existing predictions must not need torch.
    from eval.predict import predict
    from ucr.model.loading import load_model

    model = load_model(source, device=config.device)
    log.info("%s: %s", source, model.decoder.describe())
    documents = make_folder(config.out / "documents")
    for name, truth in suite.items():
        write_tiff(truth.pages, documents / f"{name}.tiff")
    predict(model, [documents / f"{name}.tiff" for name in suite], config.out / "predictions")
    if not config.blank_control:
        return None
    # A model that reads has nothing to go on here. One that recites its training text would score as before.
    truth = next(iter(suite.values()))
    write_tiff([Page(page.number) for page in truth.pages], documents / "blank.tiff")
    predict(model, [documents / "blank.tiff"], config.out / "control")
    return score_document("blank", truth, config.out / "control").text_edit
