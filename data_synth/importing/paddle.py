"""Import what `save_to_json` of PP-OCR, PP-StructureV3 or PaddleOCR-VL wrote."""

from collections.abc import Iterator
from pathlib import PureWindowsPath

from data_synth.importing.pending import PendingPage
from data_synth.importing.records import Record, check
from data_synth.label.layout_results import LayoutResult
from data_synth.label.results import LineResult, PaddleResult
from ucr.errors import InputError

_LAYOUT_KEYS = {"parsing_res_list", "layout_det_res"}
KEYS = _LAYOUT_KEYS | {"rec_texts", "rec_polys", "dt_polys"}
MOVED_ROWS = (
    "restructure_pages has moved rows between its table and one on another page, and does not say which; "
    "save the results without it, or with merge_tables=False"
)


def pending_pages(record: Record) -> Iterator[PendingPage]:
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
    pending = PendingPage(
        record.locate("input_path", result.input_path, keep=1),
        result.labels,
        source=PureWindowsPath(result.input_path).name,
        labeller=f"{tool} (imported)",
        page=None if result.page_index is None else result.page_index + 1,
        is_machine_made=True,
    )
    if isinstance(result, LayoutResult):
        pending = pending._replace(tables=result.table_ids(), moved_to=result.moved_to())
    yield pending
