"""Counts by interval, and the table's rows."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from typing import Any

from detector.core.errors import UsageError
from detector.counting.passages import Passage
from detector.counting.places import Line, Zone
from detector.results.records import clock_text

COLUMNS = ("source", "start", "end", "name", "label", "in", "out", "average", "peak", "stay")
MOST_INTERVALS = 1_000_000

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
        cell.outward += not (passage.inward or passage.cut_off)
        if passage.stay is not None:
            cell.stays, cell.visits = cell.stays + passage.stay, cell.visits + 1

    def values(self, shape: Line | Zone, label: str) -> dict[str, float | None]:
        cell = self.cells.get((shape.name, label), Cell())
        values: dict[str, float | None] = dict.fromkeys(COLUMNS[5:])
        if self.watched:
            values |= {"in": cell.inward, "out": cell.outward}
        if self.watched and isinstance(shape, Zone):
            values |= {"average": round(cell.seconds / self.watched, 3), "peak": cell.peak}
            values["stay"] = round(cell.stays / cell.visits, 2) if cell.visits else None
        return values


class Tally:
    """Intervals are counted from a file's start, or on a `clock` from local midnight."""

    def __init__(self, start: float, interval: float, clock: bool) -> None:
        self._interval, self._clock = interval, clock
        self.total = Span(start, start)
        self._spans: list[Span] = []
        """Those that are not yet taken."""
        self._passages: list[tuple[Key, Passage]] = []
        self._limit, self._down = start, False

    def advance(self, time: float, inside: Counter[Key] | None) -> None:
        """Up to `time`, so many were in each zone. None: nobody knows."""
        if (time - self.total.end) / self._interval + len(self._spans) > MOST_INTERVALS:
            raise UsageError(f"That makes over {MOST_INTERVALS:,} intervals. Choose longer ones.")
        while (now := self.total.end) < time:
            if now >= self._limit or self._down != (inside is None):
                self._limit, self._down = self._end_of_interval(now), inside is None
                self._spans.append(Span(now, now))
            self.total.end = self._spans[-1].end = min(time, self._limit)
            if inside is not None:
                for span in self._spans[-1], self.total:
                    span.hold(span.end - now, inside)
        self._place_passages()

    def note(self, key: Key, passage: Passage) -> None:
        self.total.note(key, passage)
        self._passages.append((key, passage))

    def take(self, finished: bool) -> list[Span]:
        """The spans that are complete, or all if it is `finished`."""
        self._place_passages()
        open_ = bool(self._spans) and self._spans[-1].end < self._limit and not finished
        taken = self._spans[: len(self._spans) - open_]
        del self._spans[: len(taken)]
        return taken

    def _place_passages(self) -> None:
        """Each in the span of its time or, if that is taken or unwatched, in the next."""
        waiting = []
        for key, passage in self._passages:
            first = max(bisect_right(self._spans, passage.time, key=attrgetter("start")) - 1, 0)
            later = (self._spans[k] for k in range(first, len(self._spans)))
            span = next((span for span in later if span.watched), None)
            if span and passage.time < self.total.end:
                span.note(key, passage)
            else:
                waiting.append((key, passage))
        self._passages = waiting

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
        zero = 0.0
        if self._clock:
            midnight = datetime.fromtimestamp(time).replace(
                hour=0, minute=0, second=0, microsecond=0
            )
            zero = midnight.timestamp()
        passed = math.floor((time - zero + 1e-4) / self._interval)
        return round(zero + (passed + 1) * self._interval, 6)
