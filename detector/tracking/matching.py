"""Frame-to-frame association, which decides which detection continues which tracklet."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detector.core.arrays import Array, Pixels
from detector.core.boxes import areas, around
from detector.core.detections import NO_ID, Detections
from detector.core.overlaps import greatest, shared_areas, touching
from detector.tracking import appearance, kalman
from detector.tracking.assignment import best_pairs, gains_of
from detector.tracking.duplicates import distinct

# A detection needs the first share of its threshold to continue a tracklet, and the second to keep
# it from ending. Lower shares hold tracks through poor frames, but let them drift onto clutter.
WEAK, FIRM = 0.25, 0.4
# A strong box with a greater IoU with a weak one that continues a tracklet is a poor box of that
# object, and starts no other.
POOR_BOX = 0.4
LOST_SECONDS = 0.5  # A longer wait bridges more misses, but risks taking another object.
WEAK_NOISE = 2.5  # A weak box has this many times the variance of a strong one.
APPEARANCE_SECONDS = 2.0  # A longer average of an appearance is steadier, but adapts more slowly.
# A match's gain is its log density plus these terms. Only a positive gain is a match.
MATCH_BONUS = -2.0
APPEARANCE_WEIGHT = 6.0
WEAK_WEIGHT = 0.8  # This multiplies the log of a score's share of the threshold.
MISS_COST = 2.5  # This is charged for a tracklet that the last frame did not have.
CLASS_COST = 2.0  # Another class costs only this, as detectors call a car a truck now and then.


@dataclass(frozen=True, eq=False)
class Observed:
    """One frame's detections, weak ones too, with what they are matched on."""

    found: Detections
    strengths: Array
    """Each score as a share of its threshold. At 1 a detection is strong."""
    appearances: Array

    @staticmethod
    def of(
        parts: Sequence[Detections],
        thresholds: Sequence[float] = (0,),
        pixels: Pixels | None = None,
    ) -> "Observed":
        """Join `parts`, each with its own threshold. Without `pixels`, appearances are unknown."""
        kept, strengths = [], []
        for part, least in zip(parts, thresholds, strict=True):
            kept.append(part := part[part.scores >= WEAK * least] if least else part)
            strengths.append(np.minimum(part.scores / least, 1) if least else np.ones(len(part)))
        found = Detections.concatenate(kept)
        return Observed(found, np.concatenate(strengths), appearance.describe(pixels, found.boxes))

    def without_duplicates(self) -> "Observed":
        rows = distinct(self.found, np.minimum(self.strengths, 1) + self.found.scores / 1000)
        if len(rows) == len(self.found):
            return self
        return Observed(self.found[rows], self.strengths[rows], self.appearances[rows])

    @property
    def kinds(self) -> Array:
        """The detector's labels, whatever a classifier said."""
        first, labels = self.found.detected_as, self.found.labels
        return labels if first is None else np.where(first == "", labels, first)

    @cached_property
    def reliability(self) -> Array:
        """How far each appearance can be trusted: not at all if weak, and less if overlapped."""
        boxes, strong = self.found.boxes, self.strengths >= 1
        rows, _, shared = shared_areas(boxes, boxes[strong])
        overlapped = np.bincount(rows, shared, len(boxes)) / np.maximum(areas(boxes), 1e-9) - 1
        return np.asarray(strong * (1 - overlapped).clip(0.1, 1) ** 2)


_TRACKLET = np.dtype(
    [
        ("number", int),
        ("kind", int),
        ("seen", float),
        ("firm", float),
        ("state", float, (5, 4)),
        ("appearance", np.float32, (appearance.SIZE,)),
    ]
)


