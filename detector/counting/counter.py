"""Counts one source's tracked objects at lines and in zones.

What happens is first only logged. It is tallied when a file ends, or a live source's interval does,
so that each object counts under the class that it turns out to have.
"""

import collections
import copy
import math
from collections.abc import Callable, Iterator, Sequence
from numbers import Real
from operator import itemgetter

import numpy as np

from detector.core.detections import Detections
from detector.core.errors import DetectError, UsageError
from detector.counting.crossings import Crossing, Key, TrackedObject, Visitor
from detector.counting.lines_and_zones import (
    INSET,
    WHOLE_PICTURE,
    Named,
    Point,
    Reach,
    Zone,
    outlines_of,
    require_distinct,
)
from detector.counting.tally import History, Row, Span, Tally, photo_row
from detector.results.records import UNKNOWN_SIDE, Record, require_frame
from detector.tracking.duplicates import distinct
from detector.tracking.tracker import GAP_SECONDS, GAP_STEPS, SETTLE_SECONDS, longest_gap

LEAST_INTERVAL = 0.1  # seconds
LIVE_INTERVAL = 60.0  # seconds, if none is given. A file is then one interval
# An object that is seen within this time of a source's start or end was there at that moment,
# unless it is at the picture's edge. A live source's tracks start later.
MISS_SECONDS, LIVE_MISS_SECONDS = 0.5, 1.0
NEAR_EDGE = 0.05  # of an object's height

Change = tuple[float, Visitor | None, Crossing | int]
"""At a time, a visitor's crossing, or 1 or -1 as it steps into a zone or out. With no visitor, 1 or
0 as a live source comes back or goes down."""


