"""`marathon`, our suites of long documents. They have the format of MarathonDocBench, and are not it."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from data_synth.marathon.styles import TRAINING_DATA, Style, kind_of, style_for, write_tiff
from data_synth.marathon.suite import Marathon
from ucr.bounds import NonNegativeInt, PositiveInt

__all__ = ["TRAINING_DATA", "Marathon", "Settings", "run", "style_for", "write_tiff"]

log = logging.getLogger(__name__)

GENERATED_DOCUMENTS = 100  # as many as MarathonDocBench has


@dataclass(frozen=True, kw_only=True)
class Settings(Marathon):
    style: Style = "works"
    signs: bool | None = False
    # The number of documents. With null, the suite has every real work, or 100 generated documents.
    documents: PositiveInt | None = None
    # The folder to write the suite to.
    out: Path = Path("outputs/marathon")
    # The number of processes that typeset. With null, there is one for each core.
    workers: NonNegativeInt | None = None


def run(settings: Settings) -> int:
    if settings.style != "works":
        settings = replace(settings, documents=settings.documents or GENERATED_DOCUMENTS)
    path = settings.write(settings.out, settings.workers)
    log.info(
        "wrote %s: %d documents (%s), with their pages under images/",
        path,
        len(settings.names),
        kind_of(settings.style),
    )
    return 0
