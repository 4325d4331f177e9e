"""`--join` for records: makes one recording of those of several videos."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby

from detector.core.detections import NO_ID
from detector.core.errors import UsageError
from detector.results.records import Record
from detector.tracking.matching import Matcher, Observed

LINK_SECONDS = 1.0  # an object that is seen this near to both sides of a cut keeps its id
LINK_BONUS = 4.0  # motion alone must link them, so a worse match is taken than in tracking


def joined(files: Iterable[Iterator[Record]]) -> Iterator[Record]:
    """Each video starts where the one before it ends, and its ids are linked to that one's."""
    parts = (part for file in files for _, part in groupby(file, key=lambda each: each.source))
    recent, index, start, highest, name = deque[Record](), 0, 0.0, 0, ""
    for part in parts:
        first, step = next(part), 0.1
        if first.time is None or first.clock is not None:
            raise UsageError(f"--join is for videos, and {first.source} is a photo or was live.")
        name, linker = name or f"{first.source} and what follows", _Linker(recent, highest)
        for number, record in enumerate(chain([first], part)):
            time = round(start + (record.time or 0) - first.time, 6)
            step = time - (recent[-1].time or 0) if number else step
            record = linker.relabelled(replace(record, source=name, frame=index, time=time))
            recent.append(record)
            while time - (recent[0].time or 0) > LINK_SECONDS and len(recent) > 2:
                recent.popleft()
            index += 1
            yield record
        start, highest = time + step, linker.highest


class _Linker:
    """It gives one video's ids their numbers in the whole. `before` are the records before it."""

    def __init__(self, before: Iterable[Record], highest: int) -> None:
        self.highest, self._ids = highest, {NO_ID: NO_ID}
        self._matcher, self._until = Matcher(2 * LINK_SECONDS, LINK_BONUS), -1.0
        self._earlier: dict[int, int] = {}
        """The id of each tracklet that may go on across the cut."""
        last = math.inf
        for record in before:
            ids = () if record.found.ids is None else record.found.ids.tolist()
            self._earlier |= zip(self._tracklets(record), ids, strict=False)
            step, last = (record.time or 0) - last, record.time or 0
            self._until = last + max(LINK_SECONDS, 2 * step)

    def relabelled(self, record: Record) -> Record:
        if record.found.ids is None:
            return record
        ids, near_cut = record.found.ids.tolist(), (record.time or 0) <= self._until
        tracklets = self._tracklets(record) if near_cut else [NO_ID] * len(ids)
        for own, tracklet in zip(ids, tracklets, strict=True):
            if own not in self._ids:
                linked = self._earlier.get(tracklet, NO_ID)
                taken = linked == NO_ID or linked in self._ids.values()
                self._ids[own] = self.highest + 1 if taken else linked
                self.highest = max(self.highest, self._ids[own])
        return replace(record, found=record.found.with_columns(ids=[self._ids[x] for x in ids]))

    def _tracklets(self, record: Record) -> list[int]:
        return list(self._matcher.match(record.time or 0, Observed.of([record.found])).tolist())
