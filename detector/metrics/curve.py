"""Precision, recall and false positives as the threshold falls, and the figures made of them."""

from dataclasses import dataclass

import numpy as np

from detector.core.arrays import Array

FPPI_POINTS = np.logspace(-2, 0, 9)


@dataclass(frozen=True, eq=False)
class Curve:
    """Counts of true and false positives, with one point per threshold, highest first."""

    thresholds: Array
    true_positives: Array
    false_positives: Array
    objects: int
    images: int

    @staticmethod
    def of(scores: Array, right: Array, objects: int, images: int) -> "Curve":
        """Build a curve. Equal scores make one point, so their order is immaterial."""
        order = np.argsort(-scores, kind="stable")
        scores, right = scores[order], right[order]
        last = np.diff(scores, append=-np.inf) != 0
        return Curve(scores[last], np.cumsum(right)[last], np.cumsum(~right)[last], objects, images)

    @staticmethod
    def at_hits(right: Array, objects: int, images: int) -> "Curve":
        """Build only the points that the envelope depends on, for detections in the order given.

        Minus its rank stands for each one's score.
        """
        ranks = np.flatnonzero(right)
        hits = np.arange(1, len(ranks) + 1)
        return Curve(-ranks, hits, ranks + 1 - hits, objects, images)

    @property
    def recall(self) -> Array:
        return np.asarray(self.true_positives / max(self.objects, 1))

    @property
    def precision(self) -> Array:
        return np.asarray(self.true_positives / (self.true_positives + self.false_positives))

    @property
    def fppi(self) -> Array:
        """The false positives per image."""
        return np.asarray(self.false_positives / self.images)

    @property
    def f1(self) -> Array:
        found = self.true_positives + self.false_positives
        return np.asarray(2 * self.true_positives / (found + self.objects))

    def points(self) -> Array:
        """Return rows of threshold, precision, recall and false positives per image."""
        return np.column_stack([self.thresholds, self.precision, self.recall, self.fppi])

    def area(self) -> float:
        """Return the average precision: the area under the precision envelope."""
        return float(np.diff(self.recall, prepend=0) @ self._envelope())

    def mean_precision(self, recalls: Array) -> float:
        """Return the precision envelope's mean at these recalls. One never reached counts as 0."""
        return float(np.append(self._envelope(), 0)[np.searchsorted(self.recall, recalls)].mean())

    def log_average_miss_rate(self) -> float:
        """Return the miss rate's geometric mean at nine points from 0.01 to 1 FPPI."""
        reached = np.searchsorted(self.fppi, FPPI_POINTS * (1 + 1e-12), side="right")
        missed = 1 - np.append(0, self.recall)[reached]
        return float(np.exp(np.log(np.maximum(missed, 1e-10)).mean()))

    def best_f1(self) -> dict[str, float] | None:
        """Return the point with the highest F1 score, or None if the curve is empty."""
        if not len(self.thresholds):
            return None
        columns = {"threshold": self.thresholds, "f1": self.f1}
        columns |= {"precision": self.precision, "recall": self.recall}
        return {name: float(column[self.f1.argmax()]) for name, column in columns.items()}

    def _envelope(self) -> Array:
        return np.maximum.accumulate(self.precision[::-1])[::-1]
