"""Running a multi-page model at a server, which carries no KV-cache entries between requests.

A model that marks cut paragraphs is shown the page before its own ones and the page after them. What it
writes for those two is dropped. So every border is seen from both sides, and all requests are independent.
"""

from itertools import groupby
from typing import TYPE_CHECKING

from ucr.convert.chunks import Chunk, Planner
from ucr.convert.parts import REACH
from ucr.convert.surveying import Survey
from ucr.engine.client import Refused
from ucr.engine.horizon import has_horizon
from ucr.engine.options import CHUNK_PAGES
from ucr.engine.tasks import Task

if TYPE_CHECKING:
    from ucr.convert.reading import Reading


def overlapping_tasks(reading: "Reading") -> list[Task]:
    planner = Planner(reading.model, reading.decoding, pages=0)  # so that it shares no page's features
    count, length = len(reading.images), reading.decoding.chunk_pages
    length = (CHUNK_PAGES if length is None else length) or count
    return [_read(reading, planner, range(at, min(at + length, count))) for at in range(0, count, length)]


def _read(reading: "Reading", planner: Planner, indices: range) -> Task:
    for index in [index for index in indices if index in reading.unchecked]:
        yield from reading.read_page(index)
    # After a stop, the pages on two sides of a finished one must not be shown as neighbours.
    unread = [list(run) for is_done, run in groupby(indices, reading.entries.__contains__) if not is_done]
    for run in unread:
        own = []
        for survey in (yield from reading.survey_pages(run)):
            if survey.is_whole:
                own.append(survey)
            else:
                yield from reading.read_alone(survey)
        if own:
            yield from _read_between(reading, planner, own)


def _read_between(reading: "Reading", planner: Planner, own: list[Survey]) -> Task:
    """Request pages with their neighbours.

    If they don't fit or the reply is incomplete, request them again in halves, and finally one by one.
    """
    before, after = list[Survey](), list[Survey]()
    if has_horizon(reading.model.config) and reading.decoding.reuse:
        before = yield from reading.first_whole(range(own[0].index)[::-1][:REACH])
    if planner.looks_ahead:
        after = yield from reading.first_whole(range(own[-1].index + 1, len(reading.images))[:REACH])
    shown = before + own + after
    if len(shown) > 1 and planner.fitting(shown) == len(shown):
        call = yield planner.request(Chunk(shown, []), None)
        if call.error and not isinstance(call.error, Refused):
            raise call.error
        if call.pages:
            call.pages = call.pages[len(before) :]
            for check in (yield from reading.follow(call, own)):
                yield from reading.finish(check)
            return
    if len(own) == 1:
        yield from reading.read_alone(own[0])
    else:
        for half in (own[: len(own) // 2], own[len(own) // 2 :]):
            yield from _read_between(reading, planner, half)
