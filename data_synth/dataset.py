"""A stored data set: a `DatasetDict` with the split `pages`, and samples that refer to its rows."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import datasets
from datasets import Dataset, DatasetDict, Features, List, Value
from PIL import Image

from ucr.document import Block
from ucr.errors import InputError
from ucr.files import read_json, replace_folder, write_json

FORMAT_VERSION = 1
MANIFEST = "ucr_data.json"

BLOCK = {
    "label": Value("string"),
    "text": Value("string"),
    "box": List(Value("int16")),
    "level": Value("int8"),
    "continues": Value("bool"),
    "appends": Value("bool"),
    "merges": Value("bool"),
}
PAGE = Features(
    image=datasets.Image(),
    width=Value("int32"),  # so that a sample's length in tokens is known without decoding its images
    height=Value("int32"),
    blocks=List(BLOCK),
    source=Value("string"),
    labeller=Value("string"),
)
SAMPLE = Features(pages=List(Value("int64")))


def page_row(image: Image.Image, blocks: Sequence[Block], source: str, labeller: str) -> dict[str, Any]:
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=1)
    return {
        "image": {"bytes": png.getvalue(), "path": None},
        "width": image.width,
        "height": image.height,
        "blocks": [block.to_dict() for block in blocks],
        "source": source,
        "labeller": labeller,
    }


def save_dataset(
    folder: Path,
    pages: Callable[[], Iterator[dict[str, Any]]],
    splits: Mapping[str, list[list[int]]],
    recipe: dict[str, Any],
) -> None:
    """`pages` yields results of `page_row`. An earlier data set in `folder` is replaced; nothing else is."""
    if folder.exists() and not (folder / MANIFEST).exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not a data set; choose another out=")
    datasets.disable_progress_bars()
    with replace_folder(folder) as partial, TemporaryDirectory(dir=partial) as scratch:
        parts = {
            "pages": Dataset.from_generator(pages, features=PAGE, cache_dir=scratch, fingerprint="pages")
        }
        parts |= {name: Dataset.from_dict({"pages": rows}, features=SAMPLE) for name, rows in splits.items()}
        DatasetDict(parts).save_to_disk(partial)
        write_json(partial / MANIFEST, {"format_version": FORMAT_VERSION, "recipe": recipe})


def load_dataset(folder: Path) -> DatasetDict:
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder}: no data set here; make one with `python -m data_synth +recipe=nano`")
    if (version := read_json(folder / MANIFEST).get("format_version")) != FORMAT_VERSION:
        raise InputError(f"{folder}: format version {version} is newer than this ucr reads; upgrade ucr")
    try:
        return datasets.load_from_disk(folder)
    except (OSError, ValueError) as error:
        raise InputError(f"{folder}: damaged data set ({error}); make or copy it again") from None
