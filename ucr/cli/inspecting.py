"""The `ucr inspect` command, which shows a model's attention on the page."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from ucr.attention.rules import load_for_command
from ucr.cli.options import (
    Backend,
    Device,
    Dpi,
    Dtype,
    Forks,
    MaxPageTokens,
    Mode,
    Model,
    PageRanges,
    Password,
    Plugins,
)
from ucr.console import show_error
from ucr.errors import InputError
from ucr.model.sources import DEFAULT_MODEL
from ucr.store.outputs import Outputs
from ucr.viewer.limits import MOST_PAGES

log = logging.getLogger(__name__)


def inspect(
    document: Annotated[
        Path, typer.Argument(help="The document, as a PDF, an image, or a folder of page images.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            "--out",
            "-o",
            help="The HTML file to write. The default is named after the document, in outputs/inspect.",
        ),
    ] = None,
    model: Model = DEFAULT_MODEL,
    plugins: Plugins = None,
    pages: PageRanges = None,
    password: Password = None,
    dpi: Dpi = None,
    image_mode: Mode = None,
    device: Device = None,
    dtype: Dtype = None,
    forks: Forks = None,
    max_page_tokens: MaxPageTokens = None,
    kernels: Backend = "auto",
) -> None:
    """Write an HTML page that shows which parts of a document the model attended to for each token.

    Under SR-SWA, it also shows the KV-cache blocks that were selected.

    The exit code is 0 on success, 1 if a page's output was cut off, and 2 for bad usage or input.
    """
    from ucr.document import parse_page_ranges, read_pages
    from ucr.document.pages import DPI
    from ucr.document.results import output_stems

    load_for_command(plugins or ())
    numbers = None if pages is None else parse_page_ranges(pages)
    images = read_pages(document, pages=numbers, password=password, dpi=dpi or DPI)
    if len(images) > MOST_PAGES:
        raise InputError(
            f"{document}: {len(images)} pages are too many; choose up to {MOST_PAGES} with --pages"
        )
    (stem,) = output_stems([document.expanduser()])
    out = (out or Path("outputs/inspect", f"{stem}.html")).expanduser()
    with _claimed(out).write() as staging:
        import torch

        from ucr.engine.defaults import defaults_of
        from ucr.model.loading import load_model
        from ucr.viewer.page import inspect_pages, render

        loaded = load_model(
            model,
            device=device,
            dtype=getattr(torch, dtype or "", None),
            image_mode=image_mode,
            forks=forks,
            kernels=kernels,
        )
        log.info("%s: %s", model, loaded.decoder.describe())
        images.render_at(dpi or defaults_of(loaded).dpi, password)
        try:
            data, incomplete = inspect_pages(loaded, images, max_page_tokens)
        except torch.OutOfMemoryError:
            raise InputError("the device is out of memory; choose fewer --pages") from None
        # The file may be shared with others, so its title leaves out local paths.
        title = f"{document.name or stem}, read by {Path(model).name}"
        (staging / out.name).write_text(render(data, title), encoding="utf-8", newline="\n")
    log.info("wrote %s (%.1f MB); open it in a browser", out, out.stat().st_size / 1e6)
    if incomplete:
        show_error(f"{document}: incomplete pages: {', '.join(map(str, incomplete))}")
        raise typer.Exit(1)


def _claimed(out: Path) -> Outputs:
    """Check, before any slow work, that writing `out` would not overwrite a file of the user's."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: the result is one HTML file; give -o a name that ends in .html")
    outputs = Outputs(out.parent, out.name)
    if out.exists() and out.name not in outputs.digests:
        raise InputError(f"{out} exists, and is not from ucr inspect; move it, or choose another -o")
    outputs.check()
    return outputs
