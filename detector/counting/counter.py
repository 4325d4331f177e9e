"""From one source's tracked records to its counts.

What happens is first only logged. It is tallied when a file ends, or a live source's interval does,
so that each object counts under the class that it turns out to have.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import itemgetter

from detector.core.detections import NO_ID, Detections
from detector.counting.history import History
from detector.counting.objects import TrackedObject, Visitor
from detector.counting.passages import Passage
from detector.counting.places import INSET, Place, Point, Zone
from detector.counting.reach import Reach
from detector.counting.tally import COLUMNS, Key, Row, Span, Tally
from detector.results.records import Record
from detector.tracking.duplicates import distinct
from detector.tracking.tracker import GAP_SECONDS, GAP_STEPS, SETTLE_SECONDS, longest_gap

LIVE_INTERVAL = 60.0  # seconds, if none is given. A file is then one interval
# An object that is seen within this time of a source's start or end was there at that moment,
# unless it is at the picture's edge. A live source's tracks start later.
MISS_SECONDS, LIVE_MISS_SECONDS = 0.5, 1.0
NEAR_EDGE = 0.05  # of an object's height

Change = tuple[float, Visitor | None, Passage | int]
"""At a time, a visitor's passage, or 1 or -1 as it steps into a zone or out. With no visitor, 1 or
0 as a live source comes back or goes down."""


class Counts:
    """`until` is the time at which the source will end, if that is known."""

    def __init__(
        self,
        first: Record,
        labels: Sequence[str],
        places: Sequence[Place],
        interval: float | None,
        until: float | None = None,
    ) -> None:
        self.source, self.size = first.source, (first.width, first.height)
        self.shapes = [place.within(*self.size) for place in places]
        self.labels = dict.fromkeys(labels)
        self.clock, self.timed = first.clock is not None, first.time is not None
        self._time = self._opened = self._end = _time_of(first)
        self._step, self._down, self._due = 0.0, False, False
        interval = interval or (LIVE_INTERVAL if self.clock else math.inf)
        self.history = History(self.size)
        self.tally = Tally(self._time, interval, self.clock, self.history.sample)
        self.tally.require_few_intervals(until if until and not self.clock else self._time)
        self.inside = Counter[Key]()
        self.so_far = Counter[tuple[str, str, bool]]()
        """For captions: who is in each zone now, and the passages by place, label and direction."""
        self._objects: dict[int, TrackedObject] = {}
        self._present: set[Visitor] = set()
        self._changes: list[Change] = []
        self._stills: list[Row] = []
        self._reach = {shape.name: Reach(shape) for shape in self.shapes}

    def push(self, record: Record) -> None:
        if not self.timed:
            self._stills += self._still(record)
            return
        now = _time_of(record)
        if record.gap or self._down:
            self.tally.require_few_intervals(now)
            self.wait(now)
            self._note_watching(now, True)
            self._opened = now
        elif now > self._time:
            self.tally.require_few_intervals(2 * now - self._time)
            if self.clock and not self._step:  # the first scan may have had to compile
                self._opened = now
            self._step = now - self._time
        self._time = self._end = now
        self.labels |= dict.fromkeys(record.found.labels.tolist())
        boxes, feet = self._placed(record, record.found)
        self.history.add(feet, self._step)
        present = set[Visitor]()
        for each, box, place in zip(record.found.rows(), boxes, feet, strict=True):
            if each.get("id", NO_ID) != NO_ID:
                self._follow(
                    each["id"], each.get("frame_label", each["label"]), box, place, present
                )
        self._changes += [(now, v, 1 if v in present else -1) for v in present ^ self._present]
        self._present = present
        self.inside = Counter((visitor.place, visitor.votes.label) for visitor in present)
        lost = now - longest_gap(self._step) - SETTLE_SECONDS
        for number in [n for n, each in self._objects.items() if each.seen < lost]:
            self._leave(self._objects.pop(number))

    def wait(self, clock: float) -> None:
        """The live source is down, and has been since its last frame."""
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
        """Of the intervals that have ended, or of all if it is `finished`."""
        yield from self._stills
        if self.timed and (finished or self._due or self._end >= self.tally.limit):
            for span in self._tallied(finished):
                yield from self._rows(span)
            for reach in self._reach.values():
                reach.warn(self.source)

    def totals(self) -> list[Row]:
        return self._rows(self.tally.total) if self.timed else self._stills

    def _tallied(self, finished: bool) -> Iterator[Span]:
        changes, self._changes, self._due = sorted(self._changes, key=itemgetter(0)), [], False
        for time, visitor, what in changes:
            yield from self.tally.advance(time)
            if visitor is None:
                yield from self.tally.watch(bool(what))
            elif isinstance(what, Passage):
                self.tally.note(visitor.settled_key(), what)
            else:
                self.tally.inside[visitor.settled_key()] += what
                self.tally.inside += Counter()  # which drops the zeros
        yield from self.tally.advance(self._end)
        if finished:
            yield from self.tally.finish()

    def _rows(self, span: Span) -> list[Row]:
        return self.tally.rows(span, self.source, self.shapes, self.labels or [""])

    def _note_watching(self, time: float, watching: bool) -> None:
        self._changes.append((time, None, watching))
        self._down, self._due = not watching, True

    def _last_step(self, room: float = math.inf) -> float:
        """For how long the last frame stands."""
        return max(min(self._step, room / 2), 1e-3)

    def _was_there(self, seconds_apart: float, at_edge: bool) -> bool:
        """Whether an object seen this long after the start, or before the end, was there then."""
        if self.clock:  # its first frames are not reported
            return seconds_apart <= max(LIVE_MISS_SECONDS, min(GAP_STEPS * self._step, GAP_SECONDS))
        return seconds_apart <= MISS_SECONDS * (not at_edge)

    def _cut_off(self) -> None:
        for each in self._objects.values():
            each.cut_off |= self._was_there(self._time - each.seen, each.at_edge)

    def _placed(self, record: Record, found: Detections) -> tuple[list[list[float]], list[Point]]:
        """The boxes and their feet, at the first record's size: a stream may return at another."""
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
        placed = list(zip(labels, self._placed(record, found)[1], strict=True))
        zones = [shape for shape in self.shapes if isinstance(shape, Zone)]
        self.inside = Counter((z.name, x) for z in zones for x, p in placed if z.distance(p) >= 0)
        rows = []
        for shape in self.shapes:
            for label in self.labels or [""]:
                where = {"source": self.source, "name": shape.name, "label": label}
                number = self.inside[shape.name, label]
                counts = {"average": float(number), "peak": number} if shape in zones else {}
                rows.append(dict.fromkeys(COLUMNS) | where | counts)
        return rows

    def _follow(
        self, number: int, label: str, box: list[float], feet: Point, present: set[Visitor]
    ) -> None:
        x1, y1, x2, y2 = box
        at_edge = min(x1, y1, self.size[0] - x2, self.size[1] - y2) <= NEAR_EDGE * (y2 - y1)
        if not (each := self._objects.get(number)):
            there_before = self._was_there(self._time - self._opened, at_edge)
            each = self._objects[number] = TrackedObject(self.shapes, there_before)
        each.seen, each.at_edge, each.cut_off = self._time, at_edge, False
        self._vote(each, label)
        for visitor, progress in zip(each.visitors, each.progress, strict=True):
            self._log(each, visitor, progress.step(self._time, feet, y2 - y1))
            if progress.inside:
                present.add(visitor)
            if self._reach[visitor.place].is_touched_by(box):
                each.touched[visitor.place] = y2 - y1

    def _vote(self, each: TrackedObject, label: str) -> None:
        before = each.votes.label
        each.votes.add(label)
        if each.votes.label != before:
            self.labels.setdefault(label)
            for (place, inward), number in each.passages.items():
                self.so_far[place, before, inward] -= number
                self.so_far[place, label, inward] += number

    def _log(self, each: TrackedObject, visitor: Visitor, passages: list[Passage]) -> None:
        for passage in passages:
            self._changes.append((passage.time, visitor, passage))
            each.passages[visitor.place, passage.inward] += not passage.cut_off
            self.so_far[visitor.place, each.votes.label, passage.inward] += not passage.cut_off

    def _leave(self, each: TrackedObject) -> None:
        for visitor, progress in zip(each.visitors, each.progress, strict=True):
            self._log(each, visitor, progress.leave(each.cut_off))
            counted = any((visitor.place, inward) in each.passages for inward in (True, False))
            self._reach[visitor.place].note(counted, each.touched.get(visitor.place))


def _time_of(record: Record) -> float:
    return record.clock or record.time or 0.0
