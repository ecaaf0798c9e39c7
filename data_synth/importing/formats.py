"""Detect a record's format from its fields."""

from data_synth.importing import benchmarks, markdown, paddle
from data_synth.importing.pending import PendingPage
from data_synth.importing.records import Record, refuse
from data_synth.rows import Dropped
from ucr.errors import InputError


def pages_of(record: Record) -> list[PendingPage | Dropped]:
    """Return an item for each page of the record, or a single one that says why the record is invalid."""
    if isinstance(record.value, dict) and isinstance(record.value.get("res"), dict):
        record = record._replace(value=record.value["res"])
    keys = record.value.keys() if isinstance(record.value, dict) else set()
    try:
        for reader in (paddle, benchmarks, markdown):
            if keys & reader.KEYS:
                return list(reader.pending_pages(record))
        raise InputError(
            "of no known format; it should be an object with image and markdown, with rec_texts or "
            "parsing_res_list (PaddleOCR), or with layout_dets (a benchmark's ground truth)"
        )
    except InputError as error:
        return [refuse(record.address.place, error)]
