"""The `ucr serve` command, which puts a model behind HTTP."""

from typing import Annotated

import typer

from ucr.attention.rules import load_for_command
from ucr.cli.options import (
    Backend,
    Batch,
    Device,
    Dtype,
    Graphs,
    Memory,
    Model,
    OcrModels,
    Plugins,
    Workers,
    limit,
)
from ucr.engine.options import Decoding
from ucr.model.sources import DEFAULT_MODEL
from ucr.serve.options import Serving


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
