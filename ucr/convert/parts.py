"""One part of a document, decoded in chunks that each start from the previous one's KV-cache entries."""

import logging
from collections import deque
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING

import torch

from ucr.convert.chunks import Chunk, Planner
from ucr.convert.surveying import Survey
from ucr.engine.horizon import Carry
from ucr.engine.request import Request
from ucr.engine.tasks import Task

if TYPE_CHECKING:
    from ucr.convert.reading import Reading

log = logging.getLogger(__name__)

REACH = 4  # pages beyond a border in which the neighbouring page is looked for, since some may be blank


class Part:
    """A run of pages that is independent of the other parts, so their order changes nothing."""

    def __init__(self, reading: "Reading", planner: Planner, indices: range, device: torch.device) -> None:
        self._reading, self._planner, self._indices, self._device = reading, planner, indices, device
        self._unsurveyed = deque(indices)
        self._upcoming: list[Survey] = []  # the next pages for chunks. The last may be of the next part.
        self._carry: Carry | None = None
        self._lacks_lead_in = reading.decoding.reuse
        self._lead_in_seconds = 0.0  # they count for the next page

    def read(self) -> Task:
        reading, indices = self._reading, self._indices
        yield from self._check_stored()
        if all(index in reading.entries for index in indices):
            return
        self._resume()
        while True:
            yield from self._survey_next_chunk()
            if not (chunk := self._planner.plan(self._upcoming, indices.stop)).own:
                break
            if self._lacks_lead_in:
                yield from self._lead_in()
            read = yield from self._read_chunk(chunk)
            del self._upcoming[:read]
            if reading.journal and (start := chunk.own[read - 1].index + 1) in indices:
                reading.journal.begin_chunk(indices, start, self._carry)
        if reading.journal:
            reading.journal.end_part(indices)

    def _check_stored(self) -> Task:
        """Check the pages that an earlier run decoded without the check."""
        reading = self._reading
        for index in [index for index in self._indices if index in reading.unchecked]:
            stored = reading.unchecked[index]
            yield from reading.read_page(index)
            if reading.entries[index].page.raw == stored.page.raw:  # its chunk may be gone through again
                reading.entries[index] = replace(reading.entries[index], script=stored.script)
            else:
                self._unsurveyed.remove(index)

    def _resume(self) -> None:
        reading = self._reading
        saved = reading.journal.chunk(self._indices, self._device) if reading.journal else None
        if saved is None:
            return
        start, carry = saved
        if all(index in reading.entries for index in range(self._indices.start, start)):
            self._unsurveyed = deque(index for index in self._unsurveyed if index >= start)
            self._carry, self._lacks_lead_in = carry, False

    def _survey_next_chunk(self) -> Task:
        """Survey pages until the next chunk is full.

        A page that must be cut into pieces is decoded here, alone, and the chunks skip it.
        """
        reading, unsurveyed, upcoming = self._reading, self._unsurveyed, self._upcoming
        while count := min(self._planner.lacking(upcoming), len(unsurveyed)):
            for survey in (yield from reading.survey_pages([unsurveyed.popleft() for _ in range(count)])):
                if survey.is_whole:
                    upcoming.append(survey)
                elif survey.index not in reading.entries:
                    yield from reading.read_alone(survey)
            if upcoming and not unsurveyed and self._planner.looks_ahead:
                after = range(self._indices.stop, len(reading.images))
                upcoming += yield from reading.first_whole(after[:REACH])

    def _lead_in(self) -> Task:
        """Decode the page before the part as a chunk of its own, and keep only its carry.

        The part's first page then sees the text that it may continue, as it would in one chain of chunks.
        """
        self._lacks_lead_in, start = False, self._indices.start
        if before := (yield from self._reading.first_whole(range(start)[::-1][:REACH])):
            generation = yield self._request(self._planner.plan(before + self._upcoming, start), [])
            while not generation.is_done:
                yield None
            if generation.error:
                raise generation.error
            self._carry, generation.carry = generation.carry, None
            self._lead_in_seconds = generation.pages[0].seconds

    def _read_chunk(self, chunk: Chunk) -> Task:
        """Decode a chunk, and return how many of its pages were finished."""
        reading, entries = self._reading, self._reading.entries
        scripts = list(
            takewhile(bool, (entries[x.index].script if x.index in entries else [] for x in chunk.own))
        )
        generation = yield self._request(chunk, scripts)
        generation.seconds, self._lead_in_seconds = generation.seconds + self._lead_in_seconds, 0.0
        checks = yield from reading.follow(generation, chunk.own[len(scripts) :])
        if not (scripts or generation.pages):  # the first page needs the whole context
            generation = yield self._request(Chunk(chunk.own[:1], []), [])
            checks = yield from reading.follow(generation, chunk.own[:1])
        self._carry, generation.carry = generation.carry, None
        for check in checks:
            yield from reading.finish(check)
        if (read := len(scripts) + len(generation.pages)) < len(chunk.own):
            last = reading.images.numbers[chunk.own[read - 1].index]
            log.warning("the model stopped after page %d; it begins afresh at the next", last)
        return read

    def _request(self, chunk: Chunk, scripts: list[list[int]]) -> Request:
        """Build a chunk's request, giving up the carry so that it is freed once the cache has it."""
        carry, self._carry = self._carry, None
        return self._planner.request(chunk, carry, scripts)
