"""What `save_to_json` of PP-OCR, PP-StructureV3 or PaddleOCR-VL wrote."""

from collections.abc import Iterator
from pathlib import PureWindowsPath

from data_synth.importing.records import Draft, Record, check
from data_synth.label.results import LayoutResult, LineResult, PaddleResult
from ucr.errors import InputError

_LAYOUT_KEYS = {"parsing_res_list", "layout_det_res"}
KEYS = _LAYOUT_KEYS | {"rec_texts", "rec_polys", "dt_polys"}


def drafts(record: Record) -> Iterator[Draft]:
    value = record.value
    result: PaddleResult
    if value.keys() & _LAYOUT_KEYS:
        result = check(LayoutResult, value)
        tool = "PP-StructureV3" if "overall_ocr_res" in value else "PaddleOCR-VL"
    else:
        result, tool = check(LineResult, value), "PP-OCR"
    if not result.input_path:
        raise InputError(
            "input_path is missing, as it is when PaddleOCR reads an array; add the image's path"
        )
    path = record.locate("input_path", result.input_path, keep=1)
    source = PureWindowsPath(result.input_path).name
    page = None if result.page_index is None else result.page_index + 1
    source += f"#page={page}" if page else ""
    yield Draft(record.place, path, page, result.labels, source, f"{tool} (imported)", number=page or 1)
