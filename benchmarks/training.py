"""Measure a training step's time and memory on one long document, against a dry run's estimate."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from train.config import TrainConfig
from train.costs import estimate_memory
from train.dry_run import meta_model
from train.engines import uses_deepspeed
from ucr.settings import CONFIGS, build


def first_step(overrides: list[str]) -> dict[str, float]:
    """Train one step in its own process, so that the peak memory is the step's, and return its metrics."""
    with TemporaryDirectory() as out:
        # Or the C library keeps freed tensors, and the process shows more than was ever alive at once.
        environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"} if "--tensors" in sys.argv else None
        command = [sys.executable, "-m", "train", *overrides, f"out={out}"]
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        if done.returncode:
            raise SystemExit(done.stderr)
        return json.loads(Path(out, "metrics.jsonl").read_text())


def estimate(overrides: list[str]) -> float:
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        values = OmegaConf.to_container(compose("train", [*overrides, "out=."]), resolve=True)
    config = build(TrainConfig, values, "config")
    return sum(estimate_memory(meta_model(config), config, 1, uses_deepspeed(config)).values()) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument(
        "--tokens", type=int, nargs="+", default=[2**n for n in range(14, 18)], help="row lengths"
    )
    parser.add_argument("--tensors", action="store_true", help="return freed memory at once, which is slower")
    parser.add_argument("overrides", nargs="*", help="for `python -m train +exp=srswa_128k +scale=nano`")
    args = parser.parse_args()
    shared = ["+exp=srswa_128k", "+scale=nano", "trainer.max_steps=1", "eval.every=0", *args.overrides]
    idle = first_step([*shared, "trainer.row_tokens=1024"])["peak_memory_gb"]
    print(f"A row of 1,024 tokens peaks at {idle:.2f} GB, nearly all of it code.")
    print(
        "".join(
            f"{x:>12}"
            for x in ("row", "document", "seconds", "tokens/s", "peak GB", "above that", "estimate")
        )
    )
    for tokens in args.tokens:
        overrides = [*shared, f"trainer.row_tokens={tokens}"]
        step = first_step(overrides)
        print(
            f"{tokens:12,}{step['longest_sample']:12,}{step['seconds']:12.1f}{step['tokens_per_second']:12,.0f}"
            f"{step['peak_memory_gb']:12.2f}{step['peak_memory_gb'] - idle:12.2f}{estimate(overrides):12.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
