"""The HTML report of a data set."""

from pathlib import Path

from data_synth.tokens import Tokens

REPORT = "report.html"


def write_report(folder: Path, tokens: Tokens) -> None:
    """Write `folder / REPORT` for the finished data set in `folder`."""
