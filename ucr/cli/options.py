"""The options that several commands share, and the panels into which `--help` groups them."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ucr.model.config import ImageMode, Kernels


def _option(panel: str, text: str, min: float | None = None) -> Any:
    return typer.Option(help=text, min=min, rich_help_panel=panel)


checking = partial(_option, "Checking the output against the page")
of_decoding = partial(_option, "Decoding")
limit = partial(_option, "Limits")
remote = partial(_option, "Remote models and custom prompts")
speed = partial(_option, "Speed and memory (the output stays the same)")

Model = Annotated[str, typer.Option(help="The model to run, as a folder, a hub id or granite-srswa.")]
Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin",
        help="A Python file that defines the model's attention rule. Repeat the option for several files.",
    ),
]
PageRanges = Annotated[
    str | None, typer.Option(help="The pages to process, such as 3,5-9. The default is all pages.")
]
Password = Annotated[str | None, typer.Option(help="The password that opens encrypted PDFs.")]
Dpi = Annotated[
    int | None,
    typer.Option(
        min=18,
        max=1200,
        help="The resolution at which PDFs are rendered. The default is 144, or 300 for Baidu's "
        "Unlimited-OCR checkpoints.",
    ),
]
Mode = Annotated[
    ImageMode | None,
    typer.Option(
        help="How a model of the Unlimited-OCR family sees a page. The modes tiny to large are single "
        "views of rising resolution, and gundam adds tiles. The default depends on the checkpoint."
    ),
]
Forks = Annotated[
    bool | None,
    of_decoding(
        "Decode the blocks of a page as parallel branches, as HPD-Parsing does. By default the model "
        "decodes as it was trained."
    ),
]
MaxPageTokens = Annotated[
    int | None,
    of_decoding(
        "Cut a page off after this many output tokens. This can only lower the model's own limit.", min=1
    ),
]
Device = Annotated[
    str | None,
    typer.Option(help="The device to run on, such as cpu or cuda:1. The default is a GPU if there is one."),
]
Dtype = Annotated[
    Literal["float32", "bfloat16"] | None,
    typer.Option(
        help="The dtype to run the model in. The default is bfloat16 on CUDA and float32 elsewhere."
    ),
]
OcrModels = Annotated[
    Path | None,
    checking(
        "A folder with the two ONNX models of PP-OCR that the check uses. By default they are downloaded."
    ),
]
Batch = Annotated[
    int | None,
    speed(
        "The maximum number of prompts that are decoded together. The default is 256 on a GPU and 16 "
        "on a CPU.",
        min=1,
    ),
]
Memory = Annotated[
    float | None,
    speed(
        "The memory budget for all KV caches, in GB. The default is most of a GPU's free memory, or 4 "
        "on a CPU.",
        min=0.001,
    ),
]
Backend = Annotated[
    Kernels,
    speed(
        "The attention backend. With auto, ucr uses triton on CUDA and tiled elsewhere. The reference "
        "backend is dense and slow."
    ),
]
Graphs = Annotated[bool, speed("On a GPU, replay decode steps as CUDA graphs.")]
Workers = Annotated[
    int | None,
    speed(
        "The number of processes that run the check while decoding continues. The default is up to 8 "
        "with a GPU, and 0 on a CPU.",
        min=0,
    ),
]
Style = Annotated[
    Literal["clean", "official"],
    typer.Option(
        help="The style of the Markdown. Use clean for people to read, and official for the benchmarks' "
        "scorers."
    ),
]
