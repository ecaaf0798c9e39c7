"""What `labeller=` may name: a PDF's own text, one of PaddleOCR's pipelines, or a model that ucr can run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from PIL.Image import Image

from data_synth.label import paddle, pipelines, text
from data_synth.label.paddle import Options
from data_synth.label.page import InputPage
from data_synth.label.results import Labels
from ucr.attention.rules import code_digest
from ucr.document import Block, Pages
from ucr.engine.defaults import defaults_of
from ucr.engine.options import TIMEOUT
from ucr.errors import InputError
from ucr.model.config_files import load_processor
from ucr.model.sources import locate, model_identity
from ucr.model.unlimited.vendor import Defaults

if TYPE_CHECKING:
    from ucr.convert.choice import ModelChoice

RULE_BASED = ("auto", "text", *paddle.PIPELINES)  # the labellers that are not ucr's models
# Raising one of these keeps a resumed run from mixing labels that were made in the old way with new ones.
_RULES_REVISION, _MODEL_REVISION = 2, 1


@dataclass(frozen=True)
class Labeller:
    name: str
    # Yields each page's index and labels as soon as it has them. They are not checked yet.
    read: Callable[[Sequence[InputPage]], Iterator[tuple[int, Labels]]]

    def __call__(self, image: Image) -> tuple[Block, ...]:
        """Label one image, and raise InputError if the labeller cannot finish the page."""
        ((_, labels),) = self.read([InputPage(Pages.of([image]), 0)])
        if labels.error:
            raise InputError(labels.error)
        return labels.blocks


@dataclass(frozen=True)
class ModelOptions:
    """The options of a labeller that is one of ucr's models."""

    dtype: str | None = None
    feature_cache: Path | None = None
    tables: str | None = None  # the pipeline that reads the tables which the model leaves empty
    server: str | None = None
    timeout: float = TIMEOUT
    prompt: str | None = None
    dialect: str | None = None


@cache
def load_labeller(
    name: str,
    options: Options = Options(),  # noqa: B008 (it is frozen)
    model: ModelOptions = ModelOptions(),
) -> Labeller:
    if name == "text":
        return Labeller(text.NAME, partial(one_by_one, text.label))
    if name == "auto":
        return Labeller(_describe(name, options), partial(one_by_one, partial(_by_page, options)))
    if name in paddle.PIPELINES:
        pipeline = paddle.load(name, options)
        return Labeller(
            paddle.describe(name, options), partial(one_by_one, lambda page: pipeline(page.image))
        )
    from data_synth.label.with_model import ModelLabeller  # imported here, because it imports torch

    tables = load_labeller(model.tables, replace(options, device=None)) if model.tables else None
    return Labeller(_shown(name), ModelLabeller(_choice(name, options, model), model.feature_cache, tables))


def _by_page(options: Options, page: InputPage) -> Labels:
    """Label a page from its text layer if that is right and complete, or else load and run PP-OCR."""
    try:
        return text.label(page)._replace(labeller=text.NAME)
    except text.NoTextError as error:
        pipelines.release(f"{error.cause}, so it")  # raises if PaddleOCR is not installed
    ocr = load_labeller("ppocr", options)
    ((_, labels),) = ocr.read([page])
    return labels._replace(labeller=ocr.name)


def _describe(name: str, options: Options) -> str:
    if name in paddle.PIPELINES:
        return paddle.describe(name, options)
    if name == "auto" and find_spec("paddleocr"):
        return f"{text.NAME}, or else {paddle.describe('ppocr', options)}"
    return text.NAME


def takes_one_core(name: str, options: Options) -> bool:
    """Return whether the labeller uses one core. Any other uses every core or the GPU by itself."""
    return name == "text" or (name in ("auto", "ppocr") and options.device in (None, "cpu"))


def _choice(name: str, options: Options, model: ModelOptions) -> "ModelChoice":
    from ucr.convert.choice import ModelChoice  # imported here, as it imports torch

    asked = {key: getattr(model, key) for key in ("dtype", "server", "timeout", "prompt", "dialect")}
    return ModelChoice(model=name, device=options.device, **asked)


def identify(
    name: str, options: Options, work: Path, model: ModelOptions = ModelOptions()
) -> tuple[str, str]:
    """Return a labeller's name and a key that changes whenever its labels may, without loading it.

    The key names the labeller's caches in `work`.
    """
    if name in RULE_BASED:
        shown = _describe(name, options)
        return shown, _key(shown, options, _stamps(paddle.local_files(options)), _RULES_REVISION)
    asked = [model.prompt, model.dialect] if model.prompt or model.dialect else None
    if model.server:
        return _shown(name), _key(
            _shown(name), options, (_choice(name, options, model).open().identity, asked)
        )
    try:
        folder = locate(name)
    except InputError as error:
        raise InputError(f"labeller={error}; or choose one of {', '.join(RULE_BASED)}") from None
    shown = _shown(name)
    processor = load_processor(folder)
    defaults = defaults_of(processor)
    if code := code_digest(processor.config.decoder.attention.rule):
        asked = [*(asked or []), code]
    if asked or defaults != Defaults():
        return shown, _key(shown, options, (model_identity(folder), defaults, asked))
    key, by_dates = _key(shown, options, model_identity(folder)), _key(shown, options, _stamps(folder))
    for cache_folder in work.glob(f"*{by_dates}*"):  # as an earlier release named it
        with suppress(OSError):
            cache_folder.rename(work / cache_folder.name.replace(by_dates, key))
    return shown, key


def _shown(model: str) -> str:
    return "/".join(Path(model).resolve().parts[-2:]).lstrip("/") if Path(model).is_absolute() else model


def _key(shown: str, options: Options, files: object, revision: int = _MODEL_REVISION) -> str:
    return sha256(repr((revision, shown, options.engine, files)).encode()).hexdigest()[:16]


def _stamps(folder: Path | None) -> list[tuple[str, int, int]]:
    files = sorted(path for path in folder.rglob("*") if path.is_file()) if folder else []
    return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]


def one_by_one(
    label: Callable[[InputPage], Labels], pages: Sequence[InputPage]
) -> Iterator[tuple[int, Labels]]:
    for index, page in enumerate(pages):
        try:
            yield index, label(page)
        except InputError as error:
            yield index, Labels((), error=str(error))
