"""The `ucr` command. Slow imports such as torch are delayed until the arguments have been checked."""

import logging
import runpy
import sys
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from ucr.attention.rules import load_for_command
from ucr.cli.inspecting import inspect
from ucr.cli.options import (
    Backend,
    Batch,
    Device,
    Dpi,
    Dtype,
    Forks,
    Graphs,
    MaxPageTokens,
    Memory,
    Mode,
    Model,
    OcrModels,
    PageRanges,
    Password,
    Plugins,
    Style,
    Workers,
    checking,
    limit,
    of_decoding,
    remote,
    speed,
)
from ucr.console import show_error, show_logs
from ucr.engine.options import TIMEOUT, Decoding, Draft
from ucr.errors import InputError
from ucr.model.sources import DEFAULT_MODEL
from ucr.serve.options import Serving
from ucr.store.files import make_folder

log = logging.getLogger(__name__)
app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def ucr() -> None:
    """Run, train and evaluate OCR models for long documents. Add --help to a command to see its options."""


@app.command()
def parse(
    inputs: Annotated[
        list[Path], typer.Argument(help="The documents. Each is a PDF, an image, or a folder of page images.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to write the results to.")] = Path(
        "outputs/parse"
    ),
    model: Model = DEFAULT_MODEL,
    plugins: Plugins = None,
    each: Annotated[
        bool, typer.Option("--each", help="Treat each image and PDF in a folder as a separate document.")
    ] = False,
    pages: PageRanges = None,
    password: Password = None,
    style: Style = "clean",
    dpi: Dpi = None,
    image_mode: Mode = None,
    device: Device = None,
    dtype: Dtype = None,
    boxes: Annotated[
        bool,
        typer.Option(
            "--boxes",
            help="Also draw each page with its blocks and its doubtful regions, in OUT/NAME_pages/.",
        ),
    ] = False,
    check: Annotated[
        bool,
        checking(
            "Compare the output with the page's image, its text layer and OCR, and repair the errors that "
            "this finds."
        ),
    ] = True,
    rereads: Annotated[
        int,
        checking(
            "The maximum number of extra passes that the model makes over regions of a page that it missed.",
            min=0,
        ),
    ] = Decoding.rereads,
    ocr_models: OcrModels = None,
    server: Annotated[
        str | None,
        remote(
            "The URL of an OpenAI-compatible server that runs the model, or several URLs separated by "
            "commas. The API key is read from UCR_API_KEY."
        ),
    ] = None,
    timeout: Annotated[
        float, remote("The number of seconds to wait for a server's response.", min=0.001)
    ] = TIMEOUT,
    prompt: Annotated[str | None, remote("An instruction that replaces the model's own prompt.")] = None,
    dialect: Annotated[
        str | None,
        remote(
            "The format in which the model's output is parsed. With --dialect markdown and a --prompt, "
            "any model at a server can be used."
        ),
    ] = None,
    chunk_pages: Annotated[
        int | None,
        of_decoding(
            "The number of pages that are decoded from one prompt. 0 puts the whole document in one "
            "prompt. The default depends on the model.",
            min=0,
        ),
    ] = None,
    part_pages: Annotated[
        int | None,
        of_decoding(
            "The number of pages in each part of a long document. The parts are decoded in parallel, and "
            "0 keeps the document in one part. The default depends on its length.",
            min=0,
        ),
    ] = None,
    reuse: Annotated[
        bool,
        of_decoding(
            "Start each chunk of pages from the KV-cache entries at the end of the previous chunk, so "
            "that it sees the text that it continues."
        ),
    ] = True,
    forks: Forks = None,
    max_forks: Annotated[
        int, of_decoding("The maximum number of parallel branches that one page may fork.", min=1)
    ] = Decoding.max_forks,
    max_page_tokens: MaxPageTokens = None,
    page_by_page: Annotated[
        bool, of_decoding("Give a multi-page model each page in a separate prompt.")
    ] = False,
    no_repeat: Annotated[
        int | None,
        of_decoding(
            "Ban repeated n-grams of this length. 0 turns the ban off, which is the default unless the "
            "checkpoint's vendor uses one.",
            min=0,
        ),
    ] = None,
    no_repeat_window: Annotated[
        int | None,
        of_decoding(
            "The number of recent tokens within which an n-gram may not repeat. The default is the "
            "vendor's value, or else 128 for one page and 1024 for several.",
            min=1,
        ),
    ] = None,
    int8: Annotated[
        bool,
        of_decoding(
            "On a CPU, quantise the linear layers to 8 bits. This is faster, but a few characters may change."
        ),
    ] = False,
    draft: Annotated[
        Draft,
        speed(
            "The source of drafts for speculative decoding. They come from the PDF's text layer and the "
            "output so far (text), from OCR (ocr), from the model's P-MTP draft block (mtp), or from "
            "whichever is available (auto)."
        ),
    ] = "auto",
    batch: Batch = None,
    branches: Annotated[
        int | None,
        speed(
            "The maximum number of sequences in one decode step, counting each forked branch. The default "
            "is 512 on a GPU and 64 on a CPU.",
            min=1,
        ),
    ] = None,
    memory_gb: Memory = None,
    kernels: Backend = "auto",
    graphs: Graphs = True,
    workers: Workers = None,
    feature_cache: Annotated[
        Path | None,
        speed(
            "A folder in which to cache the encoder's features, so that a later run on the same pages "
            "skips the encoder."
        ),
    ] = None,
) -> None:
    """Transcribe PDFs and images to Markdown and JSON.

    It writes OUT/NAME.md and OUT/NAME.json for each document. The same command resumes an interrupted run.

    The exit code is 0 on success, 1 if a page or input failed or is in doubt, and 2 for bad usage or input.
    """
    from ucr.document import parse_page_ranges, read_pages
    from ucr.document.pages import DPI
    from ucr.document.readers.images import list_images
    from ucr.document.results import output_stems, read_result

    load_for_command(plugins or ())
    decoding = Decoding(
        chunk_pages=chunk_pages,
        part_pages=part_pages,
        reuse=reuse,
        rereads=rereads,
        ocr_models=ocr_models,
        no_repeat=no_repeat,
        no_repeat_window=no_repeat_window,
        max_forks=max_forks,
        max_page_tokens=max_page_tokens,
        page_by_page=page_by_page,
        int8=int8,
        draft=draft,
        batch=batch,
        branches=branches,
        memory_gb=memory_gb,
        graphs=graphs,
        feature_cache=feature_cache,
    )
    inputs, out = [path.expanduser() for path in inputs], out.expanduser()
    if each:
        inputs = [
            x for path in inputs for x in (list_images(path, with_pdfs=True) if path.is_dir() else [path])
        ]
    numbers, readable = None if pages is None else parse_page_ranges(pages), []
    for path, stem in zip(inputs, output_stems(inputs), strict=True):
        open_pages = partial(read_pages, path, pages=numbers, password=password, dpi=dpi or DPI)
        try:
            # A folder is opened only once, since it keeps no file open and would repeat its warnings.
            opener = cache(open_pages) if path.is_dir() else open_pages
            count = len(opener())
            read_result(out, stem)
            readable.append((path, opener, count, stem))
        except InputError as error:
            show_error(error)
    if not readable:
        raise typer.Exit(2)

    import torch

    from ucr.convert.choice import ModelChoice
    from ucr.convert.jobs import Converter, Job
    from ucr.engine.defaults import defaults_of
    from ucr.runtime.checkers import checkers

    make_folder(out)
    choice = ModelChoice(
        model=model,
        server=server,
        timeout=timeout,
        prompt=prompt,
        dialect=dialect,
        image_mode=image_mode,
        device=device,
        dtype=dtype,
        forks=forks,
        kernels=kernels,
    )
    opened = choice.open()
    converter = Converter(
        opened.model, opened.identity, decoding, style, check=check, boxes=boxes, crops=True
    )
    resolution = dpi or defaults_of(converter.engine.model).dpi
    jobs = [
        Job(str(path), opener if path.is_dir() else partial(opener, dpi=resolution), count, out, stem)
        for path, opener, count, stem in readable
    ]
    try:
        with checkers(opened.device_type, workers) as pool:
            outcomes = converter.run(jobs, pool)
    except torch.OutOfMemoryError:
        raise InputError("the device is out of memory; lower --memory-gb, and the run will go on") from None
    for outcome in outcomes:
        if outcome.incomplete:
            show_error(f"{outcome.job.name}: incomplete pages: {', '.join(outcome.incomplete)}")
    written = [outcome for outcome in outcomes if not outcome.error]
    complete = sum(not outcome.incomplete for outcome in written)
    raise typer.Exit(0 if complete == len(inputs) else 1 if written else 2)


