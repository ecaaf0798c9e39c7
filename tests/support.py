"""Builders that several test files share."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pyarrow as pa

from data_synth.join import Joining, deal
from data_synth.marathon import write_tiff
from train.batches import Row, Sample
from ucr.attention import rules
from ucr.dataset.format import PAGE_INDEX
from ucr.dataset.table import PageTable
from ucr.document import Page
from ucr.model.adapting import adapt, switch_mtp
from ucr.model.config import MtpConfig
from ucr.model.loading import new_model
from ucr.nano import pages as nano

ROOT = Path(__file__).parent.parent
GOLDENS = ROOT / "tests/data/goldens"
NANO = ROOT / "tests/data/nano"
NANO_HPD = ROOT / "tests/data/nano_hpd"
TINY = ROOT / "tests/data/tiny"  # 8 channels wide
RULES = tuple(rules.RULES)


def random_nano(rule, **attention):
    """K is small, so that the sieve drops blocks."""
    model = new_model("nano")
    settings = {"positions": "page2d" if rule == "srswa" else "absolute", "top_k": 5} | attention
    model.switch_attention(replace(model.config.decoder.attention, rule=rule, **settings))
    return model


def random_hpd(rule, forks=True, depth=0, **attention):
    model = random_nano(rule, **attention)
    adapt(model, model.config.decoder.attention, dialect="hpd")
    model.switch_forks(forks)
    switch_mtp(model, MtpConfig(mlp_size=32, depth=depth) if depth else None)
    return model


def nano_pages(count, seed="test"):
    rng = Random(seed)
    return [Page(number + 1, nano.compose(rng)) for number in range(count)]


def nano_file(path, count):
    pages = nano_pages(count)
    write_tiff(pages, path)
    return pages


def nano_row(model, *documents):
    """A packed row, with a sample for each list of pages."""
    images = [[nano.render(page.blocks).convert("RGB") for page in pages] for pages in documents]
    samples = []
    for pages, pictures in zip(documents, images, strict=True):
        blocks = [page.blocks for page in pages]
        sizes = [picture.size for picture in pictures]
        samples.append(Sample.of(model, [page.number for page in pages], blocks, sizes))
    return Row.pack(model, samples, images)


def python(*arguments, cwd, code=0, **env):
    """Run Python as a user would, and check its exit code."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True, timeout=900)
    assert done.returncode in (code if isinstance(code, tuple) else [code]), done.stdout + done.stderr
    return done


def read_metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def index_of(**columns):
    """Pages that have only these columns of the index, and no parts."""
    return PageTable([], pa.Table.from_pylist([{}] * len(columns["document"]), PAGE_INDEX)).with_columns(
        **columns
    )


def sample_sizes(pages, single_share, min_pages, max_pages, seed=0):
    joining = Joining(single_share=single_share, min_pages=min_pages, max_pages=max_pages)
    return list(deal(np.zeros(pages, int), joining, None, Random(seed)))
