"""Time a rank's main thread as it gets a packed sequence of `srswa_128k`, with and without workers.

The pages and their text are a PDF's, the shapes are the released model's, and the loader is the real one.
The rest is simulated: the GPU's step is a sleep, and the other 127 ranks are PyTorch's fake process group,
whose collectives take no time. The tokenizer is another model's. Without CUDA, nothing is pinned or uploaded.
"""

import argparse
import multiprocessing
import os
import resource
import time
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
import torch.distributed as dist
from accelerate import init_empty_weights
from hydra import compose, initialize_config_dir
from reporting import Row, report
from timing import hardware_name
from tokenizers import Tokenizer
from torch.testing._internal.distributed.fake_pg import FakeStore

from data_synth.dataset import save_rows
from data_synth.rows import page_row
from train import loader, ranks, targets
from train.batches import PreparedPage
from train.config import TrainConfig
from train.features import Features
from train.preparing import adapt_model
from train.samples import Samples
from train.stream import Drawn, Measured, StreamState, measure
from ucr.document import Block, read_pages
from ucr.model.base import Model
from ucr.model.config import ModelConfig
from ucr.model.loading import choose_device
from ucr.model.sources import locate, read_preset
from ucr.model.unlimited.model import Unlimited
from ucr.runtime.command import checked
from ucr.runtime.workers import cores
from ucr.settings import CONFIGS, build

BLOCK_LENGTH = 400  # characters


def released_shape(config: TrainConfig, tokenizer_of: str, device: torch.device) -> Model:
    """Build the released model without weights, except a stand-in embedding that gives it a device."""
    tokenizer = Tokenizer.from_file(str(locate(tokenizer_of) / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    preset = build(ModelConfig, read_preset("unlimited"), "preset unlimited")
    preset = replace(preset, eos_token=tokenizer.get_vocab_size())
    tokenizer.add_special_tokens(["<eos>"])
    with init_empty_weights(include_buffers=False):
        adapt_model(model := Unlimited(preset, tokenizer, None), config)
    model.decoder.embed_tokens.weight = torch.nn.Parameter(torch.empty(1, 1, device=device))
    return model


def write_data(pdf: Path, model: Model, config: TrainConfig, folder: Path) -> None:
    """Write a data set whose samples each cycle through the PDF's pages until they fill a row."""
    document, rows, tokens = read_pages(pdf), [], []
    for index, image in enumerate(document):
        text = " ".join(document.text(index).split())
        pieces = [text[at : at + BLOCK_LENGTH] for at in range(0, len(text), BLOCK_LENGTH)]
        blocks = [Block("text", piece, (100, 100, 900, 900)) for piece in pieces]
        rows.append(page_row(image, blocks, pdf.name, "text layer", number=index + 1))
        tokens.append(model.image_tokens(image.size, 2) + len(model.target([blocks])))
    samples = []
    for first in range(config.trainer.lookahead):
        pages, room = [], config.trainer.row_tokens - 64
        for page in (number % len(rows) for number in count(first)):
            if (room := room - tokens[page]) < 0:
                break
            pages.append(page)
        samples.append(pages)
    save_rows(folder, rows, {"train": samples})


def run(config: TrainConfig, model: Model, data: Path, steps: int, gpu_seconds: float) -> Row:
    measuring = multiprocessing.Array("d", 2)  # CPU-seconds and samples, in whichever process

    def timed_measure(sources: list[Samples], drawn: Drawn) -> Measured:
        started, measured = time.process_time(), measure(sources, drawn)
        with measuring.get_lock():
            measuring[0] += time.process_time() - started
            measuring[1] += len(drawn)
        return measured

    def exchange_one_row(sent: list[list[np.ndarray]], expected: list[list[int]]) -> list[list[np.ndarray]]:
        """Send one row's targets, as a real rank does. In a fake group it seems to hold all of them."""
        return exchange([part if reader == 1 else [] for reader, part in enumerate(sent)], expected)

    exchange = targets._exchange
    features = Features(model, group=ranks.sequence_group(config.parallel.sp))
    sets, waits, cpu, pages = [(Samples.open(model, data, "train"), 1.0)], [], [], []
    before = children_seconds()
    with (
        patch.object(loader, "measure", timed_measure),
        patch.object(targets, "_exchange", exchange_one_row),
        loader.open_loader(config, model, sets, features, StreamState(), steps) as rows,
    ):
        for _ in range(steps):
            started = time.perf_counter(), time.thread_time()
            (row,) = map(rows.load, rows.next_step().rows)
            pages.append(sum(isinstance(x, PreparedPage) and bool(x.views) for x in chain(*row.images)))
            del row
            waits.append(time.perf_counter() - started[0])
            cpu.append(time.thread_time() - started[1])
            time.sleep(gpu_seconds)
    found = {
        "workers": config.trainer.workers,
        "pages_of_rank": fmean(pages),
        "first_step_s": waits[0],
        "mean_wait_s": fmean(waits[1:]),
        "longest_wait_s": max(waits[1:]),
        "main_thread_cpu_s": fmean(cpu[1:]),
        "cpu_s_to_measure_a_sample": measuring[0] / measuring[1],
    }
    if config.trainer.workers:
        found["workers_cpu_s_for_a_row"] = (children_seconds() - before - measuring[0]) / steps
    return found


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("pdf", type=Path, help="a document with a text layer")
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 2], help="of the rank")
    parser.add_argument("--steps", type=int, default=8, help="of which the first is reported apart")
    parser.add_argument("--gpu-seconds", type=float, default=2.2, help="the estimated length of a step")
    parser.add_argument("--tokenizer", default="ibm-granite/granite-docling-258M", help="a folder or hub id")
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    args = parser.parse_args()
    device = choose_device(None)
    torch.set_num_threads(1)  # as under torchrun
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        config = checked(TrainConfig, compose("train", ["+exp=srswa_128k", "out=."]), "train")
    os.environ.update(RANK="0", WORLD_SIZE=str(config.cluster.gpus))
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=config.cluster.gpus)
    model, rows = released_shape(config, args.tokenizer, device), []
    with TemporaryDirectory() as data:
        write_data(args.pdf, model, config, Path(data))
        for workers in args.workers:
            chosen = replace(config, trainer=replace(config.trainer, workers=workers))
            rows.append(run(chosen, model, Path(data), args.steps, args.gpu_seconds))
    report(rows, f"{hardware_name()}, {cores()} cores", args.json)


if __name__ == "__main__":
    main()
