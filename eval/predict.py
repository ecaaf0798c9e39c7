"""Running a model over a bench's files. It is given their pixels and never the ground truth."""

from collections.abc import Sequence
from pathlib import Path

from ucr.document import read_pages
from ucr.engine.parse import parse_with_progress
from ucr.files import replace_folder
from ucr.model.base import Model
from ucr.output import check_replaceable, write_document


def predict(model: Model, files: Sequence[Path], folder: Path) -> None:
    """Write `<stem>.md` and `<stem>.json` for each file, as `ucr parse --style official` does."""
    for path in files:
        check_replaceable(folder, path.stem)
    # Another model's predictions for further documents would be scored as this one's.
    with replace_folder(folder, stale=r"marathon-\d+(\.md|\.json)") as partial:
        for path in files:
            images = read_pages(path)
            write_document(
                parse_with_progress(model, images, path.stem), images, partial, path.stem, "official"
            )
