"""The `ucr export` and `ucr verify` commands, which write and test checkpoints."""

import logging
from pathlib import Path
from typing import Annotated, Literal

import typer

from ucr.attention.rules import load_for_command
from ucr.cli.options import (
    Backend,
    Device,
    Dtype,
    Plugins,
)
from ucr.model.sources import DEFAULT_MODEL

log = logging.getLogger(__name__)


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
