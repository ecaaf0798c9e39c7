"""The `ucr` command. Heavy imports wait until the arguments have been checked."""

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
    """Long-document OCR: parse documents, make data, train and evaluate. Each command has --help."""


@app.command()
def parse(
    inputs: Annotated[list[Path], typer.Argument(help="PDFs, images, or folders of one document's pages.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="Folder for the results.")] = Path("outputs/parse"),
    model: Model = DEFAULT_MODEL,
    plugins: Plugins = None,
    each: Annotated[
        bool, typer.Option("--each", help="Write a result for each image and PDF of a folder.")
    ] = False,
    pages: PageRanges = None,
    password: Password = None,
    style: Style = "clean",
    dpi: Dpi = None,
    image_mode: Mode = None,
    device: Device = None,
    dtype: Dtype = None,
    boxes: Annotated[
        bool, typer.Option("--boxes", help="Draw the blocks and the doubts, in OUT/<stem>_pages/.")
    ] = False,
    check: Annotated[
        bool, checking("Compare the output with the page's ink, text layer and OCR, and repair it.")
    ] = True,
    rereads: Annotated[
        int, checking("Passes of the model over the parts of a page that it missed.", min=0)
    ] = Decoding.rereads,
    ocr_models: OcrModels = None,
    server: Annotated[
        str | None,
        remote("URLs of OpenAI-compatible servers, with commas between. The key is read from UCR_API_KEY."),
    ] = None,
    timeout: Annotated[float, remote("Seconds to wait for a server's answer.", min=0.001)] = TIMEOUT,
    prompt: Annotated[str | None, remote("An instruction in place of the model's own.")] = None,
    dialect: Annotated[
        str | None, remote("How to read the answer. With markdown and --prompt, any served model will do.")
    ] = None,
    chunk_pages: Annotated[
        int | None,
        of_decoding("Pages in a prompt; 0 is one piece. By default as suits the model.", min=0),
    ] = None,
    part_pages: Annotated[
        int | None,
        of_decoding("Pages in each of the parts that are read side by side; 0 is one part.", min=0),
    ] = None,
    reuse: Annotated[bool, of_decoding("Start a horizon chunk from the KV of its border.")] = True,
    forks: Forks = None,
    max_forks: Annotated[int, of_decoding("Blocks that a page may fork.", min=1)] = Decoding.max_forks,
    max_page_tokens: MaxPageTokens = None,
    page_by_page: Annotated[
        bool, of_decoding("Give a multi-page model each page in a prompt of its own.")
    ] = False,
    no_repeat: Annotated[
        int | None,
        of_decoding(
            "Ban repeated n-grams of this n; 0 is off. By default off, or as the vendor sets it.", min=0
        ),
    ] = None,
    no_repeat_window: Annotated[
        int | None, of_decoding("Tokens in which they are banned: 128 for one page, else 1024.", min=1)
    ] = None,
    int8: Annotated[
        bool, of_decoding("On a CPU, run dense layers in 8 bits. Faster; a few characters may differ.")
    ] = False,
    draft: Annotated[
        Draft,
        speed(
            "Guess tokens and verify them: from a PDF's text layer and the output so far (text), "
            "from OCR (ocr), with the model's P-MTP head (mtp), or from all at hand (auto)."
        ),
    ] = "auto",
    batch: Batch = None,
    branches: Annotated[
        int | None, speed("Branches in a decode step. By default as suits the device.", min=1)
    ] = None,
    memory_gb: Memory = None,
    kernels: Backend = "auto",
    graphs: Graphs = True,
    workers: Workers = None,
    feature_cache: Annotated[
        Path | None, speed("A folder that keeps the encoder's features, for a later run on the same pages.")
    ] = None,
) -> None:
    """Convert documents to OUT/<stem>.md and OUT/<stem>.json. After a stop, the same command goes on.

    Exit code 0: complete. 1: a page or an input failed or is in doubt. 2: bad usage, or no readable input.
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
            # A folder holds no file open, and would repeat its warnings.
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
    inputs: Annotated[list[Path], typer.Argument(help="Files of raw output, or folders of <document>.txt.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="Folder for the results.")] = Path(
        "outputs/convert"
    ),
    style: Style = "clean",
    dialect: Annotated[
        str | None, typer.Option(help="Such as unlimited-1. By default the one whose markers a file has.")
    ] = None,
) -> None:
    """Convert a model's raw output to OUT/<stem>.md and OUT/<stem>.json. It needs no model.

    Exit code 0: complete. 1: an input failed. 2: bad usage, or no readable input.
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
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = Serving.port,
    host: Annotated[str, typer.Option(help="Any other address needs a key in UCR_API_KEY.")] = Serving.host,
    device: Device = None,
    dtype: Dtype = None,
    ocr_models: OcrModels = None,
    max_mb: Annotated[float, limit("Size of a request.", min=0.001)] = Serving.max_mb,
    max_pages: Annotated[int, limit("Pages of a request.", min=1)] = Serving.max_pages,
    max_queue: Annotated[int, limit("Requests and jobs that are unfinished.", min=1)] = Serving.max_queue,
    drain_seconds: Annotated[
        float, limit("How long accepted work goes on after SIGTERM.", min=0)
    ] = Serving.drain_seconds,
    batch: Batch = None,
    memory_gb: Memory = None,
    kernels: Backend = "auto",
    graphs: Graphs = True,
    workers: Workers = None,
) -> None:
    """Serve a model: OpenAI's /v1/chat/completions for pages, and /v1/parse for whole files.

    Exit code 0: it finished all that it had accepted. 1: it did not. 2: bad usage.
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
    model: Annotated[str, typer.Argument(help="A model's folder, a training run's folder, or a hub id.")],
    out: Annotated[
        Path, typer.Option("--out", "-o", help="A new or empty folder, or an earlier export.")
    ] = Path("outputs/export"),
    dtype: Annotated[
        Literal["float32", "bfloat16"] | None, typer.Option(help="By default that of the stored weights.")
    ] = None,
    code: Annotated[
        str | None,
        typer.Option(help="A checkpoint whose remote code is copied. By default the model's base."),
    ] = None,
    plugins: Plugins = None,
) -> None:
    """Write a model with its family's released tensor names and config.json, for other loaders.

    A loader that would compute other logits refuses the export. ucr reads any export as the same model.
    """
    import torch

    from ucr.model.export import export_checkpoint

    load_for_command(plugins or ())
    export_checkpoint(model, out, getattr(torch, dtype or "", None), code)
    log.info("wrote %s", out)


@app.command()
def verify(
    model: Annotated[
        str, typer.Option(help="A folder, or a hub id with an optional @revision.")
    ] = DEFAULT_MODEL,
    device: Device = None,
    dtype: Dtype = None,
    kernels: Backend = "auto",
    plugins: Plugins = None,
) -> None:
    """Check that ucr loads a checkpoint rightly: its tensors, a test page, and transformers' logits.

    Exit code 0: all is right. 1: a check failed, and a report for us is printed. 2: bad usage.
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
    """Make a data set, as `python -m data_synth` does."""
    _run_package("data_synth", context.args)


@_hydra_command()
def train(context: typer.Context) -> None:
    """Train a model, as `python -m train` does."""
    _run_package("train", context.args)


@_hydra_command("eval")
def evaluate(context: typer.Context) -> None:
    """Score a model, as `python -m eval` does."""
    _run_package("eval", context.args)


@_hydra_command()
def sweep(context: typer.Context) -> None:
    """Run a sweep by its name, or a grid of keys with several values, and report it."""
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
