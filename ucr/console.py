"""Log lines and progress bars, the same for every command. They go to standard error."""

import logging

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        console.print("warning: " * warning + record.getMessage(), style="yellow" if warning else None)


def show_logs() -> None:
    for package in ("ucr_kernels", "ucr", "data_synth", "eval", "train"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [_Handler()], False
        logger.setLevel(logging.INFO)


def show_error(message: object) -> None:
    console.print("error: " + " ".join(str(message).splitlines()), style="red")


def progress_bar() -> Progress:
    """Build a progress bar. Its tasks need the field `note`, which is shown after the remaining time."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        refresh_per_second=2,
    )
