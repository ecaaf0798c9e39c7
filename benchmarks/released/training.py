"""Run steps of a recipe on one device, through the real training loop. Nothing is saved.

Nine samples in ten are one tiled A4 page and the others have up to 50 pages, as in Unlimited-OCR's mix.
"""

import json
import statistics
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, cycle, islice, pairwise
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from benchmarks.released.inputs import argument_parser, drawn_model, page
from benchmarks.reporting import Row, report
from benchmarks.timing import hardware_name
from data_synth.dataset import save_rows
from data_synth.join import Joining, deal
from data_synth.rows import page_row
from train import loop
from train.checkpoints import Checkpoints
from train.config import TrainConfig
from train.engines import TrainEngine, grouped, make_engine, uses_deepspeed, zero
from train.engines.experts import autoep_settings
from train.loss import Learner
from ucr.model.loading import choose_device
from ucr.settings import CONFIGS, build
from ucr_kernels.triton_launch import Gpu

RECIPES = {
    "lora": ["+exp=lora"],
    # One rank holds all of the optimiser's state, which leaves no room for gradients in fp32.
    # K is at its final value, as in most of the run.
    "srswa_64k": [
        *("+exp=srswa_64k", "trainer.engine=deepspeed", "parallel.ep=1", "trainer.rows_per_step=1"),
        *("trainer.fp32_gradients=false", "sieve.anneal_from=null"),
    ],
}
PAGE_TOKENS = 1200  # fewer than a page takes with its image
DISTINCT_PAGES = 16
WARM_UP = 2  # steps, which compile the kernels and allocate the optimiser's state


class Finished(Exception):
    """Raised in place of the last step's checkpoint, which would take 40 GB."""


def write_pages(folder: Path, row_tokens: int, rows: int) -> None:
    count = max(DISTINCT_PAGES, 2 * rows * row_tokens // PAGE_TOKENS)
    distinct = [page_row(*page(seed), f"page {seed}", "random") for seed in range(DISTINCT_PAGES)]
    joining = Joining(max_pages=max(2, min(Joining.max_pages, row_tokens // (2 * PAGE_TOKENS))))
    starts = [0, *accumulate(deal(np.zeros(count, int), joining, None, Random(0)))]
    save_rows(folder, islice(cycle(distinct), count), {"train": [range(*x) for x in pairwise(starts)]})


def engine_as_on_a800(learner: Learner, config: TrainConfig) -> TrainEngine:
    """Build the training engine with the experts' kernel of a GPU before sm_90, such as an A800.

    That is a Triton kernel: DeepSpeed's if the experts are sharded, and otherwise ours.
    """
    if not uses_deepspeed(config):
        with patch.object(grouped, "triton_launch", SimpleNamespace(gpu=lambda _: Gpu(80, 108))):
            return make_engine(learner, config)
    from deepspeed.accelerator import get_accelerator

    has_triton = learner.model.decoder.device.type == "cuda"  # DeepSpeed refuses its kernel in a rehearsal
    # AutoEP's layer, as each rank of a cluster runs it, but with all experts on this rank.
    with (
        patch.object(get_accelerator(), "prefer_triton_grouped_mm", lambda: has_triton),
        patch.object(zero, "autoep_settings", lambda decoder, _: autoep_settings(decoder, 1)),
    ):
        return make_engine(learner, replace(config, parallel=replace(config.parallel, ep=2)))


def expert_kernel(engine: TrainEngine) -> str:
    block: Any = engine.learner.model.decoder.layers[-1].mlp
    if hasattr(block, "ep_group"):
        return "deepspeed_triton" if block.experts.use_triton_grouped_mm else "deepspeed_grouped_mm"
    return block.config._experts_implementation


def run_steps(config: TrainConfig, preset: str, as_a800: bool) -> tuple[list[dict[str, Any]], str]:
    """Train, and return each step's metrics and the kernel that the experts used."""
    kernels = []

    def engine(learner: Learner, config: TrainConfig) -> TrainEngine:
        made = (engine_as_on_a800 if as_a800 else make_engine)(learner, config)
        kernels.append(expert_kernel(made))
        if as_a800 and "triton" not in kernels[0] and learner.model.decoder.device.type == "cuda":
            raise SystemExit(f"the experts took {kernels[0]}, and not an A800's kernel")
        return made

    with (
        patch.object(
            loop, "base_model", lambda _, device, dtype: drawn_model(preset, "srswa", device, dtype)
        ),
        patch.object(loop, "make_engine", engine),
        patch.object(Checkpoints, "save", side_effect=Finished),
        suppress(Finished),
    ):
        loop.train(config)
    return [*map(json.loads, (config.out / "metrics.jsonl").read_text().splitlines())], kernels[0]


def summary(steps: list[dict[str, Any]], device: torch.device) -> Row:
    timed = ("tokens", "seconds", "data_seconds", "tokens_per_second", "mfu", "expert_load_max")
    row: Row = {key: statistics.median(step[key] for step in steps[WARM_UP:]) for key in timed}
    row["peak_gib"] = steps[-1]["peak_memory_gb"] * 1e9 / 2**30
    if device.type == "cuda":
        row["reserved_gib"] = torch.cuda.max_memory_reserved(device) / 2**30
    return row | {"first_loss": steps[0]["loss"], "first_grad_norm": steps[0]["grad_norm"]}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("recipe", choices=RECIPES)
    parser.add_argument("overrides", nargs="*", help="as for `python -m train`")
    parser.add_argument("--steps", type=int, default=5, help="that are timed")
    parser.add_argument("--a800-experts", action="store_true", help="force the kernel that an A800 takes")
    args = parser.parse_intermixed_args()
    device, steps = choose_device(None), WARM_UP + args.steps
    with TemporaryDirectory() as scratch:
        overrides = [
            *RECIPES[args.recipe],
            *(f"model={args.preset}", f"data={scratch}/data", f"out={scratch}/run", "wandb.mode=disabled"),
            *(f"trainer.max_steps={steps}", f"trainer.save_every={steps}", "eval.every=0", *args.overrides),
        ]
        with initialize_config_dir(str(CONFIGS), version_base="1.3"):
            values = OmegaConf.to_container(compose("train", overrides), resolve=True)
        config = build(TrainConfig, values, "config")
        write_pages(Path(scratch, "data"), config.trainer.row_tokens, steps * config.trainer.rows_per_step)
        found, kernel = run_steps(config, args.preset, args.a800_experts)
    row = {"recipe": args.recipe, "row_tokens": config.trainer.row_tokens, "expert_kernel": kernel}
    report([row | summary(found, device)], hardware_name(device), args.json)


if __name__ == "__main__":
    main()
