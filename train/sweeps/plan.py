"""Expand a sweep's definition into trials, and validate each of their commands."""

import os
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field, fields
from functools import cache, cached_property
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any, Literal

from hydra import compose
from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf
from pydantic import Field

from eval.config import EvalConfig
from train.config import FREE_KEYS, LAYOUT_KEYS, TrainConfig, flatten
from train.preflight import check_layout
from train.sweeps.grid import BASE, MOST_CELLS, Cell, Factors, key_of, read_factors
from train.sweeps.report.results import (
    COSTS,
    VARIANT,
    Evaluation,
    SweepManifest,
    bench_factors,
    check_metrics,
)
from ucr.attention.config import AttentionConfig
from ucr.bounds import NonNegativeFloat, NonNegativeInt, PositiveInt
from ucr.errors import InputError
from ucr.runtime.arguments import as_override
from ucr.runtime.command import BAD_INPUT, checked, one_line, register_defaults

Name = Annotated[str, Field(pattern=r"^[A-Za-z][\w.]*$")]  # it goes into paths and overrides

SCHEMAS: dict[str, Any] = {"train": TrainConfig, "eval": EvalConfig}
# These keys say where a step's result goes or how it is computed. All other keys determine the result.
INCIDENTAL = {
    "train": (*(key for key in FREE_KEYS if key != "trainer.max_steps"), *LAYOUT_KEYS),
    "eval": ("out", "model", "plugins", "workers", "wandb."),
}
TRAIN_KEYS = {x.name for x in fields(TrainConfig)}
EVAL_KEYS = {x.name for x in fields(EvalConfig)}


@dataclass(frozen=True, kw_only=True)
class Overrides:
    # Overrides for `python -m train`, each written as on its command line.
    train: tuple[str, ...] = ()
    # Overrides for `python -m eval`, each written as on its command line.
    eval: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Variant(Overrides):
    # The variant that this one is compared with. With null, it is the sweep's first variant.
    baseline: str | None = None


@dataclass(frozen=True, kw_only=True)
class Sweep(Overrides):
    """A file of `configs/sweep/`. Its `train` and `eval` override those commands in every variant."""

    # The name of the sweep.
    name: str
    # A description of the sweep, which opens its report.
    about: str = ""
    # The command that makes the model and the data which the sweep needs.
    setup: str | None = None
    # The named variants of the experiment, each of which adds its own overrides to those of the sweep.
    # Variants with the same training share one model.
    variants: dict[Name, Variant] = field(default_factory=dict)
    # The config keys of training or evaluation to vary, each with a list of values, or with a range for a
    # search. Every variant runs at every point of the grid.
    grid: dict[str, Any] = field(default_factory=dict)
    # How the points are chosen. `grid` runs them all. With `random` or `bayes`, W&B's agents draw them, and
    # the search optimises the first metric in `sweep.figures`.
    method: Literal["grid", "random", "bayes"] = "grid"
    # The number of runs after which W&B ends a search. With null, there is no limit.
    runs: PositiveInt | None = None
    # The training seeds. Every point runs once with each seed, and the report pools the results.
    seeds: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] = (0,)
    # The document lengths, in pages, at which each model is evaluated on `marathon`. If this is empty, the
    # benchmark's own keys apply.
    pages: tuple[PositiveInt, ...] = ()
    # The number of documents of each length.
    documents: PositiveInt = 6
    # The minimum number of pages to evaluate at each length. Short lengths get more documents until they
    # reach it.
    fewest_pages: NonNegativeInt = 0
    # The metrics that form the columns of the report.
    figures: Annotated[tuple[str, ...], Field(min_length=1)] = ("text_edit", "step_ms", "kv_mb")
    # The metrics for which the report gives a difference from the baseline and a verdict. If this is empty,
    # only the first metric is compared.
    compare: tuple[str, ...] = ()
    # The largest difference that still counts as no difference. Give one value for all scores, or a mapping
    # with a value for each metric, which may include costs such as `step_ms`.
    margin: NonNegativeFloat | dict[str, NonNegativeFloat] = 0.0
    # The name of a single trial to run. With null, all trials run.
    trial: str | None = None
    # The number of trials that run at the same time on this machine.
    side_by_side: PositiveInt = 1
    # The number of ranks for each trial, all on one node. With null, it is the trial's `cluster.gpus`, or 1
    # if that is 0.
    ranks: PositiveInt | None = None

    def __post_init__(self) -> None:
        check_metrics(self.figures)
        for key in ("seeds", "pages"):
            if len(set(values := getattr(self, key))) < len(values):
                raise InputError(f"sweep.{key}={list(values)} has a value twice; give each once")
        if unknown := {*self.compare} - {*self.figures}:
            raise InputError(f"sweep.compare names {min(unknown)}; add it to sweep.figures")
        if isinstance(self.margin, dict) and (unknown := {*self.margin} - {*self.margins}):
            raise InputError(f"sweep.margin names {min(unknown)}; add it to sweep.compare")
        for name, variant in self.variants.items():
            if variant.baseline not in (None, *self.named):
                raise InputError(
                    f"variant {name}: no baseline {variant.baseline}; choose from {', '.join(self.variants)}"
                )

    @property
    def named(self) -> dict[str, Variant]:
        """The variants by name. There is always at least one."""
        return self.variants or {BASE: Variant()}

    @cached_property
    def factors(self) -> Factors:
        return read_factors(self.grid)

    @property
    def margins(self) -> dict[str, float]:
        """The margin of each metric that is compared."""
        compared = self.compare or self.figures[:1]
        if isinstance(self.margin, dict):
            return {metric: self.margin.get(metric, 0.0) for metric in compared}
        return {metric: 0.0 if metric in COSTS else self.margin for metric in compared}


