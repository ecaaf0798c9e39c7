"""What `labeller=` may name: one of PaddleOCR's pipelines, or a model that ucr can run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from PIL.Image import Image

from data_synth.label import paddle
from data_synth.label.links import link_columns
from data_synth.label.paddle import Options
from data_synth.label.results import Labels
from ucr.document import Block, Pages
from ucr.errors import InputError
from ucr.model.sources import locate

if TYPE_CHECKING:
    from ucr.model.base import Model

_REVISION = 1  # of the way labels are made; raising it keeps a resumed run from mixing old and new


@dataclass(frozen=True)
class Labeller:
    """Call it with a page in RGB. It raises InputError if it cannot finish the page."""

    name: str
    read: Callable[[Image], Labels]

    def __call__(self, image: Image) -> tuple[Block, ...]:
        return self.read(image).blocks


@cache
def load_labeller(
    name: str,
    options: Options = Options(),  # noqa: B008 (it is frozen)
    dtype: str | None = None,
) -> Labeller:
    if name in paddle.PIPELINES:
        return Labeller(paddle.describe(name, options), paddle.load(name, options))
    import torch

    from ucr.model.loading import load_model

    shown, _ = identify(name, options)
    model = load_model(name, device=options.device, dtype=getattr(torch, dtype) if dtype else None)
    return Labeller(shown, partial(_read_with_model, model))


def identify(name: str, options: Options) -> tuple[str, str]:
    """Without loading it: a labeller's name, and a key that changes whenever its labels may."""
    if name in paddle.PIPELINES:
        shown, folder = paddle.describe(name, options), paddle.local_files(options)
    else:
        try:
            folder = locate(name)
        except InputError as error:
            raise InputError(f"labeller={error}; or choose one of {', '.join(paddle.PIPELINES)}") from None
        shown = "/".join(Path(name).resolve().parts[-2:]).lstrip("/") if Path(name).is_absolute() else name
    files = sorted(path for path in folder.rglob("*") if path.is_file()) if folder else []
    stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return shown, sha256(repr((_REVISION, shown, options.engine, stamps)).encode()).hexdigest()[:16]


def _read_with_model(model: "Model", image: Image) -> Labels:
    from ucr.engine.parse import Reader

    (page,) = Reader(model).read(Pages.of([image])).pages
    if page.status != "ok":
        raise InputError(f"the model did not finish the page ({page.status}); try another labeller=")
    # It saw no other page, so its links between pages are guesses. They are found again from both sides.
    blocks = [replace(block, continues=False, appends=False) for block in page.blocks]
    return Labels(link_columns(blocks))
