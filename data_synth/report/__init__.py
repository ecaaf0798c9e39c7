"""The HTML report of a data set: one file that needs no other, and is the same for the same set."""

from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import yaml
from jinja2 import StrictUndefined, Template

from data_synth.dataset import DROPPED
from data_synth.report import charts
from data_synth.report.census import take_census
from data_synth.report.gallery import overlays
from data_synth.report.supervision import measure, token_views
from data_synth.rows import Dropped, read_dropped
from ucr.dataset.format import MANIFEST
from ucr.dataset.stored import Dataset
from ucr.model.processor import Processor
from ucr.store.files import write_text

__all__ = ["REPORT", "write_report"]

REPORT = "report.html"
MAX_LISTED = 1000  # dropped items of one reason; all are counted
MAX_LINES = 300  # of one entry of the manifest


def write_report(data: Dataset, tokens: Processor, folder: Path) -> None:
    """Write the report into `folder`, which holds the set's list of what it dropped."""
    manifest, census = data.manifest, take_census(data)
    rng = Random(f"report/{manifest['digest']}")
    lengths = measure(data.pages, census, tokens, rng)
    html = _template().render(
        manifest=manifest,
        census=census,
        origin={key: _as_yaml(value) for key, value in manifest.get("origin", {}).items()},
        recipe=_as_yaml(manifest["recipe"]),
        labellers=charts.tally("Pages by labeller", census, "labeller"),
        charts=charts.mix(census, lengths),
        dropped=_dropped(folder),
        gallery=overlays(data.pages, census, rng),
        views=token_views(data.pages, census, lengths, tokens),
    )
    # A file name need not be valid Unicode.
    write_text(folder / REPORT, html.encode(errors="replace").decode())


@cache
def _template() -> Template:
    """Load the report's template, with autoescaping so that a document's text cannot become markup."""
    source = Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")
    return Template(source, autoescape=True, trim_blocks=True, undefined=StrictUndefined)


def _dropped(folder: Path) -> list[tuple[str, int, list[Dropped]]]:
    """Return each reason for dropping with its count and its first items, the commonest reason first."""
    counts: dict[str, int] = {}
    listed: dict[str, list[Dropped]] = {}
    for item in read_dropped(folder / DROPPED):
        counts[item.reason] = counts.get(item.reason, 0) + 1
        if counts[item.reason] <= MAX_LISTED:
            listed.setdefault(item.reason, []).append(item)
    return sorted(((reason, counts[reason], listed[reason]) for reason in counts), key=lambda x: -x[1])


def _as_yaml(value: Any) -> str:
    text = value if isinstance(value, str) else yaml.safe_dump(value, sort_keys=False, allow_unicode=True)
    lines = text.removesuffix("...\n").splitlines()
    rest = [f"… and {len(lines) - MAX_LINES:,} more lines in {MANIFEST}"] * (len(lines) > MAX_LINES)
    return "\n".join(lines[:MAX_LINES] + rest)
