"""The `ucr` command. Heavy imports wait until the arguments have been checked."""

import logging
from pathlib import Path
from typing import Annotated, Literal

import typer

from ucr.console import show_error, show_logs
from ucr.errors import InputError
from ucr.files import make_folder
from ucr.model.config import ImageMode
from ucr.model.sources import DEFAULT_MODEL

log = logging.getLogger(__name__)
app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def ucr() -> None:
    """Long-document OCR. To make data, train or evaluate: python -m data_synth, train or eval --help."""


@app.command()
def parse(
    inputs: Annotated[list[Path], typer.Argument(help="PDFs, images, or folders of one document's pages.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="Folder for the results.")] = Path("outputs/parse"),
    model: Annotated[str, typer.Option(help="A model's folder or hub id.")] = DEFAULT_MODEL,
    pages: Annotated[str | None, typer.Option(help="Pages to read, such as 3,5-9.")] = None,
    password: Annotated[str | None, typer.Option(help="Password of locked PDFs.")] = None,
    style: Annotated[
        Literal["clean", "official"], typer.Option(help="Markdown for readers, or as benchmarks expect it.")
    ] = "clean",
    dpi: Annotated[int, typer.Option(min=18, max=1200, help="Resolution at which PDFs are rendered.")] = 144,
    image_mode: Annotated[
        ImageMode | None,
        typer.Option(help="Unlimited family: one view a page (base), or tiles too (gundam)."),
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="Such as cpu or cuda:1; by default a GPU if any.")
    ] = None,
    dtype: Annotated[
        Literal["float32", "bfloat16"] | None, typer.Option(help="By default bfloat16 on CUDA, else float32.")
    ] = None,
) -> None:
    """Convert documents to OUT/<stem>.md and OUT/<stem>.json.

    Exit code 0: complete. 1: some page or input failed. 2: bad usage, or no input could be read.
    """
    from ucr.document import parse_page_ranges, read_pages
    from ucr.output import check_replaceable, output_stems, write_document

    numbers = None if pages is None else parse_page_ranges(pages)
    loaded, written, complete = None, 0, 0
    for path, stem in zip(inputs, output_stems(inputs), strict=True):
        try:
            images = read_pages(path, pages=numbers, password=password, dpi=dpi)
            check_replaceable(out, stem)
        except InputError as error:
            show_error(error)
            continue
        if loaded is None:
            import torch

            from ucr.engine.parse import parse_with_progress
            from ucr.model.loading import load_model

            make_folder(out)
            loaded = load_model(
                model, device=device, dtype=getattr(torch, dtype or "", None), image_mode=image_mode
            )
            log.info("%s: %s", model, loaded.decoder.describe())
        try:
            document = parse_with_progress(loaded, images, path.name)
            log.info("wrote %s", write_document(document, images, out, stem, style))
        except InputError as error:
            show_error(f"{path}: {error}")
            continue
        if forced := document.stats["forced_tokens"]:
            log.info("%s: the page guard overruled the model at %d tokens", path, forced)
        failed = [f"{page.number} ({page.status})" for page in document.pages if page.status != "ok"]
        if failed:
            show_error(f"{path}: incomplete pages: {', '.join(failed)}")
        written += 1
        complete += not failed
    raise typer.Exit(0 if complete == len(inputs) else 1 if written else 2)


@app.command()
def export(
    model: Annotated[str, typer.Argument(help="A model's folder, a training run's folder, or a hub id.")],
    out: Annotated[
        Path, typer.Option("--out", "-o", help="A new or empty folder, or an earlier export.")
    ] = Path("outputs/export"),
    dtype: Annotated[
        Literal["float32", "bfloat16"] | None, typer.Option(help="By default that of the stored weights.")
    ] = None,
) -> None:
    """Write a model with its family's released tensor names and config.json, for other loaders.

    A warning says where they would compute something else. ucr reads any export as the same model.
    """
    import torch

    from ucr.model.export import export_checkpoint

    export_checkpoint(model, out, getattr(torch, dtype or "", None))
    log.info("wrote %s", out)


def main() -> None:
    show_logs()
    try:
        app()
    except (InputError, OSError) as error:
        show_error(error)
        raise SystemExit(2) from None
