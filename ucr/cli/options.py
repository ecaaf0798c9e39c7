"""The panels of `--help`, and the options that several commands have."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ucr.model.config import ImageMode, Kernels


def _option(panel: str, text: str, min: float | None = None) -> Any:
    return typer.Option(help=text, min=min, rich_help_panel=panel)


checking = partial(_option, "The check")
of_decoding = partial(_option, "Decoding")
limit = partial(_option, "Limits")
remote = partial(_option, "A model at a server, and a prompt of your own")
speed = partial(_option, "Speed (the output stays the same)")

Model = Annotated[str, typer.Option(help="A folder, a hub id, or granite-srswa.")]
Plugins = Annotated[
    list[Path] | None, typer.Option("--plugin", help="A Python file that defines the model's attention rule.")
]
PageRanges = Annotated[str | None, typer.Option(help="Pages to read, such as 3,5-9.")]
Password = Annotated[str | None, typer.Option(help="Password of locked PDFs.")]
Dpi = Annotated[
    int | None,
    typer.Option(min=18, max=1200, help="At which PDFs are rendered: 144, or 300 for Baidu's checkpoints."),
]
Mode = Annotated[
    ImageMode | None,
    typer.Option(help="Unlimited family: one view a page (tiny to large), or tiles too (gundam)."),
]
Forks = Annotated[
    bool | None, of_decoding("HPD-Parsing: decode a page's blocks side by side. By default as trained.")
]
MaxPageTokens = Annotated[
    int | None, of_decoding("Cut a page off at so many tokens. It can only lower the model's cap.", min=1)
]
Device = Annotated[str | None, typer.Option(help="Such as cpu or cuda:1; by default a GPU if any.")]
Dtype = Annotated[
    Literal["float32", "bfloat16"] | None, typer.Option(help="By default bfloat16 on CUDA, else float32.")
]
OcrModels = Annotated[
    Path | None, checking("A folder with PP-OCR's two ONNX models, in place of a download.")
]
Batch = Annotated[int | None, speed("Prompts at a time. By default as suits the device.", min=1)]
Memory = Annotated[
    float | None, speed("For the KV caches. By default most of a GPU's free memory, else 4.", min=0.001)
]
Backend = Annotated[
    Kernels, speed("The backend of attention. auto is triton on CUDA, else tiled; reference is slow.")
]
Graphs = Annotated[bool, speed("On a GPU, replay decode steps as CUDA graphs.")]
Workers = Annotated[
    int | None, speed("Processes for the check. By default up to 8 beside a GPU, else none.", min=0)
]
Style = Annotated[
    Literal["clean", "official"], typer.Option(help="Markdown for readers, or as benchmarks expect it.")
]
