"""Run a model over a benchmark's files. The model sees their pixels and never the ground truth."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import torch

from eval.config import EvalConfig
from eval.inputs import Input
from eval.record import resume
from ucr.console import show_error
from ucr.convert.checking import ocr_for
from ucr.convert.choice import ModelChoice, Opened
from ucr.convert.jobs import Converter, Job
from ucr.engine.loops import LONGEST_PERIOD, SPAN
from ucr.engine.options import Decoding
from ucr.engine.remote import Served, with_vendors_defaults
from ucr.model.base import Model
from ucr.runtime import ranks
from ucr.runtime.checkers import checkers

log = logging.getLogger(__name__)


class Prediction(NamedTuple):
    input: Input
    folder: Path
    pages: int


def generate(source: str, config: EvalConfig, jobs: Sequence[Prediction], bench: dict[str, Any]) -> list[str]:
    """Write the predictions that are not there yet, and return the errors of the inputs that gave none.

    Every rank calls this. Only the `jobs` and `bench` of rank 0 are read.
    """
    opened = ModelChoice(
        model=source,
        server=config.server,
        timeout=config.timeout,
        prompt=config.prompt,
        dialect=config.dialect,
        image_mode=config.image_mode,
        device=config.device if config.server else ranks.local_device(config.device),
        dtype=config.dtype,
        kernels=config.kernels,
    ).open()
    decoding = replace(config.decoding, page_by_page=True) if config.page_by_page else config.decoding
    model, decoding = with_vendors_defaults(opened.model, decoding)
    opened = opened._replace(model=model)
    pending = []
    if ranks.rank() == 0:
        run = (
            {"model": source, "model_sha256": opened.identity}
            | describe(opened.model, decoding, config.check)
            | {"bench": bench}
        )
        for folder in dict.fromkeys(job.folder for job in jobs):
            wanted = set(resume(folder, run, [job.input for job in jobs if job.folder == folder]))
            pending += [job for job in jobs if job.folder == folder and job.input in wanted]
        if len(pending) < len(jobs):
            log.info("resuming: %d of %d documents are done", len(jobs) - len(pending), len(jobs))

    mine = share(ranks.gather(pending)[0], ranks.world_size())[ranks.rank()]
    if ranks.world_size() > 1:
        log.info("rank %d has %d of the documents", ranks.rank(), len(mine))
    errors = _convert(opened, decoding, config.check, mine)
    return [error for found in ranks.gather(errors) for error in found]


def _convert(opened: Opened, decoding: Decoding, check: bool, mine: Sequence[Prediction]) -> list[str]:
    """Convert this rank's documents and return the errors.

    After running out of memory it continues one document at a time, so that only the culprit is lost.
    """
    work = {Job(x.input.name, x.input.open, x.pages, x.folder, x.input.name): x for x in mine}
    converter, errors = Converter(opened.model, opened.identity, decoding, "official", check=check), []
    try:
        with checkers(opened.device_type) as pool:
            converter.run(list(work), pool)
    except torch.OutOfMemoryError as error:
        if len(work) == 1:
            errors.append(f"{mine[0].input.name}: {error}")
            show_error(errors[-1])
            return errors
    for outcome in converter.outcomes:
        del work[outcome.job]
        errors += [outcome.error] if outcome.error else []
    del converter  # this frees its engine's KV cache
    for job in work.values():
        errors += _convert(opened, replace(decoding, batch=1), check, [job])
    return errors


def share(jobs: Sequence[Prediction], parts: int) -> list[list[Prediction]]:
    """Divide the jobs into parts, longest first, giving each to the part with the fewest pages so far."""
    shares: list[list[Prediction]] = [[] for _ in range(parts)]
    loads = [0] * parts
    for job in sorted(jobs, key=lambda job: -job.pages):
        lightest = loads.index(min(loads))
        shares[lightest].append(job)
        loads[lightest] += job.pages
    return shares


def describe(model: Model | Served, decoding: Decoding, check: bool) -> dict[str, Any]:
    """Describe every setting that determines the model's output, in the form that JSON reads back."""
    if isinstance(model, Served):
        config, method, dtype, device = model.processor.config, "greedy, at a server", None, "server"
    else:
        config, method, device = model.config, "greedy, with the page guard", model.decoder.device.type
        dtype = str(next(model.parameters()).dtype).removeprefix("torch.")
    options = decoding.deciding()
    if check:
        options["check"] = "with OCR" if ocr_for(decoding) else "without OCR"
    several_pages = config.multi_page_instruction
    if several_pages and options.pop("page_by_page", False):  # then the record says it by its prompt
        several_pages = None
    description = {
        "prompt": {"one_page": config.instruction, "several_pages": several_pages},
        "decoding": {
            "method": method,
            **options,
            "max_page_tokens": decoding.page_cap(config.max_page_tokens),
            "loop_guard": {"span": SPAN, "longest_period": LONGEST_PERIOD, "rereads": decoding.rereads},
            "attention": config.decoder.attention.identity(),
            "views": config.views and asdict(config.views),
            "dtype": dtype,
            "dialect": config.dialect,
            "markdown": "official",
            "ucr": version("ucr"),
        },
        "device": device,
    }
    return json.loads(json.dumps(description))
