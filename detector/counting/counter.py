"""From one source's tracked records to its counts."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from detector.core.detections import NO_ID
from detector.counting.history import History
from detector.counting.passages import Crossing, Visit
from detector.counting.places import INSET, Line, Place, Point, Zone
from detector.counting.tally import COLUMNS, Key, Row, Span, Tally
from detector.results.records import Record
from detector.tracking.tracker import SETTLE_SECONDS, longest_gap

LIVE_INTERVAL = 60.0  # seconds, if none is given. A file is then one interval
MISS_SECONDS = 1.0  # at a live source's end, an object unseen for less is still there
NEAR_EDGE = 0.05  # of an object's height


@dataclass
class _Object:
    dealings: list[Crossing | Visit]
    votes: Counter[str] = field(default_factory=Counter)
    label: str = ""
    """The one that it had most often."""
    seen: float = 0.0
    at_edge: bool = False


class Counts:
    def __init__(
        self, first: Record, labels: Sequence[str], places: Sequence[Place], interval: float | None
    ) -> None:
        self.source, self.size = first.source, (first.width, first.height)
        self.shapes = [place.within(*self.size) for place in places]
        self.labels = dict.fromkeys(labels)
        self.clock, self.timed = first.clock is not None, first.time is not None
        self._time, self._step = _time_of(first), 0.0
        interval = interval or (LIVE_INTERVAL if self.clock else math.inf)
        self.tally = Tally(self._time, interval, self.clock)
        self.history = History(self.size)
        self.inside = Counter[Key]()
        self._objects: dict[int, _Object] = {}
        self._down = False
        self._stills: list[Row] = []

    def push(self, record: Record) -> None:
        self.labels |= dict.fromkeys(record.found.labels.tolist())
        (width, height), boxes = self.size, record.found.boxes
        if (record.width, record.height) != self.size:  # a stream came back at another size
            boxes = boxes * ((width / record.width, height / record.height) * 2)
        feet = [
            (min(max((x1 + x2) / 2, INSET), width - INSET), min(max(y2, INSET), height - INSET))
            for x1, _, x2, y2 in boxes.tolist()
        ]
        if not self.timed:
            self._stills += self._still(record, feet)
            return
        now = _time_of(record)
        if record.gap or self._down:
            self.wait(now)
        elif now > self._time:
            self._step = now - self._time
            self.tally.advance(now, self.inside)
        self._time, self._down, self.inside = now, False, Counter()
        self.history.add(self.tally.total, feet, self._step)
        ids = [] if record.found.ids is None else record.found.ids.tolist()
        rows = zip(ids, record.found.labels.tolist(), boxes.tolist(), feet, strict=False)
        for number, label, box, place in rows:
            if number != NO_ID:
                self._follow(number, label, box, place)
        lost = now - longest_gap(self._step) - SETTLE_SECONDS
        for number in [n for n, each in self._objects.items() if each.seen < lost]:
            self._leave(self._objects.pop(number))

    def wait(self, clock: float) -> None:
        """The live source is down, and has been since its last frame."""
        if not self._down:
            self.tally.advance(self._time + self._last_step(clock - self._time), self.inside)
        self._down = True
        self.tally.advance(clock, None)

    def finish(self) -> None:
        if not self._down and self.timed:
            self.tally.advance(round(self._time + self._last_step(), 4), self.inside)
        for each in self._objects.values():
            self._leave(each, cut_off=each.seen >= self._time - MISS_SECONDS * self.clock)
        self._objects.clear()
        self.history.sample(self.tally.total)

    def take_rows(self, finished: bool) -> list[Row]:
        """Of the intervals that have ended."""
        spans = self.tally.take(finished)
        return self._stills + [row for span in spans for row in self._rows(span)]

    def totals(self) -> list[Row]:
        return self._rows(self.tally.total) if self.timed else self._stills

    def _rows(self, span: Span) -> list[Row]:
        return self.tally.rows(span, self.source, self.shapes, self.labels or [""])

    def _last_step(self, room: float = math.inf) -> float:
        """For how long the last frame stands."""
        return max(min(self._step, room / 2), 1e-3)

    def _still(self, record: Record, feet: list[Point]) -> list[Row]:
        """In a photo nothing moves, so only a zone has a count."""
        rows, labels = [], record.found.labels.tolist()
        for shape in self.shapes:
            zone = shape if isinstance(shape, Zone) else None
            for label in self.labels or [""]:
                row = dict.fromkeys(COLUMNS) | {
                    "source": self.source,
                    "name": shape.name,
                    "label": label,
                }
                if zone:
                    ours = (place for place, x in zip(feet, labels, strict=True) if x == label)
                    number = self.inside[zone.name, label] = sum(
                        zone.distance(p) >= 0 for p in ours
                    )
                    row |= {"average": float(number), "peak": number}
                rows.append(row)
        return rows

    def _follow(self, number: int, label: str, box: list[float], feet: Point) -> None:
        if number not in self._objects:
            dealings = [Crossing(s) if isinstance(s, Line) else Visit(s) for s in self.shapes]
            self._objects[number] = _Object(dealings)
        each, (x1, y1, x2, y2) = self._objects[number], box
        each.votes[label] += 1
        if each.votes[label] > each.votes[each.label]:
            each.label = label
        room = min(x1, y1, self.size[0] - x2, self.size[1] - y2)
        each.seen, each.at_edge = self._time, room <= NEAR_EDGE * (y2 - y1)
        for shape, dealing in zip(self.shapes, each.dealings, strict=True):
            if passage := dealing.step(self._time, feet, y2 - y1):
                self.tally.note((shape.name, each.label), passage)
            if isinstance(dealing, Visit) and dealing.inside:
                self.inside[shape.name, each.label] += 1

    def _leave(self, each: _Object, cut_off: bool = False) -> None:
        for shape, dealing in zip(self.shapes, each.dealings, strict=True):
            if passage := dealing.leave(each.at_edge and not cut_off):
                self.tally.note((shape.name, each.label), passage._replace(cut_off=cut_off))


def _time_of(record: Record) -> float:
    return record.clock or record.time or 0.0
