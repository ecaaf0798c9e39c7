"""The data set card, whose header tells `datasets.load_dataset` and the hub which files to read."""

import glob
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from ucr.dataset.format import INDEX, SAMPLES
from ucr.dataset.stored import Dataset

CARD = "README.md"
CARD_HEADER = ".huggingface.yaml"  # which `datasets` also reads; for a folder where the user has a README
SIGNATURE = "ucr made this data set"

MEANINGS = {
    "pages": "each page with its image and its blocks, in the order of `index`.",
    "index": "each page's document, tags and split, without its image and its blocks.",
    "samples": "the splits. A sample lists its pages by their rows in `index`.",
    "stored": "the stored pages that `image_row` of `index` points to. Some may not be in this set.",
    "relabelled": "new labels. Those of a page are row `label_row - len(stored)`, unless that is negative.",
}


def is_our_card(path: Path) -> bool:
    return SIGNATURE.encode() in path.read_bytes()


def card_header(data: Dataset, paths: Sequence[str], is_as_stored: bool) -> dict[str, Any]:
    """Build the card's YAML header from the parts' `paths`.

    `is_as_stored` means that the parts' rows are exactly the set's pages.
    """
    parts = list(zip(map(glob.escape, paths), data.pages.parts, strict=True))
    images = [path for path, part in parts if part.has_images]
    labels = [path for path, part in parts if not part.has_images]
    configs: dict[str, Mapping[str, Any]] = {
        "index": {"pages": INDEX},
        "samples": {
            split: f"{SAMPLES}/{split}.parquet" for split, found in data.samples.items() if len(found)
        },
    }
    # All configs of a card must have one file format, which rules out the Arrow files of version 2.
    if all(path.endswith(".parquet") for path in paths):
        if is_as_stored:
            configs = {"pages": {"pages": images}} | configs
        else:
            configs["stored"] = {"pages": images}
        if labels:
            configs["relabelled"] = {"pages": labels}
    entries: list[dict[str, Any]] = [
        {
            "config_name": name,
            # `datasets` keys its cache by this header, and would serve a set that has since been replaced.
            "description": data.manifest["digest"],
            "data_files": [{"split": split, "path": path} for split, path in files.items()],
        }
        for name, files in configs.items()
        if files
    ]
    entries[0]["default"] = True
    return {"task_categories": ["image-to-text"], "tags": ["ocr", "ucr"], "configs": entries}


def card_text(data: Dataset, header: dict[str, Any], refers_to_others: bool) -> str:
    samples = " and ".join(f"{len(samples):,} {split}" for split, samples in data.samples.items())
    lines = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---",
        f"# {len(data.pages):,} labelled pages",
        f"{SIGNATURE}, which has {samples} samples. `report.html` shows what it holds. "
        "`ucr.read_dataset(FOLDER)` yields each page with its image, blocks and split.",
        "`datasets.load_dataset(FOLDER)` opens the first of these configs; a second argument names another:",
        "\n".join(f"- `{x['config_name']}`: {MEANINGS[x['config_name']]}" for x in header["configs"]),
    ]
    if refers_to_others:
        lines.append(
            "Its images lie in other data sets, which `files.json` names. Before you publish it, "
            "make a copy that holds them: `ucr data +recipe=pack inputs=FOLDER out=COPY`."
        )
    return "\n\n".join(lines) + "\n"
