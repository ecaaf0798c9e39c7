"""The stages of `scripts/gpu.py`, and the targets that they measure. The most telling come first."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Stage:
    """Arguments for Python, in which {result} is the file that it writes and {folder} an empty one."""

    name: str
    minutes: float  # a guess, by which a run with a time limit decides whether to begin it
    command: str
    on_gpu: str = ""  # further arguments
    on_cpu: str = ""  # in their place, in a rehearsal
    result: str = "result.json"


def _tests(name: str, minutes: float, paths: str, workers: int) -> Stage:
    """Compiling the kernels takes most of the time, so several processes share the GPU."""
    command = f"-m pytest {paths} --junit-xml={{result}} --basetemp={{folder}}/tmp -p no:cacheprovider"
    return Stage(name, minutes, command, f"--cuda -v -n {workers}", "-m cuda", "result.xml")


def _attention(tokens: int, minutes: float) -> Stage:
    """As in a model, 12 layers share a layout or a mask. On a CPU, FlexAttention has no backward."""
    return Stage(
        f"attention_{tokens // 1024}k",
        minutes,
        "-m benchmarks.attention --json {result} --rules srswa rswa --peers flex flash",
        f"--tokens {tokens} --dtype bfloat16 --layers 12 --passes forward+backward --repeats 3",
        f"--tokens {tokens // 128} --pages 2 --image-tokens 40 --heads 2 --passes forward --repeats 1",
    )


def _steps(name: str, minutes: float, arguments: str) -> Stage:
    small = "cluster.gpus=0 trainer.row_tokens=4096 trainer.rows_per_step=1 --preset nano --steps 1"
    return Stage(name, minutes, f"-m benchmarks.released.training {arguments} --json {{result}}", "", small)


def _run(name: str, overrides: str) -> Stage:
    """A user's whole run on the trained nano model, with evaluation, checkpoints and the written model."""
    command = "-m train +exp=smoke model=tests/data/nano out={folder}/run wandb.mode=disabled"
    command += " trainer.precision=bf16 trainer.save_every=2 eval.every=4 eval.samples=2 eval.max_pages=1"
    return Stage(name, 1, f"{command} {overrides}", result="run/metrics.jsonl")


WORKERS = min(8, max(1, (os.cpu_count() or 1) // 2))
OFFSETS = "tests/kernels/test_offsets.py"  # each of its tests takes most of the GPU's memory
STAGES = [
    Stage("environment", 0.5, "-m benchmarks.environment --json {result}"),
    _tests("kernel_tests", 4, f"tests/kernels --ignore={OFFSETS}", WORKERS),
    Stage(
        "decode",
        2.5,
        "-m benchmarks.released.decoding --json {result}",
        on_cpu="--preset nano --batches 1 4 --steps 8",
    ),
    _steps("deepspeed", 2.5, "srswa_64k"),
    _steps("lora", 2, "lora"),
    _attention(32768, 3),
    Stage(
        "parse",
        2.5,
        "-m benchmarks.released.parsing --json {result}",
        on_cpu="--preset nano --pages 3 --page-tokens 8",
    ),
    _steps("a800_deepspeed", 2.5, "--a800-experts srswa_64k"),
    _tests("model_tests", 3, "tests --ignore=tests/kernels", WORKERS),
    _attention(131072, 4),
    _steps("a800_lora", 2, "--a800-experts lora"),
    _run("lora_run", "lora.rank=4 trainer.engine=torch"),
    _run("deepspeed_run", "trainer.engine=deepspeed trainer.fp32_gradients=true"),
    _tests("offset_tests", 1.5, OFFSETS, workers=0),
]


@dataclass(frozen=True)
class Target:
    name: str
    stage: str
    row: dict[str, Any]  # by which the figure's row is found in the stage's result
    key: str
    bound: float
    is_ceiling: bool = False


TARGETS = [  # on an H100
    *(
        Target(
            f"{rule} forward and backward at {size}K, times as fast as FlexAttention",
            f"attention_{size}k",
            {"rule": rule, "side": "flex"},
            "ratio",
            1.3,
        )
        for size in (32, 128)
        for rule in ("srswa", "rswa")
    ),
    *(
        Target(
            f"tokens a second at batch {batch}",
            "decode",
            {"rule": "srswa", "batch": batch, "graphs": True},
            "tokens_per_second",
            bound,
        )
        for batch, bound in ((1, 800), (64, 6000))
    ),
    Target("MFU in a step of 64K", "deepspeed", {}, "mfu", 0.3),
    Target("GiB for LoRA at 16K", "lora", {}, "peak_gib", 15, is_ceiling=True),
]


def judge(stages: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Each target beside its figure. A stage that failed may still have given it."""

    def figure(stage: str, wanted: dict[str, Any], key: str) -> float | None:
        rows = stages.get(stage, {}).get("result") or []
        return next((row[key] for row in rows if wanted.items() <= row.items()), None)

    for target in TARGETS:
        measured = figure(target.stage, target.row, target.key)
        yield _verdict(target.name, measured, target.bound, target.is_ceiling)
    for stage in ("deepspeed", "lora"):  # the same weights and rows, with another kernel for the experts
        usual, forced = (figure(name, {}, "first_grad_norm") for name in (stage, f"a800_{stage}"))
        change = abs(forced / usual - 1) if usual and forced is not None else None
        yield _verdict(f"{stage}: change in the gradient's norm with an A800's experts", change, 0.02, True)


def _verdict(name: str, measured: float | None, bound: float, is_ceiling: bool) -> dict[str, Any]:
    is_met = None
    if measured is not None:
        is_met = measured <= bound if is_ceiling else measured >= bound
    return {
        "target": name,
        "at_most" if is_ceiling else "at_least": bound,
        "measured": measured,
        "met": is_met,
    }
