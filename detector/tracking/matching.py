"""From one frame to the next: which detection continues which tracklet."""

from dataclasses import dataclass
from functools import cached_property

import lap
import numpy as np

from detector.core.arrays import Array
from detector.core.boxes import covered
from detector.core.detections import NO_ID, Detections
from detector.tracking import appearance, kalman

# Shares of the threshold: the least that continues a tracklet, and that keeps it from ending.
WEAK, FIRM = 0.02, 0.4
LOST_SECONDS = 0.5
WEAK_NOISE = 2.5  # times the variance of a strong box
LOOK_SECONDS = 2.0  # over which a look is averaged
# A match's gain is its log density, and these. Only a positive gain is a match.
MATCH_BONUS = -2.0
LOOK_WEIGHT = 6.0
WEAK_WEIGHT = 0.8  # times the log of a score's share of the threshold
MISS_COST = 2.5  # for a tracklet that the last frame did not have


@dataclass(frozen=True, eq=False)
class Observed:
    """One frame's detections, weak ones too, with what they are matched on."""

    found: Detections
    strengths: Array
    """Scores over their threshold. From 1 a detection is strong."""
    looks: Array

    @staticmethod
    def plain(found: Detections) -> "Observed":
        """All strong, and of unknown looks."""
        count = len(found)
        return Observed(found, np.ones(count), np.zeros((count, appearance.SIZE), np.float32))

    @property
    def kinds(self) -> Array:
        """The detector's labels, whatever a classifier said."""
        first, labels = self.found.detected_as, self.found.labels
        return labels if first is None else np.where(first == "", labels, first)

    @cached_property
    def clearness(self) -> Array:
        """How far each look can be trusted: not if it is weak, and less if it is overlapped."""
        boxes, strong = self.found.boxes, self.strengths >= 1
        shared = covered(boxes, boxes[strong]).sum(axis=1) - 1
        return np.asarray(strong * (1 - shared).clip(0.1, 1) ** 2)


def best_pairs(gains: Array) -> tuple[Array, Array]:
    """The rows and columns, each used once, of the positive gains with the greatest sum."""
    positive = gains > 0
    rows, cols = np.flatnonzero(positive.any(axis=1)), np.flatnonzero(positive.any(axis=0))
    if not len(rows):
        return rows, cols
    chosen = lap.lapjv(-np.maximum(gains[rows[:, None], cols], 0), extend_cost=True)[1]
    kept = (chosen >= 0) & positive[rows, cols[chosen]]
    return rows[kept], cols[chosen[kept]]


_TRACKLET = np.dtype(
    [
        ("number", int),
        ("kind", int),
        ("seen", float),
        ("firm", float),
        ("state", float, (5, 4)),
        ("look", np.float32, (appearance.SIZE,)),
    ]
)


class Matcher:
    """Strong detections start tracklets, and weak ones only continue them. One ends after `lost`
    seconds without a firm detection, but it always outlasts one miss. A greater `bonus` accepts
    worse matches."""

    def __init__(self, lost: float = LOST_SECONDS, bonus: float = MATCH_BONUS) -> None:
        self._lost, self._bonus, self._count = lost, bonus, 0
        self._last = self._before_last = -np.inf
        self._tracklets = np.zeros(0, _TRACKLET)
        self._kinds: dict[str, int] = {}

    def match(self, time: float, seen: Observed) -> Array:
        """The number of each detection's tracklet, or NO_ID."""
        old = self._tracklets[self._tracklets["firm"] >= min(time - self._lost, self._before_last)]
        numbers = np.full(len(seen.found), NO_ID)
        if len(numbers) and (len(old) or seen.strengths.max() >= 1):
            old = self._advanced(old, time, seen, numbers)
        self._tracklets, self._before_last, self._last = old, self._last, time
        return numbers

    def end(self, number: int) -> None:
        self._tracklets = self._tracklets[self._tracklets["number"] != number]

    def _advanced(self, old: Array, time: float, seen: Observed, numbers: Array) -> Array:
        places, strong = kalman.measured(seen.found.boxes), seen.strengths >= 1
        noise = np.where(strong, 1, WEAK_NOISE)[:, None] * kalman.BOX_NOISE
        kinds = np.array([self._kinds.setdefault(k, len(self._kinds)) for k in seen.kinds.tolist()])
        ahead = kalman.predicted(old["state"], time - old["seen"][:, None])
        gains = kalman.log_density(ahead[:, None], places, noise)
        gains += LOOK_WEIGHT * appearance.likeness(appearance.unit(old["look"]), seen.looks)
        gains += self._bonus + WEAK_WEIGHT * np.log(np.minimum(seen.strengths, 1))
        gains -= MISS_COST * (old["seen"] < self._last)[:, None]
        rows, cols = best_pairs(gains * (old["kind"][:, None] == kinds))

        old["state"][rows] = kalman.updated(ahead[rows], places[cols], noise[cols])
        clear, fading = seen.clearness[:, None], min((time - self._last) / LOOK_SECONDS, 0.5)
        looks = clear * seen.looks
        old["look"][rows] = (1 - fading * clear[cols]) * old["look"][rows] + looks[cols]
        old["seen"][rows] = old["firm"][rows[seen.strengths[cols] >= FIRM]] = time
        numbers[cols] = old["number"][rows]
        if not len(fresh := (strong & (numbers == NO_ID)).nonzero()[0]):
            return old
        new = np.zeros(len(fresh), _TRACKLET)
        numbers[fresh] = new["number"] = self._count + np.arange(len(new))
        new["kind"], new["seen"], new["firm"] = kinds[fresh], time, time
        new["state"], new["look"] = kalman.started(places[fresh]), looks[fresh]
        self._count += len(new)
        return np.concatenate([old, new])
