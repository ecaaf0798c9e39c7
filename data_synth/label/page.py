"""A page as a labeller and the check get it: its image, its evidence, and the document that it is in."""

from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

from PIL.Image import Image

from ucr.document import Pages
from ucr.document.readers.base import PageSource
from ucr.evidence.fonts import Shape
from ucr.evidence.gathering import from_layer
from ucr.evidence.ocr import Ocr, load_ocr
from ucr.evidence.page import Evidence

_proven: WeakKeyDictionary[Pages, set[Shape]] = WeakKeyDictionary()  # the fonts that passed, by document


@dataclass(frozen=True, eq=False)
class InputPage:
    """One page of an open file. Open a file once for all its pages, as caches are keyed by `pages`."""

    pages: Pages  # the whole file
    index: int  # from 0

    @property
    def source(self) -> PageSource:
        return self.pages.source(self.index)

    @cached_property
    def image(self) -> Image:
        """The page's image. A damaged page raises InputError."""
        return self.source.render()

    @cached_property
    def from_layer(self) -> Evidence | None:
        """The evidence of the text layer, without the text that is hidden or in a garbled font."""
        if not (layer := self.source.layer()):
            return None
        evidence = from_layer(self.image, layer, witness(), _proven.setdefault(self.pages, set()))
        # OCR has tested the fonts. Its second readings would cost more than all the rest of the check.
        return evidence and replace(evidence, ocr=None)


def witness() -> Ocr | None:
    """Load the check's own OCR. It takes one core, since pages are divided among processes."""
    return load_ocr(None, 1)
