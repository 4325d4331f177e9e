"""One object's dealings with one line or zone. It counts only once it is clearly across."""

from typing import NamedTuple

from detector.counting.places import Line, Point, Zone

MARGIN = 0.2  # of its height: how far past an edge its feet must be
DWELL_SECONDS = 1.0  # or, in a zone, for how long


class Passage(NamedTuple):
    time: float
    """When its feet were last on the edge."""
    inward: bool
    stay: float | None = None
    cut_off: bool = False
    """It did not go out: the source ended."""


class Crossing:
    def __init__(self, line: Line) -> None:
        self._line = line
        self._last: tuple[float, float, float] | None = None
        self._inside: bool | None = None
        """The side that it was last clearly on."""
        self._first = False
        self._crossed: float | None = None
        """When it last changed sides, unless that was round an end."""

    def step(self, time: float, feet: Point, height: float) -> Passage | None:
        along, across = self._line.coordinates(feet)
        if self._last and (across > 0) != (self._last[2] > 0):
            then, along_before, before = self._last
            share = before / (before - across)
            through = 0 <= along_before + share * (along - along_before) <= self._line.length
            self._crossed = then + share * (time - then) if through else None
        if self._last is None:
            self._first = across > 0
        self._last = time, along, across
        return self._arrive() if abs(across) >= MARGIN * height else None

    def leave(self, at_edge: bool) -> Passage | None:
        """Past a line near the picture's edge, there is no room to get clear of it."""
        return self._arrive() if at_edge and self._inside is not None else None

    def _arrive(self) -> Passage | None:
        assert self._last is not None
        before = self._first if self._inside is None else self._inside
        self._inside = self._last[2] > 0
        if before == self._inside or self._crossed is None:
            return None
        return Passage(self._crossed, self._inside)


class Visit:
    """An object that appears in a zone has come in, and one that vanishes there has gone out."""

    def __init__(self, zone: Zone) -> None:
        self._zone, self._time = zone, 0.0
        self.inside = False
        """Just now, however narrowly."""
        self._changed: float | None = None
        self._since: float | None = None
        """When its visit began."""

    def step(self, time: float, feet: Point, height: float) -> Passage | None:
        distance, margin, new = self._zone.distance(feet), MARGIN * height, self._changed is None
        if self._changed is None or (distance >= 0) != self.inside:
            self._changed, self.inside = time, distance >= 0
        self._time = time
        if self._since is not None:
            return self.leave(at_edge=False) if distance <= -margin else None
        deep = new or distance >= min(margin, self._zone.depth)
        if self.inside and (deep or time - self._changed >= DWELL_SECONDS):
            self._since = self._changed
            return Passage(self._since, inward=True)
        return None

    def leave(self, at_edge: bool) -> Passage | None:
        if self._since is None or self._changed is None:
            return None
        left = self._time if self.inside else self._changed
        since, self._since = self._since, None
        return Passage(left, False, left - since)