@app.command()
def convert(
    inputs: Annotated[
        list[Path],
        typer.Argument(help="The text files that hold a model's raw output, or folders of such .txt files."),
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to write the results to.")] = Path(
        "outputs/convert"
    ),
    style: Style = "clean",
    dialect: Annotated[
        str | None,
        typer.Option(
            help="The format of the raw output, such as unlimited-1. By default it is detected in each file."
        ),
    ] = None,
) -> None:
    """Convert a model's saved raw output to Markdown and JSON, without running a model.

    It writes OUT/NAME.md and OUT/NAME.json for each file.

    The exit code is 0 on success, 1 if some input failed, and 2 for bad usage or if no input was readable.
    """
    from ucr.document.raw import list_raw, read_raw
    from ucr.document.results import output_stems

    files, written = [file for path in inputs for file in list_raw(path.expanduser())], 0
    for file, stem in zip(files, output_stems(files), strict=True):
        try:
            log.info("wrote %s", read_raw(file, dialect).save(out / f"{stem}.md", style))
            written += 1
        except InputError as error:
            show_error(error)
    raise typer.Exit(0 if written == len(files) else 1 if written else 2)


app.command()(inspect)


@app.command()
def serve(
    model: Model = DEFAULT_MODEL,
    plugins: Plugins = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to listen on. 0 picks a free one.")
    ] = Serving.port,
    host: Annotated[
        str,
        typer.Option(
            help="The address to listen on. An address that other machines can reach needs an API key in "
            "UCR_API_KEY."
        ),
    ] = Serving.host,
    device: Device = None,
    dtype: Dtype = None,
    ocr_models: OcrModels = None,
    max_mb: Annotated[float, limit("The maximum size of a request, in MB.", min=0.001)] = Serving.max_mb,
    max_pages: Annotated[int, limit("The maximum number of pages in a request.", min=1)] = Serving.max_pages,
    max_queue: Annotated[
        int, limit("The maximum number of unfinished requests and jobs.", min=1)
    ] = Serving.max_queue,
    drain_seconds: Annotated[
        float, limit("The number of seconds that accepted requests have to finish after SIGTERM.", min=0)
    ] = Serving.drain_seconds,
    batch: Batch = None,
    memory_gb: Memory = None,
    kernels: Backend = "auto",
    graphs: Graphs = True,
    workers: Workers = None,
) -> None:
    """Serve a model over HTTP, with an OpenAI-compatible API.

    Send page images to /v1/chat/completions, or whole files to /v1/parse.

    The exit code is 0 if the server finished all accepted requests, 1 if it did not, and 2 for bad usage.
    """
    load_for_command(plugins or ())
    options = Serving(
        host=host,
        port=port,
        max_mb=max_mb,
        max_pages=max_pages,
        max_queue=max_queue,
        drain_seconds=drain_seconds,
    )
    decoding = Decoding(ocr_models=ocr_models, batch=batch, memory_gb=memory_gb, graphs=graphs)
    with options.bind() as listener:
        from ucr.convert.choice import ModelChoice
        from ucr.runtime.checkers import checkers
        from ucr.serve.running import run_server

        opened = ModelChoice(model=model, device=device, dtype=dtype, kernels=kernels).open()
        with checkers(opened.device_type, workers) as pool:
            raise typer.Exit(0 if run_server(opened, decoding, options, listener, pool) else 1)


