"""The `ucr parse` and `ucr convert` commands, which write Markdown and JSON."""

import logging
from functools import cache, partial
from pathlib import Path
from typing import Annotated

import typer

from ucr.attention.rules import load_for_command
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
    of_decoding,
    remote,
    speed,
)
from ucr.console import show_error
from ucr.engine.options import TIMEOUT, Decoding, Draft
from ucr.errors import InputError
from ucr.model.sources import DEFAULT_MODEL
from ucr.store.files import make_folder

log = logging.getLogger(__name__)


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
