"""The common form of every format's records: validated pages whose images are not yet decoded."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from PIL.Image import Image

from data_synth.label.results import Labels


class PendingPage(NamedTuple):
    path: Path  # of the image or PDF
    labels: Callable[[Image], Labels]
    source: str  # that file's name, as the data set shows it
    labeller: str
    document: str | None = None  # the name that the record gives it
    page: int | None = None  # in the file, or if that has only one, in the document
    is_counted: bool = False  # without `page`, it is the page after the last one, not the file's only page
    is_machine_made: bool = False
    tables: tuple[int, ...] = ()  # PaddleOCR-VL's ids of its tables
    moved_to: tuple[int, ...] = ()  # the ids of the tables on other pages to which its rows were moved
    named_labeller: str = ""  # the record's own field. Each labeller's pages of a file are counted apart.
