"""Counts by interval, and the table's rows."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from detector.core.errors import UsageError
from detector.counting.passages import Passage
from detector.counting.places import Line, Zone
from detector.results.records import clock_text

COLUMNS = ("source", "start", "end", "name", "label", "in", "out", "average", "peak", "stay")
MOST_INTERVALS = 1_000_000
HOUR = 3600
_LONGEST = 1e10  # seconds: a date cannot lie much further ahead

Row = dict[str, Any]
Key = tuple[str, str]
"""The name of a line or zone, and a label."""


@dataclass
class Cell:
    inward: int = 0
    outward: int = 0
    seconds: float = 0.0
    """That objects were inside, all together."""
    peak: int = 0
    stays: float = 0.0
    visits: int = 0


@dataclass
class Span:
    start: float
    end: float
    watched: float = 0.0
    """Seconds; none while a live source is down."""
    cells: defaultdict[Key, Cell] = field(default_factory=lambda: defaultdict(Cell))

    def hold(self, seconds: float, inside: Counter[Key]) -> None:
        self.watched += seconds
        for key, number in inside.items():
            cell = self.cells[key]
            cell.seconds, cell.peak = cell.seconds + number * seconds, max(cell.peak, number)

    def note(self, key: Key, passage: Passage) -> None:
        cell = self.cells[key]
        cell.inward += passage.inward
        cell.peak = max(cell.peak, int(passage.inward))  # it may have passed between two frames
        cell.outward += not (passage.inward or passage.cut_off)
        if passage.stay is not None:
            cell.stays, cell.visits = cell.stays + passage.stay, cell.visits + 1

    def values(self, shape: Line | Zone, label: str) -> dict[str, float | None]:
        cell = self.cells.get((shape.name, label), Cell())
        values: dict[str, float | None] = dict.fromkeys(COLUMNS[5:])
        if self.watched or cell.inward or cell.outward:
            values |= {"in": cell.inward, "out": cell.outward}
        if self.watched and isinstance(shape, Zone):
            values |= {"average": round(cell.seconds / self.watched, 3), "peak": cell.peak}
            values["stay"] = round(cell.stays / cell.visits, 2) if cell.visits else None
        return values


class Tally:
    """Adds up what happens, in order of time. Intervals are counted from a file's start, or on a
    `clock` from local midnight. `sample` gets the total, and says when it next wants it."""

    def __init__(
        self, start: float, interval: float, clock: bool, sample: Callable[[Span], float]
    ) -> None:
        self._interval, self._clock, self._sample = interval, clock, sample
        self.total, self._span = Span(start, start), Span(start, start)
        self.limit = self._end_of_interval(start)
        """When the open interval ends."""
        self.inside = Counter[Key]()
        """From now on, so many are in each zone."""
        self._watching, self._due = True, sample(self.total)
        self._passages: list[tuple[Key, Passage]] = []

    def require_few_intervals(self, until: float) -> None:
        if (until - self.total.end) / self._interval > MOST_INTERVALS:
            raise UsageError(f"That makes over {MOST_INTERVALS:,} intervals. Choose longer ones.")

    def advance(self, time: float) -> Iterator[Span]:
        """Up to `time`. It yields the intervals that end on the way."""
        while (now := self.total.end) < time:
            self.total.end = self._span.end = min(time, self.limit, self._due)
            if self._watching:
                for span in self._span, self.total:
                    span.hold(span.end - now, self.inside)
                self._place_passages()
            if self.total.end >= self._due:
                self._due = self._sample(self.total)
            if self.total.end >= self.limit:
                yield from self._close()

    def watch(self, watching: bool) -> Iterator[Span]:
        """A live source goes down, or comes back. That ends the open interval."""
        self._watching = watching
        return self._close()

    def note(self, key: Key, passage: Passage) -> None:
        """It counts in the next moment that is watched."""
        self._passages.append((key, passage))

    def finish(self) -> Iterator[Span]:
        self._place_passages()
        self._sample(self.total)
        return self._close()

    def _close(self) -> Iterator[Span]:
        span, self._span = self._span, Span(self.total.end, self.total.end)
        self.limit = self._end_of_interval(self.total.end)
        return iter([span] if span.end > span.start or span.cells else [])

    def _place_passages(self) -> None:
        for passage in self._passages:
            self._span.note(*passage)
            self.total.note(*passage)
        self._passages.clear()

    def rows(
        self, span: Span, source: str, shapes: Sequence[Line | Zone], labels: Iterable[str]
    ) -> list[Row]:
        start, end = (clock_text(t) if self._clock else round(t, 3) for t in (span.start, span.end))
        where = {"source": source, "start": start, "end": end}
        return [
            where | {"name": shape.name, "label": label} | span.values(shape, label)
            for shape in shapes
            for label in labels
        ]

    def _end_of_interval(self, time: float) -> float:
        if self._interval == math.inf:
            return math.inf
        if not self._clock:
            return round(self._next_multiple(time), 6)
        local = datetime.fromtimestamp(time)
        midnight = local.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
        if self._interval <= HOUR:
            return round(midnight.timestamp() + self._next_multiple(time - midnight.timestamp()), 6)
        # Longer ones go by the clock on the wall, so a day on which that changes is still one day.
        seconds = min(self._next_multiple((local - midnight).total_seconds()), _LONGEST)
        return (midnight + timedelta(seconds=seconds)).replace(fold=local.fold).timestamp()

    def _next_multiple(self, seconds: float) -> float:
        return (math.floor((seconds + 1e-4) / self._interval) + 1) * self._interval