class Matcher:
    """A matcher links each frame's detections into tracklets.

    Strong detections start tracklets, and weak ones only continue them. A tracklet ends after
    `lost` seconds without a firm detection, but it always outlasts one miss. A greater `bonus`
    accepts worse matches, and an infinite `class_cost` keeps each tracklet to one class.
    """

    def __init__(
        self, lost: float = LOST_SECONDS, bonus: float = MATCH_BONUS, class_cost: float = CLASS_COST
    ) -> None:
        self._lost, self._bonus, self._class_cost, self._count = lost, bonus, class_cost, 0
        self._last = self._before_last = -np.inf
        self._tracklets = np.zeros(0, _TRACKLET)
        self._kinds: dict[str, int] = {}

    def match(self, time: float, seen: Observed) -> Array:
        """Take the next frame, and return the number of each detection's tracklet, or NO_ID."""
        old = self._tracklets[self._tracklets["firm"] >= min(time - self._lost, self._before_last)]
        numbers = np.full(len(seen.found), NO_ID)
        if len(numbers) and (len(old) or seen.strengths.max() >= 1):
            old = self._advanced(old, time, seen, numbers)
        self._tracklets, self._before_last, self._last = old, self._last, time
        return numbers

    def end(self, number: int) -> None:
        """End a tracklet, so that no later detection continues it."""
        self._tracklets["firm"][self._tracklets["number"] == number] = np.nan  # fails every test

    def _advanced(self, old: Array, time: float, seen: Observed, numbers: Array) -> Array:
        """Return the tracklets after this frame, and write each detection's one to `numbers`."""
        measurements, strong = kalman.measured(seen.found.boxes), seen.strengths >= 1
        noise = np.where(strong, 1, WEAK_NOISE)[:, None] * kalman.BOX_NOISE
        kinds = np.array([self._kinds.setdefault(k, len(self._kinds)) for k in seen.kinds.tolist()])
        ahead = kalman.predicted(old["state"], time - old["seen"][:, None])
        known = appearance.unit(old["appearance"])

        def gain(rows: Array, cols: Array) -> Array:
            gains = kalman.log_density(ahead[rows], measurements[cols], noise[cols])
            gains += APPEARANCE_WEIGHT * appearance.similarity(known[rows], seen.appearances[cols])
            gains += self._bonus + WEAK_WEIGHT * np.log(np.minimum(seen.strengths[cols], 1))
            gains -= MISS_COST * (old["seen"][rows] < self._last)
            return gains - np.where(old["kind"][rows] == kinds[cols], 0, self._class_cost)

        near = self._gated(ahead, measurements, seen)
        rows, cols = best_pairs(*near, gains_of(gain, *near))

        old["state"][rows] = kalman.updated(ahead[rows], measurements[cols], noise[cols])
        trust, fading = (
            seen.reliability[:, None],
            min((time - self._last) / APPEARANCE_SECONDS, 0.5),
        )
        weighted = trust * seen.appearances
        faded = (1 - fading * trust[cols]) * old["appearance"][rows]
        old["appearance"][rows] = faded + weighted[cols]
        old["seen"][rows] = old["firm"][rows[seen.strengths[cols] >= FIRM]] = time
        numbers[cols] = old["number"][rows]
        old["kind"][rows[strong[cols]]] = kinds[cols[strong[cols]]]
        fresh, held = (strong & (numbers == NO_ID)).nonzero()[0], cols[~strong[cols]]
        if len(fresh) and len(held):
            boxes = seen.found.boxes
            fresh = fresh[greatest(boxes[fresh], boxes[held]) <= POOR_BOX]
        if not len(fresh):
            return old
        new = np.zeros(len(fresh), _TRACKLET)
        numbers[fresh] = new["number"] = self._count + np.arange(len(new))
        new["kind"], new["seen"], new["firm"] = kinds[fresh], time, time
        new["state"], new["appearance"] = kalman.started(measurements[fresh]), weighted[fresh]
        self._count += len(new)
        return np.concatenate([old, new])

    def _gated(self, ahead: Array, measurements: Array, seen: Observed) -> tuple[Array, Array]:
        """Return the pairs of tracklet and detection that are near enough for a positive gain."""
        if not len(ahead):
            return np.zeros(0, np.intp), np.zeros(0, np.intp)
        best_similarity = APPEARANCE_WEIGHT * appearance.GREATEST_SIMILARITY
        most = self._bonus + best_similarity * seen.appearances.any()
        reach = kalman.reach(ahead, -most, WEAK_NOISE * kalman.BOX_NOISE)
        sides = np.exp(measurements[:, 2:].max(axis=1, keepdims=True))
        gates = around(measurements[:, :2], 2 * reach * sides)
        return touching(np.tile(ahead[:, 0, :2], 2), gates)