class Counter:
    """It counts tracked objects that cross `lines` or stand in `zones`, as `detect count` does.

    Both map names to coordinates; with neither, the whole picture is one zone. Each row covers
    `interval` seconds, or by default the whole time. Coordinates in per cent need the picture's
    `size`, as width and height. `labels` are classes that get rows even if none is seen.

    >>> tracker, counter = detector.Tracker(), detector.Counter(lines={"door": (200, 0, 200, 320)})
    >>> for time, frame in frames:
    ...     counter.update(tracker.update(model.detect(frame), time, frame), time)
    >>> [(row["name"], row["in"], row["out"]) for row in counter.rows()]
    [('door', 0, 1)]
    """

    def __init__(
        self,
        lines: Named = None,
        zones: Named = None,
        interval: float | None = None,
        size: tuple[int, int] | None = None,
        labels: Sequence[str] = (),
    ) -> None:
        if interval is not None and not (isinstance(interval, Real) and interval >= LEAST_INTERVAL):
            raise UsageError(
                f"The interval is at least {LEAST_INTERVAL} seconds, not {interval!r}."
            )
        if size is not None and not (np.shape(size) == (2,) and min(size) >= 1):
            raise UsageError(f"size is the picture's width and height, not {size!r}.")
        self.outlines, self._interval = outlines_of(lines, zones), interval
        self._size, self.labels, self._offset = size, dict.fromkeys(labels), 0.0
        self._needs_size = any(any(outline.shares) for outline in self.outlines)
        self.started = False

    def update(self, found: Detections, time: float) -> None:
        """Take what `Tracker.update` returned for one frame, and that frame's time in seconds."""
        require_frame(found, time, self._time if self.started else -math.inf)
        if len(found) and found.ids is None:
            raise DetectError("These detections have no ids. Give them to Tracker.update first.")
        if self._needs_size and not self._size:
            raise DetectError(
                "Coordinates with % need the picture's size: Counter(size=(640, 480))."
            )
        record = Record("", *(self._size or (UNKNOWN_SIDE,) * 2), found, None, float(time))
        if not self.started:
            self._start(record, None, tracked_live=True)
        self.push(record)

    def rows(self) -> list[Row]:
        """Return the table as it would be if the video ended now. Counting can go on afterwards."""
        if not self.started:
            return []
        ended = copy.deepcopy(self, {id(self._changes): list(self._changes)})
        ended.finish()
        self.warn()
        return list(ended.take_rows(finished=True))

    def for_source(
        self,
        first: Record,
        labels: Sequence[str],
        until: float | None,
        applies: Callable[[str], bool],
        started: float | None,
    ) -> "Counter":
        """Return a new counter with these lines and zones, for the source of this first record.

        `until` is the time at which the source will end, if that is known. `applies` says whether
        the text after an outline's `@` means this source. `started` is a file's clock time.
        """
        counter = copy.copy(self)
        counter.outlines = [
            each for each in self.outlines if not each.source or applies(each.source)
        ]
        counter.labels, counter._offset = dict.fromkeys(labels), started or 0.0
        counter._start(first, until, tracked_live=first.clock is not None)
        return counter

    def _start(self, first: Record, until: float | None, tracked_live: bool) -> None:
        require_distinct([(outline.name, "") for outline in self.outlines])
        self.source, self.size = first.source, (first.width, first.height)
        self.shapes = [each.within(*self.size) for each in self.outlines or [WHOLE_PICTURE]]
        self._live, self.timed = first.clock is not None, first.time is not None
        self.clock = self._live or bool(self._offset)
        """Its times are those of the clock on the wall."""
        self.tracks = 0
        self.visits: list[Row] = []
        """`take_rows` adds a row for each crossing and each stay."""
        self._time = self._opened = self._end = self._time_of(first)
        self._step, self._down, self._due, self._tracked_live = 0.0, False, False, tracked_live
        interval = self._interval or (LIVE_INTERVAL if self._live else math.inf)
        self.history = History(self.size)
        self.tally = Tally(self._time, interval, self.clock, self.history.sample)
        self.tally.require_few_intervals(
            until + self._offset if until and not self._live else self._time
        )
        self.inside = collections.Counter[Key]()
        """How many objects are in each zone now."""
        self.so_far = collections.Counter[tuple[str, str, bool]]()
        """The crossings so far, by line or zone, label, and whether they were inward."""
        self._objects: dict[int, TrackedObject] = {}
        self._present: set[Visitor] = set()
        self._changes: list[Change] = []
        self._stills: list[Row] = []
        self._reach = {shape.name: Reach(shape) for shape in self.shapes}
        self.started = True

    def push(self, record: Record) -> None:
        """Take the source's next record."""
        if not self.timed:
            self._stills += self._still(record)
            return
        now = self._time_of(record)
        if record.gap or self._down:
            self.tally.require_few_intervals(now)
            self.wait(now)
            self._note_watching(now, True)
            self._opened = now
        elif now > self._time:
            self.tally.require_few_intervals(2 * now - self._time)
            if self._tracked_live and not self._step:  # such a tracker reports no first frame
                self._opened = now
            self._step = now - self._time
        self._time = self._end = now
        self.labels |= dict.fromkeys(record.found.labels.tolist())
        boxes, feet = self._boxes_and_feet(record, record.found)
        self.history.add(feet, self._step)
        present = set[Visitor]()
        for each, box, point in zip(record.found, boxes, feet, strict=True):
            if each.id is not None:
                self._follow(each.id, each.frame_label or each.label, box, point, present)
        self._changes += [(now, v, 1 if v in present else -1) for v in present ^ self._present]
        self._present = present
        self.inside = collections.Counter(
            (visitor.name, visitor.votes.label) for visitor in present
        )
        lost = now - longest_gap(self._step) - SETTLE_SECONDS
        for number in [n for n, each in self._objects.items() if each.seen < lost]:
            self._leave(self._objects.pop(number))

    def wait(self, clock: float) -> None:
        """Note that the live source is down, and has been since its last frame."""
        if not self._down:
            self._end = self._time + self._last_step(clock - self._time)
            self._note_watching(self._end, False)
            self._cut_off()
        self._end = max(self._end, clock)

    def finish(self) -> None:
        if not self._down and self.timed:
            self._end = round(self._time + self._last_step(), 4)
            self._cut_off()
        for each in self._objects.values():
            self._leave(each)
        self._objects.clear()

    def take_rows(self, finished: bool) -> Iterator[Row]:
        """Hand over the rows of the intervals that have ended, or of all if it is `finished`."""
        yield from self._stills
        if self.timed and (finished or self._due or self._end >= self.tally.limit):
            for span in self._tallied(finished):
                yield from self._rows(span)

    def warn(self) -> bool:
        """Say, once, which lines and zones feet cannot reach. Return whether there are any."""
        return sum(reach.warn(self.source) for reach in self._reach.values()) > 0

    def totals(self) -> list[Row]:
        return self._rows(self.tally.total) if self.timed else self._stills

    def _tallied(self, finished: bool) -> Iterator[Span]:
        changes, self._changes, self._due = sorted(self._changes, key=itemgetter(0)), [], False
        lines = {shape.name for shape in self.shapes if not isinstance(shape, Zone)}
        for time, visitor, what in changes:
            yield from self.tally.advance(time)
            if visitor is None:
                yield from self.tally.watch(bool(what))
            elif isinstance(what, Crossing):
                self.tally.note(key := visitor.key(not finished), what)
                if what.stay is not None or visitor.name in lines:
                    self.visits.append(self.tally.visit(self.source, visitor.id, key, what))
            else:
                self.tally.inside[visitor.key(not finished)] += what
                self.tally.inside += collections.Counter()  # which drops the zeros
        yield from self.tally.advance(self._end)
        if finished:
            yield from self.tally.finish()

    def _rows(self, span: Span) -> list[Row]:
        return self.tally.rows(span, self.source, self.shapes, self.labels or [""])

    def _note_watching(self, time: float, watching: bool) -> None:
        self._changes.append((time, None, watching))
        self._down, self._due = not watching, True

    def _last_step(self, room: float = math.inf) -> float:
        """Return the time for which the last frame stands."""
        return max(min(self._step, room / 2), 1e-3)

    def _was_there(self, seconds_apart: float, at_edge: bool) -> bool:
        """Decide if an object seen this soon after the start, or before the end, was there."""
        if self._live:  # its first frames are not reported
            return seconds_apart <= max(LIVE_MISS_SECONDS, min(GAP_STEPS * self._step, GAP_SECONDS))
        return seconds_apart <= MISS_SECONDS * (not at_edge)

    def _cut_off(self) -> None:
        for each in self._objects.values():
            each.cut_off |= self._was_there(self._time - each.seen, each.at_edge)

    def _boxes_and_feet(
        self, record: Record, found: Detections
    ) -> tuple[list[list[float]], list[Point]]:
        """Scale them to the first record's size, because a stream may return at another."""
        width, height = self.size
        boxes = (found.boxes * ((width / record.width, height / record.height) * 2)).tolist()
        return boxes, [
            (min(max((x1 + x2) / 2, INSET), width - INSET), min(max(y2, INSET), height - INSET))
            for x1, _, x2, y2 in boxes
        ]

    def _still(self, record: Record) -> list[Row]:
        """In a photo nothing moves, so only a zone has a count."""
        found = record.found[distinct(record.found, record.found.scores)]
        self.labels |= dict.fromkeys(labels := found.labels.tolist())
        standing = list(zip(labels, self._boxes_and_feet(record, found)[1], strict=True))
        zones = [shape for shape in self.shapes if isinstance(shape, Zone)]
        self.inside = collections.Counter(
            (z.name, x) for z in zones for x, p in standing if z.distance(p) >= 0
        )
        return [
            photo_row(self.source, s.name, x, self.inside[s.name, x] if s in zones else None)
            for s in self.shapes
            for x in self.labels or [""]
        ]

    def _follow(
        self, number: int, label: str, box: list[float], feet: Point, present: set[Visitor]
    ) -> None:
        x1, y1, x2, y2 = box
        at_edge = min(x1, y1, self.size[0] - x2, self.size[1] - y2) <= NEAR_EDGE * (y2 - y1)
        if not (each := self._objects.get(number)):
            there_before = self._was_there(self._time - self._opened, at_edge)
            each = self._objects[number] = TrackedObject(number, self.shapes, there_before)
            self.tracks += 1
        each.seen, each.at_edge, each.cut_off = self._time, at_edge, False
        self._vote(each, label)
        for visitor, state in zip(each.visitors, each.states, strict=True):
            self._log(each, visitor, state.step(self._time, feet, y2 - y1))
            if state.inside:
                present.add(visitor)
            if self._reach[visitor.name].is_touched_by(box):
                each.touched[visitor.name] = y2 - y1

    def _vote(self, each: TrackedObject, label: str) -> None:
        before = each.votes.label
        each.votes.add(label)
        if each.votes.label != before:
            self.labels.setdefault(label)
            for (name, inward), number in each.crossings.items():
                self.so_far[name, before, inward] -= number
                self.so_far[name, label, inward] += number

    def _log(self, each: TrackedObject, visitor: Visitor, crossings: list[Crossing]) -> None:
        for crossing in crossings:
            self._changes.append((crossing.time, visitor, crossing))
            each.crossings[visitor.name, crossing.inward] += not crossing.cut_off
            self.so_far[visitor.name, each.votes.label, crossing.inward] += not crossing.cut_off

    def _leave(self, each: TrackedObject) -> None:
        for visitor, state in zip(each.visitors, each.states, strict=True):
            self._log(each, visitor, state.leave(each.cut_off))
            counted = any((visitor.name, inward) in each.crossings for inward in (True, False))
            self._reach[visitor.name].note(counted, each.touched.get(visitor.name))

    def _time_of(self, record: Record) -> float:
        return record.clock or self._offset + (record.time or 0.0)
