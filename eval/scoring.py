"""Reading predictions, and their plain edit distance from a Document, with no blocks matched."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from ucr.document import Document, Page
from ucr.errors import InputError
from ucr.files import read_json
from ucr.metrics import edit_distance


@dataclass(frozen=True)
class DocumentScore:
    name: str
    text_edit: float
    pages_in: int
    # The rest needs the parse JSON, and is None for a prediction that is only Markdown.
    pages_out: int | None = None  # pages that the model opened
    incomplete_pages: list[int] | None = None
    page_edits: list[float] | None = None
    stats: dict[str, float] | None = None

    @property
    def forced_tokens(self) -> float | None:
        return (self.stats or {}).get("forced_tokens")


def markdown(document: Document) -> str:
    return document.to_markdown(style="official")


def page_text(page: Page) -> str:
    return "\n".join(block.text for block in page.blocks)


def read_markdown(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise InputError(f"{path}: no such file; check the folder, and the names of its files") from None
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8; save it in that encoding") from None


def read_prediction(folder: Path, name: str) -> Document | None:
    path = folder / f"{name}.json"
    if not path.exists():
        return None
    value = read_json(path)
    try:
        return Document.from_dict(value)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def score_document(name: str, truth: Document, folder: Path) -> DocumentScore:
    text_edit = edit_distance(read_markdown(folder / f"{name}.md"), markdown(truth))
    prediction = read_prediction(folder, name)
    if prediction is None:
        return DocumentScore(name, text_edit, len(truth.pages))

    written = {page.number: page for page in prediction.pages}
    pages = [written.get(page.number, Page(page.number, status="missing")) for page in truth.pages]
    return DocumentScore(
        name,
        text_edit,
        pages_in=len(truth.pages),
        pages_out=sum(page.is_written for page in prediction.pages),
        incomplete_pages=[page.number for page in pages if page.status != "ok"],
        page_edits=[
            edit_distance(page_text(a), page_text(b)) for a, b in zip(pages, truth.pages, strict=True)
        ],
        stats=prediction.stats,
    )


def summarise(scores: list[DocumentScore]) -> dict[str, float | None]:
    """Each document weighs the same. A figure that some prediction cannot give is None."""
    detailed = all(score.pages_out is not None for score in scores)
    return {
        "text_edit": fmean(score.text_edit for score in scores),
        "documents": len(scores),
        "pages_in": sum(score.pages_in for score in scores),
        "pages_out": sum(score.pages_out or 0 for score in scores) if detailed else None,
        "pages_incomplete": sum(len(score.incomplete_pages or ()) for score in scores) if detailed else None,
        # The guard keeps the page count right, so this tells how far the model did it alone.
        "forced_tokens": sum(score.forced_tokens or 0 for score in scores) if detailed else None,
    }