@dataclass(frozen=True, kw_only=True)
class SweepConfig:
    # The output folder. If it holds an unfinished sweep, the same command resumes it.
    out: Path
    # Whether to only check and list the trials, and write the sweep's definition for W&B to `OUT/wandb.yaml`.
    dry_run: bool = False
    # A file in `configs/sweep/` gives these keys without the prefix `sweep.`, and the command line overrides
    # them.
    sweep: Sweep

    @property
    def group(self) -> str:
        """The W&B group of the sweep's runs, unless `wandb.group` names one."""
        name, folder = self.sweep.name, self.out.name
        return os.environ.get("WANDB_RUN_GROUP") or (name if folder == name else f"{name}-{folder}")


register_defaults(SweepConfig, "sweeping_defaults")
# `+sweep=grid` has no file, and takes its experiment and its factors from the command line.
ConfigStore.instance().store("grid", {"about": "The grid of the command line."}, group="sweep")


@dataclass(frozen=True)
class Step:
    """One process: `python -m <command> <arguments>`."""

    command: str
    arguments: tuple[str, ...]
    config: Any  # the config that the arguments compose to

    @cached_property
    def settings(self) -> dict[str, Any]:
        return {k: v for k, v in flatten(self.config).items() if not k.startswith(INCIDENTAL[self.command])}


@dataclass
class Trial:
    """A training, and all evaluations of its model."""

    folder: Path
    ranks: int
    training: Step
    evaluations: dict[Evaluation, Step] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def steps(self) -> list[Step]:
        return [self.training, *self.evaluations.values()]


