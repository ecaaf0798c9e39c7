"""Read and check the benchmarks' ground truth, and find the prediction for each unit."""

import json
from pathlib import Path, PureWindowsPath
from typing import Any

from pydantic import ValidationError

from data_synth.official_schema import GroundTruth, PageInfo, Region
from eval.scorer.chains import join_truncated
from eval.scorer.profiles import FORMULA, MATCHED_CATEGORIES, TABLE, Profile
from eval.scorer.records import Box, TrueBlock, Unit
from ucr.errors import InputError
from ucr.settings import field_error


def load_ground_truth(path: Path, profile: Profile) -> list[Unit]:
    """Load the units of a file in OmniDocBench's schema, or in MPDocBench's if the profile has documents."""
    try:
        records = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path of the ground truth") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON in UTF-8 ({error}); correct or restore the file") from None
    if not isinstance(records, list) or not records:
        raise InputError(f"{path}: expected a JSON list with an object for each page or document")
    units: dict[str, Unit] = {}
    for number, record in enumerate(records, 1):
        unit = unit_from_record(record, profile, f"{path}: record {number}")
        if units.setdefault(unit.stem, unit) is not unit:
            raise InputError(
                f"{path}: record {number}: page_info.image_path: an earlier record is also predicted "
                f"by {unit.stem}.md; give each its own name"
            )
    return list(units.values())


def unit_from_record(record: Any, profile: Profile, source: str = "ground truth") -> Unit:
    """Convert one record of a ground truth file to a unit. `source` names it in errors."""
    try:
        return _unit(GroundTruth.model_validate(record), profile)
    except ValidationError as errors:
        raise InputError(f"{source}: {field_error(errors)}") from None
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _unit(record: GroundTruth, profile: Profile) -> Unit:
    info = record.page_info
    if (info.images_list is not None) != profile.documents:
        kind, fix = ("pages", "omnidocbench") if profile.documents else ("documents", "mpdocbench")
        state = "missing" if profile.documents else "present"
        raise InputError(f"page_info.images_list is {state}, so this file holds {kind}; score it as {fix}")
    name = PureWindowsPath(info.image_path).name  # either slash separates
    if len(name) < 5:
        raise InputError(f"page_info.image_path should be a file name such as page.jpg, but is {name!r}")
    blocks = tuple(_block(block, index, info, profile) for index, block in enumerate(record.layout_dets))
    ids = {block.id for block in blocks}
    for end in (end for link in record.links("truncated") for end in link if end not in ids):
        raise InputError(f"extra.relation: no block has the anno_id {end!r}; correct or remove the relation")
    images = tuple(info.images_list or [info.image_path])
    unit = Unit(
        name,
        blocks,
        images,
        _labels(info.page_attribute),
        record.links("truncated"),
        record.links("parent_son"),
    )
    join_truncated(unit, profile)  # to refuse a split table without its whole now, and not after a long run
    return unit


def _block(block: Region, index: int, info: PageInfo, profile: Profile) -> TrueBlock:
    key, category = f"layout_dets[{index}]", block.category_type
    field = {FORMULA: "latex", TABLE: "html"}.get(category, "text")
    content = getattr(block, field)
    if content is None and category == TABLE:
        content = block.text  # where MarathonDocBench is reported to keep it
    if content is None and category in MATCHED_CATEGORIES and not block.ignore:
        raise InputError(f"{key}.{field} is missing; a block of the category {category} needs it")
    return TrueBlock(
        key if block.anno_id is None else block.anno_id,
        category,
        content or "",
        block.order,
        block.page_id if profile.documents else 1,
        _labels(block.attribute),
        _box(block, key, info) if profile.documents and category == "figure" else None,
        block.merged_html,
        bool(block.ignore),
    )


def _box(block: Region, key: str, info: PageInfo) -> Box:
    if block.poly is None or len(block.poly) != 8:
        raise InputError(f"{key}.poly should be the 8 coordinates of the figure's corners")
    page, sizes = block.page_id or 0, []
    for name, size in (("width", info.width), ("height", info.height)):
        if not isinstance(size, list) or not all(value > 0 for value in size):
            raise InputError(f"page_info.{name} should be a list with a positive number for each page")
        if not 1 <= page <= len(size):
            raise InputError(f"{key}.page_id should be from 1 to {len(size)}, but is {block.page_id}")
        sizes.append(size[page - 1])
    (width, height), poly = sizes, block.poly
    return poly[0] / width * 1000, poly[1] / height * 1000, poly[4] / width * 1000, poly[5] / height * 1000


def _labels(attributes: dict[str, Any] | None) -> tuple[str, ...]:
    """Format attributes as the official results do: "key: value", or the bare items of a list."""
    labels: list[str] = []
    for key, value in (attributes or {}).items():
        labels += map(str, value) if isinstance(value, list) else [f"{key}: {value}"]
    return tuple(dict.fromkeys(labels))


def find_prediction(folder: Path, unit: Unit) -> Path | None:
    """Return the first existing file among the names that the official scorers try."""
    bare = unit.stem.replace(".pdf", "")
    names = (f"{unit.stem}.md", f"{bare}.mmd", f"{bare}.md", f"{unit.name}.md")
    return next((folder / name for name in names if (folder / name).is_file()), None)
