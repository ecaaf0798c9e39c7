"""What `labeller=` may name: one of PaddleOCR's pipelines, or a model that ucr can run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from hashlib import sha256
from pathlib import Path

from PIL.Image import Image

from data_synth.label import paddle
from data_synth.label.paddle import Options
from data_synth.label.results import Labels
from ucr.document import Block
from ucr.errors import InputError
from ucr.model.sources import locate

_REVISION = 1  # of the way labels are made; raising it keeps a resumed run from mixing old and new


@dataclass(frozen=True)
class Labeller:
    """Call it with a page in RGB. It raises InputError if it cannot finish the page."""

    name: str
    read: Callable[[Image, str], Labels]  # also given the page's text layer, which only saves time

    def __call__(self, image: Image) -> tuple[Block, ...]:
        return self.read(image, "").blocks


@dataclass(frozen=True)
class ModelOptions:
    """For a labeller that is one of ucr's models."""

    dtype: str | None = None
    feature_cache: Path | None = None
    tables: str | None = None  # the pipeline that reads the tables which the model leaves empty


@cache
def load_labeller(
    name: str,
    options: Options = Options(),  # noqa: B008 (it is frozen)
    model: ModelOptions = ModelOptions(),
) -> Labeller:
    if name in paddle.PIPELINES:
        pipeline = paddle.load(name, options)
        return Labeller(paddle.describe(name, options), lambda image, _: pipeline(image))
    from data_synth.label.with_model import ModelLabeller  # it imports torch

    tables = load_labeller(model.tables, replace(options, device=None)) if model.tables else None
    read = ModelLabeller(name, options.device, model.dtype, model.feature_cache, tables)
    return Labeller(identify(name, options)[0], read)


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