def plan_cells(sweep: Sweep, draws: Sequence[Cell] = ()) -> list[Cell]:
    """Return the cells of the whole grid, or for a search, the cells that W&B's agents have drawn."""
    cells, lists = [], {key: x for key, x in sweep.factors.items() if isinstance(x, list)}
    if sweep.method == "grid":
        if ranges := sweep.factors.keys() - lists.keys():
            raise InputError(
                f"{min(ranges)} is a range; list its values, or add sweep.method=random or bayes"
            )
        if len(sweep.named) * prod(map(len, lists.values())) > MOST_CELLS:
            raise InputError(
                f"the grid has over {MOST_CELLS} cells; give fewer values, or sweep.method=random"
            )
        points = [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
        cells = [Cell(variant, point) for variant in sweep.named for point in points]
    by_name: dict[str, Cell] = {}
    for cell in (*cells, *(x for x in draws if x.variant in sweep.named)):
        by_name.setdefault(cell.name(), Cell(cell.variant, {key: cell.point[key] for key in sweep.factors}))
    return list(by_name.values())


def plan_trials(
    config: SweepConfig,
    overrides: Sequence[str],
    flags: Sequence[str] = (),
    cells: Sequence[Cell] | None = None,
) -> list[Trial]:
    """Plan the trials of the cells. `flags` are Hydra's own.

    The user's `overrides` take precedence over the sweep's, and each cell's over the user's.
    """
    sweep, cells = config.sweep, plan_cells(config.sweep) if cells is None else cells
    user = _share_out(sweep, overrides)
    for name, variant in sweep.named.items():
        if both := {*map(key_of, sweep.factors)} & {*map(key_of, (*variant.train, *variant.eval))}:
            raise InputError(f"the variant {name} sets {min(both)} itself, so that cannot be a factor")

    # Composing is slow, so seeds and lengths share it.
    composed = cache(lambda command, shared: compose(command, list(shared)))

    def step(command: str, cell: Cell, own: dict[str, Any]) -> Step:
        sources = (sweep, user, sweep.named[cell.variant], _share_out(sweep, cell.overrides()))
        layers = [getattr(source, command) for source in sources]
        shared = {key_of(x): as_override(x) for layer in layers for x in layer if key_of(x) not in own}
        own = own if "wandb.group" in shared else own | {"wandb.group": config.group}
        try:
            values = deepcopy(composed(command, tuple(shared.values())))
            for key, value in own.items():
                OmegaConf.update(values, key, value)
            arguments = (*shared.values(), *(f"{key}={value!r}" for key, value in own.items()), *flags)
            return Step(command, arguments, _checked(command, values))
        except BAD_INPUT as error:
            raise InputError(f"variant {cell.name()}: {one_line(error, command)}") from None

    trials: dict[tuple[str, ...], list[Trial]] = {}  # by the values of the factors that a training gets
    for seed, cell in product(sweep.seeds, cells):
        trained = _share_out(sweep, cell.overrides()).train
        folder = config.out / f"{cell.name([x.partition('=')[0] for x in trained])}-seed{seed}"
        training = step("train", cell, {"seed": seed, "name": folder.name, "out": f"{folder}/train"})
        alike = trials.setdefault((str(seed), *trained), [])
        trial = next((x for x in alike if x.training.settings == training.settings), None)
        if trial is None:
            ranks = sweep.ranks or training.config.cluster.gpus or 1
            check_layout(training.config, ranks)
            alike.append(trial := Trial(folder, ranks, training))
        for pages in sweep.pages or [None]:
            out = trial.folder / "eval" / (f"{cell.name()}-seed{seed}" + f"-{pages}p" * bool(pages))
            paths = {"model": f"{trial.folder}/train/model", "out": str(out)}
            evaluating = step("eval", cell, _length(sweep, pages) | paths)
            for other, earlier in trial.evaluations.items():
                if earlier.settings == evaluating.settings:
                    raise InputError(f"the variants {other.variant} and {cell.name()} are the same; drop one")
            where = (path.relative_to(config.out) for path in (trial.training.config.out, out))
            trial.evaluations[Evaluation(cell.name(), seed, pages, *where)] = evaluating
    return [trial for alike in trials.values() for trial in alike]


def manifest(
    sweep: Sweep, overrides: Sequence[str], cells: Sequence[Cell], trials: Sequence[Trial]
) -> SweepManifest:
    own = {name: [*variant.train, *variant.eval] for name, variant in sweep.named.items()}
    points = {x.name(): ({VARIANT: x.variant} if len(own) > 1 else {}) | x.point for x in cells}
    in_grid = {cell.name() for cell in plan_cells(sweep)}
    return SweepManifest(
        name=sweep.name,
        about=sweep.about,
        overrides=[*sweep.train, *sweep.eval, *overrides],
        variants={cell.name(): [*own[cell.variant], *cell.overrides()] for cell in cells},
        figures=list(sweep.figures),
        points=points if sweep.factors else {},
        baselines={cell.name(): _baseline(sweep, cell, cells).name() for cell in cells},
        margins=sweep.margins,
        evaluations=[evaluation for trial in trials for evaluation in trial.evaluations],
        draws=[asdict(cell) for cell in cells if cell.name() not in in_grid],
    )


def _baseline(sweep: Sweep, cell: Cell, cells: Sequence[Cell]) -> Cell:
    """Return the baseline variant's cell at the same point, or else the first cell on the same documents."""
    variant = sweep.named[cell.variant].baseline or next(iter(sweep.named))
    if variant != cell.variant and (beside := Cell(variant, cell.point)) in cells:
        return beside
    comparable = [x for x in cells if bench_factors(x.point) == bench_factors(cell.point)]
    return next((x for x in comparable if x.variant == variant), comparable[0])


def _share_out(sweep: Sweep, overrides: Sequence[str]) -> Overrides:
    """Route each override to the command that knows its key, and `wandb.*` to both."""
    taken = dict.fromkeys(("name", "out", "predictions", "compare", "report"), "leave it out")
    taken["seed"] = "give sweep.seeds=[0,1]"
    if sweep.pages:
        taken |= dict.fromkeys(("bench.min_pages", "bench.max_pages"), "give sweep.pages=[1,4]")
        taken["bench.documents"] = "give sweep.documents"
    varied = set.intersection(*({*map(key_of, (*x.train, *x.eval))} for x in sweep.named.values()))
    taken |= dict.fromkeys(varied, "its variants differ in it")
    train, evaluate = [], []
    for override in overrides:
        if (key := key_of(override)) in taken:
            raise InputError(f"the sweep {sweep.name} sets {key} itself; {taken[key]}")
        if key == "bench" and sweep.pages and override != "bench=marathon":
            raise InputError("only marathon's documents have a length to choose; add 'sweep.pages=[]'")
        root = key.partition(".")[0]
        if root in TRAIN_KEYS or root not in EVAL_KEYS:
            train.append(override)
        if root in EVAL_KEYS and root != "model":
            evaluate.append(override)
    return Overrides(train=tuple(train), eval=tuple(evaluate))


def _length(sweep: Sweep, pages: int | None) -> dict[str, int]:
    if pages is None:
        return {}
    documents = max(sweep.documents, -(-sweep.fewest_pages // pages))
    return {"bench.min_pages": pages, "bench.max_pages": pages, "bench.documents": documents}


def _checked(command: str, values: DictConfig) -> Any:
    config = checked(SCHEMAS[command], values, command)
    if command == "train":  # whether the window holds a block is known only once the model is read
        changes = {key: value for key, value in config.attention.items() if value not in (None, "auto")}
        if "rule" not in changes:  # the rule's own settings are then unknown too
            changes = {key: x for key, x in changes.items() if key in AttentionConfig.__dataclass_fields__}
        AttentionConfig.of({"block_size": 1, "window": 2**31} | changes)
    return config
