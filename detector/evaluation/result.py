"""The result of scoring one model or detections file."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from detector.core.arrays import Array
from detector.core.detections import Detections
from detector.core.sample import Sample
from detector.metrics.confusion import detection_confusion
from detector.metrics.matching import IGNORED
from detector.metrics.protocols import LabelScore
from detector.models.base import Detector


@dataclass(frozen=True, eq=False)
class Evaluation:
    name: str
    protocol: str
    samples: list[Sample]
    detections: list[Detections]
    by_label: list[LabelScore]
    min_sizes: Array
    """For each image, the height under which objects were not looked for. For a detections file,
    that under which none was found."""
    unreadable: list[str]
    """Why each image that was left out could not be read."""
    model: Detector | None = None
    """None for a detections file."""

    @property
    def threshold(self) -> float:
        return (self.model or Detector).threshold

    @property
    def images(self) -> int:
        return len(self.samples)

    @property
    def ap(self) -> float:
        """The average precision, as the mean over the classes."""
        return float(np.mean([score.ap for score in self.by_label]))

    @property
    def log_average_miss_rate(self) -> float:
        """The mean over the classes, with this protocol's matching."""
        return float(np.mean([score.curve.log_average_miss_rate() for score in self.by_label]))

    def confusion(self) -> tuple[list[str], Array]:
        """Return the classes and "background", and the counts of true (rows) against predicted."""
        return self._confusion

    @cached_property
    def _confusion(self) -> tuple[list[str], Array]:
        labels = [score.label for score in self.by_label]
        counts = detection_confusion(self.samples, self.detections, labels, self.threshold)
        return [*labels, "background"], counts

    @cached_property
    def counts(self) -> Array:
        """The true and the found number, at the threshold, as (classes, 2, images).

        Objects that are to be ignored are in neither number, whether or not they were found.
        """
        counts = np.zeros((len(self.by_label), 2, self.images), np.int32)
        for ours, score in zip(counts, self.by_label, strict=True):
            kept = (score.found.scores >= self.threshold) & (score.outcomes != IGNORED)
            ours[0] = np.bincount(score.truth.images[~score.truth.ignore], minlength=self.images)
            ours[1] = np.bincount(score.found.images[kept], minlength=self.images)
        return counts

    def metrics(self) -> dict[str, Any]:
        """Return what `metrics.json` holds."""
        labels: dict[str, dict[str, Any]] = {
            score.label: {
                "ap": score.ap,
                "log_average_miss_rate": score.curve.log_average_miss_rate(),
                "objects": score.curve.objects,
                "detections": len(score.found),
                "best_f1": score.curve.best_f1(),
                "count": _count_error(*counts),
            }
            for score, counts in zip(self.by_label, self.counts, strict=True)
        }
        metrics: dict[str, Any] = {
            "name": self.name,
            "protocol": self.protocol,
            "ap": self.ap,
            "log_average_miss_rate": self.log_average_miss_rate,
            "images": self.images,
            "negative_images": sum(not len(sample.boxes) for sample in self.samples),
            "unreadable_images": len(self.unreadable),
            "objects": sum(figures["objects"] for figures in labels.values()),
            "detections": sum(figures["detections"] for figures in labels.values()),
            "count": {"threshold": self.threshold} | _count_error(*self.counts.sum(axis=0)),
            "labels": labels,
        }
        if len(labels) > 1:
            names, counts = self.confusion()
            metrics["confusion"] = {
                "threshold": self.threshold,
                "labels": names,
                "counts": counts.tolist(),
            }
        return metrics


def _count_error(true: Array, found: Array) -> dict[str, float]:
    """Compare the number of objects in each image with the number found there."""
    errors = found - true
    return {
        "mean_absolute_error": float(np.abs(errors).mean()),
        "mean_error": float(errors.mean()),
        "exact": float((errors == 0).mean()),
    }
