"""Tracks: one object's sightings, the smooth path through them, and joins across gaps."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from detector.core.arrays import Array, Boxes
from detector.core.detections import NO_ID
from detector.tracking import appearance, kalman
from detector.tracking.assignment import best_pairs, gains_of
from detector.tracking.matching import CLASS_COST

# The standard deviation of the Gaussian over sightings. A wider one gives steadier boxes, but cuts
# corners.
SMOOTH_SECONDS = 0.1
WEAK_SHARE = 0.3  # In smoothing, a weak sighting has this share of a strong one's weight.
END_SECONDS = 1.5  # The state at a track's end is fitted to this many seconds of sightings.
# A join's gain is its log density plus these terms.
JOIN_APPEARANCE_WEIGHT = 4.0
NO_APPEARANCE_COST = 3.0  # Without appearances, the evidence of motion must be stronger.

_TIME = attrgetter("time")


class Sighting(NamedTuple):
    """One detection of a tracked object."""

    time: float
    box: list[float]
    score: float
    strong: bool
    extra: dict[str, Any]
    """The label and related columns. A weak sighting has those of the strong one before it."""


@dataclass(eq=False)
class Track:
    """One object's history, made of one or more tracklets."""

    kind: str
    """The detector's label for its first sighting."""
    born: float
    """The time of its first sighting."""
    tracklet: int
    """The number of its latest tracklet."""
    sightings: list[Sighting] = field(default_factory=list)
    """Its recent sightings, oldest first."""
    appearance: Array = field(default_factory=lambda: np.zeros(appearance.SIZE))
    evidence: int = 0
    """The number of its strong sightings."""
    votes: Counter[tuple[str, int]] = field(default_factory=Counter)
    """The number of strong sightings that had each label and class id."""
    last_strong: float = 0.0
    settled: bool = False
    """Whether it is known not to continue another track."""
    id: int = NO_ID

    def add(self, sighting: Sighting, histograms: Array, reliability: float) -> None:
        self.sightings.append(sighting)
        if sighting.strong:
            self.evidence, self.last_strong = self.evidence + 1, sighting.time
            self.appearance += reliability * histograms
            self.votes[sighting.extra["labels"], sighting.extra.get("class_ids", NO_ID)] += 1

    def absorb(self, later: "Track") -> None:
        """Append a later track. Evidence is not summed, so two unconfirmed tracks stay so."""
        self.sightings[self.index(later.born) :] = later.sightings
        self.appearance = self.appearance + later.appearance
        self.evidence = max(self.evidence, later.evidence)
        self.last_strong, self.tracklet = later.last_strong, later.tracklet
        self.votes += later.votes

    def index(self, time: float) -> int:
        """Return the index of the first sighting at or after `time`."""
        return bisect_left(self.sightings, time, key=_TIME)

    def forget_before(self, time: float) -> None:
        """Drop old sightings, except the one that a gap starts from and those `state_at` needs."""
        del self.sightings[: max(self.index(time - END_SECONDS) - 1, 0)]

    def state_at(self, end: float) -> Array:
        """Return the Kalman state at the track's first or last strong sighting.

        Time runs away from the other sightings, so at the first one it runs backwards.
        """
        near = [s for s in self.sightings if s.strong and abs(s.time - end) <= END_SECONDS]
        ages, boxes = np.array([abs(s.time - end) for s in near]), np.array([s.box for s in near])
        return kalman.fitted(ages, kalman.measured(boxes))

    def path(self, times: list[float]) -> Boxes:
        """Return a box for each time, smoothed by local linear regression and interpolated."""
        first, last = max(self.index(times[0]) - 1, 0), self.index(times[-1])
        knots = np.array([s.time for s in self.sightings[first : last + 1]])
        reach = 3 * SMOOTH_SECONDS
        near = self.sightings[self.index(knots[0] - reach) : self.index(knots[-1] + reach)]
        apart = (np.array([s.time for s in near]) - knots[:, None]) / SMOOTH_SECONDS
        weights = np.exp(-apart * apart / 2) * [1 if s.strong else WEAK_SHARE for s in near]
        weights /= weights.sum(axis=1, keepdims=True)
        mean = (weights * apart).sum(axis=1, keepdims=True)
        spread = (weights * (apart - mean) ** 2).sum(axis=1, keepdims=True) + 1e-6
        smooth = (weights * (1 - mean * (apart - mean) / spread)) @ [s.box for s in near]
        boxes = np.transpose([np.interp(times, knots, edge) for edge in smooth.T])
        return np.hstack([boxes[:, :2], np.maximum(boxes[:, 2:], boxes[:, :2])])


def best_joins(
    tracks: list[Track], heads: list[Track], gap: float, size: tuple[int, int]
) -> list[tuple[Track, Track]]:
    """Pair lost tracks (tails) with new ones (`heads`) that are likely to be the same object.

    A pair must be likelier than a new object is. `gap` is the most seconds between the two, and
    `size` is the picture's.
    """
    births = np.array([head.born for head in heads])
    latest = births.max()
    tails = [t for t in tracks if t.sightings[0].time <= t.last_strong < latest]
    gaps = births - np.array([tail.last_strong for tail in tails])[:, None]
    rows, cols = ((gaps > 0) & (gaps <= gap)).nonzero()
    if not len(rows):
        return []
    ends = np.array([tail.state_at(tail.last_strong) for tail in tails])
    starts = np.array([head.state_at(head.born) for head in heads])
    lost, new = (appearance.unit(np.array([t.appearance for t in each])) for each in (tails, heads))
    kinds = [np.array([track.kind for track in each]) for each in (tails, heads)]

    def gain(rows: Array, cols: Array) -> Array:
        alike = appearance.similarity(lost[rows], new[cols])
        gains = np.where(alike == 0, -NO_APPEARANCE_COST, JOIN_APPEARANCE_WEIGHT * alike)
        gains -= CLASS_COST * (kinds[0][rows] != kinds[1][cols])
        return np.asarray(gains + _motion_gain(ends[rows], starts[cols], gaps[rows, cols], size))

    rows, cols = best_pairs(rows, cols, gains_of(gain, rows, cols))
    return [(tails[row], heads[col]) for row, col in zip(rows, cols, strict=True)]


def _motion_gain(ends: Array, starts: Array, seconds: Array, size: tuple[int, int]) -> Array:
    """Return the mean log density of each start given its end, and of that end given the start."""
    apart = np.linalg.norm((ends - starts)[:, 0, :2], axis=-1)
    far, gains = apart > np.exp(ends[:, 0, 2:].max(axis=-1)), np.zeros(len(ends))
    for one, other in (ends, starts), (starts, ends):
        ahead = kalman.predicted(one, seconds[:, None])
        gains += kalman.log_density(ahead, other[:, 0], kalman.BOX_NOISE) / 2
        # What leaves the picture comes back, if at all, where it left.
        centres = ahead[:, 0, :2]
        gains[far & ((centres < 0) | (centres > size)).any(axis=-1)] = -np.inf
    return gains
