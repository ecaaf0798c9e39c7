"""The config keys of `python -m eval`. The comment above each is its entry in docs/reference/config.md."""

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
    """Validate a benchmark's keys by its name. A union's errors would not spell keys as the user does."""
    if type(value) in BENCHES.values():
        return value
    if not isinstance(value, dict) or value.get("name") not in BENCHES:
        raise InputError(f"bench must be one of {', '.join(BENCHES)}, as in bench=omnidocbench")
    return TypeAdapter(BENCHES[value["name"]]).validate_python(value, extra="forbid")


def _listed(value: Any) -> Any:
    """Wrap a single path in a list, so that it reaches the error that shows how to give two."""
    return [value] if isinstance(value, str) else value


@dataclass(frozen=True, kw_only=True)
class EvalConfig:
    # The benchmark to run. Each one has further keys, which start with `bench.` and are listed below.
    bench: Annotated[Bench, PlainValidator(_bench)]
    # The model to evaluate, as a folder, a hub id or `granite-srswa`. With null, it is the newest trained
    # model under `outputs/`.
    model: str | None = None
    # Python files that define the model's attention rule, if it is not a built-in one.
    plugins: tuple[Path, ...] = ()
    # A folder of existing predictions to score, in place of running a model. It holds `NAME.md` or the raw
    # output `NAME.txt` for each document.
    predictions: Path | None = None
    # The output folders of two finished evaluations, as in `'compare=[BEFORE,AFTER]'`. The command then only
    # compares them.
    compare: Annotated[tuple[Path, ...] | None, BeforeValidator(_listed)] = None
    # A sweep's folder, or its `results.json`. The command then only makes that sweep's tables and plots.
    report: Path | None = None
    # The output folder. If it holds an unfinished evaluation, the same command resumes it.
    out: Path = Path("outputs/eval")

    # The device to run on, such as `cpu` or `cuda:1`. With null, it is a GPU if there is one, and under
    # torchrun each rank uses its own.
    device: str | None = None
    # The dtype to run the model in. With null, it is `bfloat16` on CUDA and `float32` elsewhere.
    dtype: Literal["float32", "bfloat16"] | None = None
    # How a model of the Unlimited-OCR family sees a page. `tiny` to `large` are single views of rising
    # resolution, and `gundam` adds tiles. `auto` uses `gundam` for one page and `base` for several. With
    # null, the checkpoint decides.
    image_mode: ImageMode | None = None
    # The attention backend. `auto` uses `triton` on CUDA and `tiled` elsewhere. `reference` is the slow,
    # dense implementation.
    kernels: Kernels = "auto"
    # The URL of an OpenAI-compatible server that runs the model, or several URLs separated by commas.
    server: str | None = None
    # The number of seconds to wait for a server's response.
    timeout: PositiveFloat = TIMEOUT
    # An instruction that replaces the model's own prompt.
    prompt: str | None = None
    # The format in which the model's output is parsed. With `dialect=markdown` and a `prompt`, any model at a
    # server can be evaluated.
    dialect: str | None = None
    # Whether to check the output against the page and repair it before scoring, as `ucr parse` does. By
    # default the model's own output is scored.
    check: bool = False
    # Whether to also give the model blank pages, and score that output against the first document. This shows
    # the score of a model that cannot see the page.
    blank_control: bool = False
    # Whether a multi-page model gets each page in a separate prompt.
    page_by_page: bool = False
    # These keys control decoding. They are also the fields of `ucr.Decoding` in Python, and most are options
    # of `ucr parse`.
    decoding: Decoding = field(default_factory=Decoding)

    # How a document without a prediction is scored. `empty` scores it as an empty output, `skip` leaves it
    # out, and `official` does what the benchmark's own scorer does.
    missing: Literal["official", "empty", "skip"] = "official"
    # The number of processes that score the predictions, and that typeset the documents of `marathon`.
    workers: PositiveInt = 1
    # These keys set up logging to Weights & Biases (W&B).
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
