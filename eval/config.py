"""The keys of `python -m eval`, with their defaults."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PlainValidator, TypeAdapter

from eval.benches import BENCHES, Bench
from ucr.bounds import PositiveFloat, PositiveInt
from ucr.engine.options import TIMEOUT, Decoding
from ucr.errors import InputError
from ucr.model.config import ImageMode, Kernels
from ucr.runtime.command import register_defaults
from ucr.runtime.tracking import WandbConfig


def _bench(value: Any) -> Bench:
    """Chosen by name here, because the errors of a union would not spell the keys as the user does."""
    if type(value) in BENCHES.values():
        return value
    if not isinstance(value, dict) or value.get("name") not in BENCHES:
        raise InputError(f"bench must be one of {', '.join(BENCHES)}, as in bench=omnidocbench")
    return TypeAdapter(BENCHES[value["name"]]).validate_python(value, extra="forbid")


def _listed(value: Any) -> Any:
    """A lone path gets the error that shows how to give two."""
    return [value] if isinstance(value, str) else value


@dataclass(frozen=True, kw_only=True)
class EvalConfig:
    bench: Annotated[Bench, PlainValidator(_bench)]
    model: str | None = None  # a folder or a hub id; by default the newest trained model under outputs/
    plugins: tuple[Path, ...] = ()  # Python files that define the model's attention rule
    predictions: Path | None = None  # a folder of <document>.md or raw .txt: score these, and run no model
    # [BEFORE,AFTER], the `out` of two runs: compare these, and score nothing.
    compare: Annotated[tuple[Path, ...] | None, BeforeValidator(_listed)] = None
    report: Path | None = None  # a sweep's folder, or its results.json: only make its tables and plots
    out: Path = Path("outputs/eval")

    device: str | None = None  # by default a GPU if there is one; under torchrun, each rank's own
    dtype: Literal["float32", "bfloat16"] | None = None  # by default bfloat16 on CUDA, else float32
    image_mode: ImageMode | None = None  # Unlimited family: tiny, small, base or large, or tiles too (gundam)
    kernels: Kernels = "auto"  # the backend of attention: triton on CUDA, else tiled; or the slow reference
    server: str | None = None  # URLs of OpenAI-compatible servers that run the model, with commas between
    timeout: PositiveFloat = TIMEOUT  # seconds to wait for a server's answer
    prompt: str | None = None  # an instruction in place of the model's own
    dialect: str | None = None  # how to read the answer. With markdown and prompt=, any served model will do.
    check: bool = False  # score the output as `ucr parse` checks and repairs it, and not the model's own
    blank_control: bool = False  # also give the model blank pages, and score that against the first document
    page_by_page: bool = False  # give a multi-page model each page in a prompt of its own
    decoding: Decoding = field(default_factory=Decoding)  # as the options of `ucr parse`

    # A missing prediction is scored as empty, or left out (skip), or treated as the rules do (official).
    missing: Literal["official", "empty", "skip"] = "official"
    workers: PositiveInt = 1  # processes that score, and that typeset marathon's documents
    wandb: WandbConfig = field(default_factory=WandbConfig)

    def __post_init__(self) -> None:
        if self.model and self.predictions:
            raise InputError("model= and predictions= exclude each other; give one")
        if self.server and not self.model:
            raise InputError("server= needs model=, which gives the prompt and the dialect")
        if self.compare is not None and len(self.compare) != 2:
            raise InputError("compare= takes two runs, as in 'compare=[outputs/base,outputs/tuned]'")
        if self.compare and (self.model or self.predictions):
            raise InputError("compare= reads two finished runs; leave model= and predictions= out")
        if self.report and (self.model or self.predictions or self.compare):
            raise InputError("report= reads a sweep; leave model=, predictions= and compare= out")


register_defaults(EvalConfig, "eval_defaults", without=["bench"])
for _name, _keys in BENCHES.items():
    register_defaults(_keys, _name, group="bench", name=_name)
