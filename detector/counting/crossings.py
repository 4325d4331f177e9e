"""Decides when an object has crossed a line, or has entered or left a zone.

A crossing counts once the object's feet are clearly past the edge. Where an object appears or
vanishes, it is taken to be on the side that it was seen on.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from detector.core.arrays import Array
from detector.counting.lines_and_zones import Line, Point, Zone

MARGIN = 0.2  # of its height: how far past an edge its feet must be
DWELL_SECONDS = 1.0  # or, in a zone, for how long
OPPOSITE = -0.1  # two edges face away from each other if their normals' product is under this

Key = tuple[str, str]
"""The name of a line or zone, and a label."""


class Crossing(NamedTuple):
    """An object has passed over a line, or over the edge of a zone."""

    time: float
    """When its feet were last on the edge."""
    inward: bool
    stay: float | None = None
    cut_off: bool = False
    """It did not go out: the source ended."""
    came_in: bool = False
    """The stay that this ends began with a crossing, and not before the source did."""


class LineState:
    """Where one object stands in relation to one line."""

    inside = False
    """Nothing is in a line."""

    def __init__(self, line: Line) -> None:
        self._line = line
        self._last: tuple[float, float, float] | None = None
        self._side: bool | None = None
        """The side that it was last clearly on."""
        self._first = False
        self._crossed: float | None = None
        """When it last changed sides, unless that was round an end."""

    def step(self, time: float, feet: Point, height: float) -> list[Crossing]:
        along, across = self._line.coordinates(feet)
        if self._last and (across > 0) != (self._last[2] > 0):
            then, along_before, before = self._last
            share = before / (before - across)
            through = 0 <= along_before + share * (along - along_before) <= self._line.length
            self._crossed = then + share * (time - then) if through else None
        if self._last is None:
            self._first = across > 0
        self._last = time, along, across
        return self._arrive() if abs(across) >= MARGIN * height else []

    def leave(self, cut_off: bool) -> list[Crossing]:
        """An object that was never clear of the line has only lingered at it."""
        return [] if self._side is None else self._arrive()

    def _arrive(self) -> list[Crossing]:
        assert self._last is not None
        before = self._first if self._side is None else self._side
        self._side = self._last[2] > 0
        if before == self._side or self._crossed is None:
            return []
        return [Crossing(self._crossed, self._side)]


class ZoneState:
    """Where one object stands in relation to one zone.

    An object that appears in the zone has come in, unless it was `there_before` the count began.
    One that vanishes there has gone out.
    """

    def __init__(self, zone: Zone, there_before: bool) -> None:
        self._zone, self._there_before = zone, there_before
        self.inside = False
        """Whether its feet are in the zone just now, however narrowly."""
        self._last: tuple[float, Point, float] | None = None
        """Its time, its feet and their distance from the edge."""
        self._changed = 0.0
        """When `inside` last changed."""
        self._came_in = False
        self._since: float | None = None
        """When its visit began."""
        self._entry: tuple[float, Array] | None = None
        """When it first stepped in since it was clearly outside, and that edge's normal."""
        self._passed: float | None = None
        """When it left again, if it had gone through."""

    def step(self, time: float, feet: Point, height: float) -> list[Crossing]:
        distance, margin, new = self._zone.distance(feet), MARGIN * height, self._last is None
        deep = min(margin, self._zone.depth)
        if self._since is None:
            self._follow_path(time, feet, distance, deep)
        if new or (distance >= 0) != self.inside:
            self._changed, self.inside = time, distance >= 0
        self._last = time, feet, distance
        if distance <= -margin:
            return self.leave(cut_off=False)
        stays = new or distance >= deep or time - self._changed >= DWELL_SECONDS
        if self._since is None and self.inside and stays:
            self._since, self._came_in = self._changed, not (new and self._there_before)
            return [Crossing(self._since, inward=True)] * self._came_in
        return []

    def leave(self, cut_off: bool) -> list[Crossing]:
        assert self._last is not None
        came, went = self._since, self._last[0] if self.inside else self._changed
        crossings = []
        if came is None and (self.inside or (self._entry and self._passed is not None)):
            came = self._changed if self.inside or not self._entry else self._entry[0]
            went = went if self.inside or self._passed is None else self._passed
            crossings.append(Crossing(came, inward=True))
        if came is not None:
            came_in = self._came_in or bool(crossings)
            crossings.append(Crossing(went, False, went - came, cut_off and self.inside, came_in))
        self._since = self._entry = self._passed = None
        return crossings

    def _follow_path(self, time: float, feet: Point, distance: float, deep: float) -> None:
        """A narrow zone may lie between two frames' feet. An object has gone through if it leaves
        by an edge that faces away from the one that it came by, or if its path went `deep`."""
        if self._last is None:
            return
        then, start, start_distance = self._last
        if abs(start_distance) + abs(distance) > math.dist(start, feet) + 1e-3:
            return  # too far from the edge to have met it
        step, entered = np.subtract(feet, start), 0.0
        for share, normal in self._zone.edges_met(start, feet):
            when = then + share * (time - then)
            if step @ normal < 0:
                self._entry, entered = self._entry or (when, normal), share
            elif self._entry:
                x, y = start + step * (entered + share) / 2
                through = normal @ self._entry[1] < OPPOSITE or self._zone.distance((x, y)) >= deep
                self._passed = when if through else None


@dataclass(slots=True)
class Votes:
    """How often an object was called each thing."""

    counts: Counter[str] = field(default_factory=Counter)
    label: str = ""
    """The label that it has had most often."""

    def add(self, label: str) -> None:
        self.counts[label] += 1
        if self.counts[label] > self.counts[self.label]:
            self.label = label


@dataclass(slots=True, eq=False)
class Visitor:
    """One object at one line or zone."""

    name: str
    id: int
    votes: Votes
    counted_as: str | None = None

    def key(self, settle: bool) -> Key:
        """With `settle` its class is fixed from now on, so what came in as a car goes out as one.
        That is for a live source, whose rows are written before all the votes are in."""
        label = self.votes.label if self.counted_as is None else self.counted_as
        self.counted_as = label if settle else self.counted_as
        return self.name, label


class TrackedObject:
    """All that a counter knows of one track."""

    def __init__(self, number: int, shapes: Sequence[Line | Zone], there_before: bool) -> None:
        self.votes = Votes()
        self.visitors = [Visitor(shape.name, number, self.votes) for shape in shapes]
        self.states = [
            LineState(s) if isinstance(s, Line) else ZoneState(s, there_before) for s in shapes
        ]
        self.crossings = Counter[tuple[str, bool]]()
        """Its crossings so far, by the line's or zone's name and whether they were inward."""
        self.touched: dict[str, float] = {}
        """The lines and zones that its box has reached, each with its height there."""
        self.seen, self.at_edge = 0.0, False
        self.cut_off = False
        """It was last seen as the source went down."""
