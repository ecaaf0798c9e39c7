"""The results for people: a table in the terminal, and a self-contained HTML page."""

import base64
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jinja2 import Template
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from rapidfuzz.distance import Levenshtein
from rich.console import Console
from rich.table import Table

from data_synth import nano
from eval.scoring import DocumentScore, page_text, read_prediction
from ucr.document import Document
from ucr.files import write_text

WORST_PAGES = 6
COLUMNS = ("document", "text_edit", "pages in", "pages out", "incomplete", "forced")


def print_summary(metrics: dict[str, Any], scores: list[DocumentScore], out: Path) -> None:
    console = Console(markup=False, highlight=False)
    table = Table(*COLUMNS, title=f"{metrics['bench']['name']} (generated), {metrics['scorer']}")
    for row in _rows(metrics, scores):
        table.add_row(*row)
    console.print(table)
    console.print(f"Scores: {out / 'metrics.json'}\nReport: {out / 'report.html'}", soft_wrap=True)


def write_report(
    path: Path,
    metrics: dict[str, Any],
    scores: list[DocumentScore],
    suite: dict[str, Document],
    predictions: Path,
) -> None:
    # Autoescaping is what keeps a model's output from becoming markup.
    template = Template(
        Path(__file__).with_suffix(".html.jinja").read_text(encoding="utf-8"), autoescape=True
    )
    plot = _plot(scores) if any(score.page_edits for score in scores) else None
    worst = _worst_pages(scores, suite, predictions)
    write_text(
        path, template.render(**metrics, columns=COLUMNS, rows=_rows(metrics, scores), plot=plot, worst=worst)
    )


def _rows(metrics: dict[str, Any], scores: list[DocumentScore]) -> list[list[str]]:
    summary = metrics["summary"]
    rows: list[list[Any]] = []
    for s in scores:
        incomplete = None if s.incomplete_pages is None else len(s.incomplete_pages)
        rows.append([s.name, s.text_edit, s.pages_in, s.pages_out, incomplete, s.forced_tokens])
    keys = ("text_edit", "pages_in", "pages_out", "pages_incomplete", "forced_tokens")
    rows.append(["all", *(summary[key] for key in keys)])
    if summary["blank_text_edit"] is not None:
        rows.append(["blank control", summary["blank_text_edit"], scores[0].pages_in, None, None, None])
    return [
        ["-" if x is None else f"{x:.4f}" if isinstance(x, float) else str(x) for x in row] for row in rows
    ]


def _plot(scores: list[DocumentScore]) -> str:
    figure = Figure(figsize=(8, 2.8), layout="constrained")
    axes = figure.add_subplot(xlabel="page", ylabel="edit distance")
    for score in scores:
        edits = score.page_edits or []
        axes.plot(range(1, len(edits) + 1), edits, ".", alpha=0.7, clip_on=False)
    axes.set_ylim(0, max(0.05, axes.get_ylim()[1]))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    return _png(figure.savefig)


def _worst_pages(
    scores: list[DocumentScore], suite: dict[str, Document], predictions: Path
) -> Iterator[dict[str, Any]]:
    pages = [(edit, s.name, index) for s in scores for index, edit in enumerate(s.page_edits or ()) if edit]
    for edit, name, index in sorted(pages, reverse=True)[:WORST_PAGES]:
        truth, prediction = suite[name].pages[index], read_prediction(predictions, name)
        assert prediction
        wanted = page_text(truth)
        written = "".join(page_text(page) for page in prediction.pages if page.number == truth.number)
        yield {
            "title": f"{name}, page {truth.number}: {edit:.3f}",
            "image": _png(nano.render(truth.blocks).save),
            "diff": [
                (op.tag == "equal", wanted[op.src_start : op.src_end], written[op.dest_start : op.dest_end])
                for op in Levenshtein.opcodes(wanted, written)
            ],
        }


def _png(save: Callable[..., None]) -> str:
    file = io.BytesIO()
    save(file, format="png")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
