"""The names of a data set's files and the types of their columns."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

import pyarrow as pa
from PIL import Image

from ucr.errors import InputError
from ucr.store.files import read_json

FORMAT_VERSION = 3
MANIFEST = "ucr_data.json"
FILES = "files.json"  # the parts that hold this set's pages, which may lie in other sets
INDEX = "index.parquet"
PARTS = "pages"  # the folder of a set's own parts
SAMPLES = "samples"  # the folder with a file for each split
SPLITS = ("train", "eval")
DISAGREES = "disagrees"  # the tag of a page whose label contradicts its evidence

PageRow = dict[str, Any]

BLOCK = pa.struct(
    {
        "label": pa.string(),
        "text": pa.string(),
        "box": pa.list_(pa.int16()),
        "level": pa.int8(),
        "continues": pa.bool_(),
        "appends": pa.bool_(),
        "merges": pa.bool_(),
        "language": pa.string(),
    }
)
# What both a part and the index say of a page. Where they differ, the index is right.
DESCRIPTION = {
    "source": pa.string(),
    "labeller": pa.string(),
    "document": pa.string(),
    "number": pa.int32(),
    "tags": pa.list_(pa.string()),
}
HASHES = {"image_hash": pa.int64(), "label_hash": pa.int64()}
# With the size, a sample's length in tokens is known without decoding its images.
LABELS = {"width": pa.int32(), "height": pa.int32(), "blocks": pa.list_(BLOCK)}

LABEL_PART = pa.schema(LABELS | DESCRIPTION | HASHES)
PAGE_PART = pa.schema(
    {
        "image": pa.struct({"bytes": pa.binary(), "path": pa.string()}),
        **LABELS,
        **DESCRIPTION,
        **HASHES,
        "image_bytes": pa.int32(),
    },
    # This makes `datasets` and the hub's viewer decode the column.
    metadata={"huggingface": '{"info": {"features": {"image": {"_type": "Image"}}}}'},
)
# `image_row` and `label_row` count through the rows of all the set's parts, in the order of FILES.
PAGE_INDEX = pa.schema(
    {
        **DESCRIPTION,
        "split": pa.string(),
        "held_out": pa.bool_(),  # whether its document is; only a page that documents share can differ
        "image_row": pa.int64(),
        "label_row": pa.int64(),
        **HASHES,
        "tokens": pa.int32(),  # the tokens that it adds to a sample, if they were counted
    }
)
SAMPLE = pa.schema({"pages": pa.list_(pa.int64())})


def hash_image(image: Image.Image) -> int:
    """Hash the pixels in grey, so that neither the file format nor the colour mode matters."""
    grey = image if image.mode == "L" else image.convert("L")
    return hash_bytes(repr(image.size).encode(), grey.tobytes())


def hash_label(blocks: list[Mapping[str, Any]]) -> int:
    names = BLOCK.names
    return hash_bytes(repr([[block.get(name) for name in names] for block in blocks]).encode())


def hash_bytes(*pieces: bytes) -> int:
    digest = sha256()
    for piece in pieces:
        digest.update(piece)
    return int.from_bytes(digest.digest()[:8], signed=True)


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder}: no data set here; make one with `python -m data_synth`")
    manifest = read_json(folder / MANIFEST)
    if (version := manifest.get("format_version")) not in (2, FORMAT_VERSION):
        raise InputError(f"{folder}: format version {version} is unknown here; upgrade ucr, or make it again")
    mappings = manifest.get("recipe"), manifest.get("origin", {})
    if "digest" not in manifest or not all(isinstance(x, dict) for x in mappings):
        raise InputError(f"{folder / MANIFEST}: its recipe, origin or digest is damaged; restore the file")
    return manifest


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file or folder that turns out to be damaged, since Arrow's errors do not."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
        raise InputError(f"{path}: damaged data set ({error}); make or copy it again") from None
