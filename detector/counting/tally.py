"""Adds up the counts by interval for the table, and keeps a history for the plot and the map."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from detector.core.arrays import Array
from detector.core.errors import UsageError
from detector.counting.crossings import Crossing, Key
from detector.counting.lines_and_zones import Line, Point, Zone
from detector.results.records import clock_text

COLUMNS = ("source", "start", "end", "name", "label", "in", "out", "average", "peak", "stay")
VISIT_COLUMNS = ("source", "id", "label", "name", "start", "end", "direction", "stay")
MOST_INTERVALS = 1_000_000
HOUR = 3600
_LONGEST = 1e10  # seconds: a date cannot lie much further ahead

Row = dict[str, Any]

MOST_SAMPLES = 600
MAP_CELLS = 200  # along the picture's longer side


def photo_row(source: str, name: str, label: str, number: int | None) -> Row:
    """Return the row of a photo, which has only a zone's `number`. A line has None."""
    counts = {} if number is None else {"average": float(number), "peak": number}
    return dict.fromkeys(COLUMNS) | {"source": source, "name": name, "label": label} | counts


@dataclass
class Cell:
    inward: int = 0
    outward: int = 0
    seconds: float = 0.0
    """The time that objects spent inside, all together."""
    peak: int = 0
    stays: float = 0.0
    visits: int = 0


@dataclass
class Span:
    start: float
    end: float
    watched: float = 0.0
    """The seconds for which the source was up."""
    cells: defaultdict[Key, Cell] = field(default_factory=lambda: defaultdict(Cell))

    def hold(self, seconds: float, inside: Counter[Key]) -> None:
        self.watched += seconds
        for key, number in inside.items():
            cell = self.cells[key]
            cell.seconds, cell.peak = cell.seconds + number * seconds, max(cell.peak, number)

    def note(self, key: Key, crossing: Crossing) -> None:
        cell = self.cells[key]
        cell.inward += crossing.inward
        cell.peak = max(cell.peak, int(crossing.inward))  # it may have passed between two frames
        cell.outward += not (crossing.inward or crossing.cut_off)
        if crossing.stay is not None:
            cell.stays, cell.visits = cell.stays + crossing.stay, cell.visits + 1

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
    """It adds up what happens, in order of time. Intervals are counted from a file's start, or on a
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
        self._crossings: list[tuple[Key, Crossing]] = []

    def require_few_intervals(self, until: float) -> None:
        if (until - self.total.end) / self._interval > MOST_INTERVALS:
            raise UsageError(f"That makes over {MOST_INTERVALS:,} intervals. Choose longer ones.")

    def advance(self, time: float) -> Iterator[Span]:
        """Move on to `time`, and yield the intervals that end on the way."""
        while (now := self.total.end) < time:
            self.total.end = self._span.end = min(time, self.limit, self._due)
            if self._watching:
                for span in self._span, self.total:
                    span.hold(span.end - now, self.inside)
                self._add_crossings()
            if self.total.end >= self._due:
                self._due = self._sample(self.total)
            if self.total.end >= self.limit:
                yield from self._close()

    def watch(self, watching: bool) -> Iterator[Span]:
        """A live source goes down, or comes back. That ends the open interval."""
        self._watching = watching
        return self._close()

    def note(self, key: Key, crossing: Crossing) -> None:
        """Note a crossing. It counts in the next moment that is watched."""
        self._crossings.append((key, crossing))

    def finish(self) -> Iterator[Span]:
        self._add_crossings()
        self._sample(self.total)
        return self._close()

    def _close(self) -> Iterator[Span]:
        span, self._span = self._span, Span(self.total.end, self.total.end)
        self.limit = self._end_of_interval(self.total.end)
        return iter([span] if span.end > span.start or span.cells else [])

    def _add_crossings(self) -> None:
        for crossing in self._crossings:
            self._span.note(*crossing)
            self.total.note(*crossing)
        self._crossings.clear()

    def rows(
        self, span: Span, source: str, shapes: Sequence[Line | Zone], labels: Iterable[str]
    ) -> list[Row]:
        where = {"source": source, "start": self._shown(span.start), "end": self._shown(span.end)}
        return [
            where | {"name": shape.name, "label": label} | span.values(shape, label)
            for shape in shapes
            for label in labels
        ]

    def visit(self, source: str, number: int, key: Key, crossing: Crossing) -> Row:
        """Return the row for a line's crossing, or for the stay that a zone's crossing ends."""
        end, stay, way = crossing.time, crossing.stay, "in" if crossing.inward else "out"
        if stay is not None:
            way = (("out", "none"), ("both", "in"))[crossing.came_in][crossing.cut_off]
        times = self._shown(end - (stay or 0)), self._shown(end)
        values = source, number, key[1], key[0], *times, way, stay and round(stay, 2)
        return dict(zip(VISIT_COLUMNS, values, strict=True))

    def _shown(self, time: float) -> str | float:
        return clock_text(time) if self._clock else round(time, 3)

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


class History:
    """What the plot and the map show, in a fixed amount of memory."""

    def __init__(self, size: tuple[int, int]) -> None:
        rows, cols = (max(round(MAP_CELLS * side / max(size)), 1) for side in size[::-1])
        self.stood = np.zeros((rows, cols))
        """Seconds that feet spent in each cell of the picture."""
        self._scale = cols / size[0], rows / size[1]
        self._pitch = 0.05
        self._samples: list[tuple[float, float, dict[Key, tuple[int, int, float]]]] = []

    def add(self, feet: list[Point], seconds: float) -> None:
        for x, y in feet:
            self.stood[int(y * self._scale[1]), int(x * self._scale[0])] += seconds

    def sample(self, total: Span) -> float:
        """Note the counts so far. Return the time at which the next sample is due."""
        if len(self._samples) >= MOST_SAMPLES:  # they are running sums, so to thin them loses none
            self._samples, self._pitch = self._samples[::2], 2 * self._pitch
        sums = {key: (c.inward, c.outward, c.seconds) for key, c in total.cells.items()}
        self._samples.append((total.end, total.watched, sums))
        return total.end + self._pitch

    def times(self) -> Array:
        return np.array([time for time, _, _ in self._samples])

    def series(self, key: Key) -> Array:
        """Return rows of in and out so far, and of the number inside (NaN while it was down)."""
        sums = np.array([each.get(key, (0, 0, 0)) for _, _, each in self._samples], float).T
        watched = np.diff([seconds for _, seconds, _ in self._samples], prepend=0)
        known = watched > np.diff(self.times(), prepend=-np.inf) / 2
        sums[2] = np.diff(sums[2], prepend=0) / np.where(known, watched, np.nan)
        return sums