@app.command()
def export(
    model: Annotated[
        str, typer.Argument(help="The model to export, as its folder, a training run's folder or a hub id.")
    ],
    out: Annotated[
        Path,
        typer.Option(
            "--out", "-o", help="The folder to write to. It must be new, be empty, or hold an earlier export."
        ),
    ] = Path("outputs/export"),
    dtype: Annotated[
        Literal["float32", "bfloat16"] | None,
        typer.Option(
            help="The dtype of the exported weights. The default is the dtype that they are stored in."
        ),
    ] = None,
    code: Annotated[
        str | None,
        typer.Option(
            help="The checkpoint whose modelling code is copied into the export. The default is the "
            "checkpoint that the model was trained from."
        ),
    ] = None,
    plugins: Plugins = None,
) -> None:
    """Export a model in the format in which its family was released, so that other libraries can load it.

    A library that cannot compute the model's attention rule refuses the export. ucr can load every export.
    """
    import torch

    from ucr.model.export import export_checkpoint

    load_for_command(plugins or ())
    export_checkpoint(model, out, getattr(torch, dtype or "", None), code)
    log.info("wrote %s", out)


@app.command()
def verify(
    model: Annotated[
        str,
        typer.Option(help="The checkpoint to verify, as a folder or as a hub id with an optional @revision."),
    ] = DEFAULT_MODEL,
    device: Device = None,
    dtype: Dtype = None,
    kernels: Backend = "auto",
    plugins: Plugins = None,
) -> None:
    """Verify that ucr loads a checkpoint correctly.

    It checks the tensors, transcribes a test page, and compares the logits with those of transformers.

    The exit code is 0 on success, 1 if a check failed (a bug report is then printed), and 2 for bad usage.
    """
    from ucr.verify.checks import verify

    load_for_command(plugins or ())
    raise typer.Exit(0 if verify(model, device, dtype, kernels) else 1)


_hydra_command = partial(
    app.command,
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)


@_hydra_command()
def data(context: typer.Context) -> None:
    """Make a data set for training. This is the same as `python -m data_synth`."""
    _run_package("data_synth", context.args)


@_hydra_command()
def train(context: typer.Context) -> None:
    """Train or fine-tune a model. This is the same as `python -m train`."""
    _run_package("train", context.args)


@_hydra_command("eval")
def evaluate(context: typer.Context) -> None:
    """Evaluate a model on a benchmark. This is the same as `python -m eval`."""
    _run_package("eval", context.args)


@_hydra_command()
def sweep(context: typer.Context) -> None:
    """Train, evaluate and compare several versions of an experiment."""
    arguments = list(context.args) or ["--help"]
    if not any(argument.startswith("+sweep=") for argument in arguments):
        if "=" in arguments[0] or arguments[0].startswith("-"):
            arguments.insert(0, "grid")
        arguments[0] = f"+sweep={arguments[0]}"
    _run_package("train", arguments)


def _run_package(name: str, arguments: list[str]) -> None:
    sys.argv[1:] = arguments
    runpy.run_module(name, run_name="__main__")


def main() -> None:
    show_logs()
    try:
        app()
    except (InputError, OSError) as error:
        show_error(error)
        raise SystemExit(2) from None
