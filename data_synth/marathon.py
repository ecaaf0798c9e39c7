"""`marathon`, our generated suite of long nano documents. It is not MarathonDocBench."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from pydantic import PositiveInt

from data_synth import nano
from ucr.document import Document, Page
from ucr.errors import InputError
from ucr.files import replace_file


@dataclass(frozen=True, kw_only=True)
class Marathon:
    seed: int
    documents: PositiveInt
    min_pages: PositiveInt
    max_pages: PositiveInt

    def __post_init__(self) -> None:
        if self.min_pages > self.max_pages:
            raise InputError(f"bench.min_pages={self.min_pages} is above bench.max_pages={self.max_pages}")

    def ground_truth(self) -> dict[str, Document]:
        """The documents by name. Their generators are seeded apart from those of any training page."""
        suite = {}
        for index in range(self.documents):
            rng = Random(f"marathon/{self.seed}/{index}")
            numbers = range(1, rng.randint(self.min_pages, self.max_pages) + 1)
            suite[f"marathon-{index:03}"] = Document(tuple(Page(n, nano.compose(rng)) for n in numbers))
        return suite


def write_tiff(pages: Sequence[Page], path: Path) -> None:
    """One lossless file for a document, so that a model gets exactly the typesetter's pixels."""
    first, *rest = (nano.render(page.blocks) for page in pages)
    with replace_file(path) as partial:
        first.save(partial, save_all=True, append_images=rest, compression="tiff_adobe_deflate")
