"""The calibration of every training method: true chances, a threshold and a held-out AP.

Each function takes out-of-fold results, and the images that those are of.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from detector.core.arrays import Array
from detector.core.sample import Sample
from detector.learn.calibration import fit_platt
from detector.metrics.curve import Curve
from detector.metrics.matching import IGNORED, Found, Truth
from detector.metrics.protocols import LabelScore, score
from detector.models.base import Detector

IN_REGION = 0.3  # a box this far inside an ignored box is no negative
PART = 0.7  # a box this far inside an object shows that object, and no other


def figures_of(results: list[LabelScore]) -> dict[str, Any]:
    """Summarise the results for a model's card."""
    results = [result for result in results if result.curve.objects] or results
    curves = {result.curve: result.ap for result in results}
    return {
        "protocol": "voc",
        "images": results[0].curve.images,
        "objects": sum(curve.objects for curve in curves),
        "ap": float(np.mean(list(curves.values()))),
        "ap_by_label": {result.label: result.ap for result in results},
        "log_average_miss_rate": float(np.mean([c.log_average_miss_rate() for c in curves])),
    }


def best_threshold(results: list[LabelScore], samples: Sequence[Sample]) -> float:
    """Return the threshold with the best F1 over all classes.

    Between two scores any would do. The choice is then the nearest to half of that F1, which is
    best for true chances (Lipton and others, 2014).
    """
    objects = sum(result.curve.objects for result in results)
    curve = Curve.of(*_judged(results, samples), objects, len(samples))
    if not curve.f1.any():
        return Detector.threshold
    best = int(curve.f1.argmax())
    high, low = np.append(curve.thresholds, 0)[best : best + 2]
    return float(
        f"{np.clip(curve.f1[best] / 2, low + (high - low) / 4, high - (high - low) / 4):.3g}"
    )


def counting_threshold(results: list[LabelScore], samples: Sequence[Sample]) -> float:
    """Return the threshold over which there are as many detections as there are objects."""
    objects = sum(result.curve.objects for result in results)
    ranked = np.concatenate(
        [[1], np.sort(_judged(results, samples)[0])[::-1], np.zeros(objects + 1)]
    )
    return float(ranked[objects : objects + 2].mean())


def fit_correction(results: list[LabelScore], samples: Sequence[Sample]) -> tuple[float, float]:
    """Fit the slope and offset that make these detections' log odds true (Platt scaling)."""
    chances, right = _judged(results, samples)
    chances = chances.clip(1e-300, 1 - 1e-15)
    return fit_platt(np.log(chances / (1 - chances)), right, (1.0, 0.0))


def known_only(results: list[LabelScore], samples: Sequence[Sample]) -> list[LabelScore]:
    """Score again without the detections that may be objects that nobody labelled."""
    if all(sample.exhaustive or not len(sample.boxes) for sample in samples):
        return results
    return [
        score(r.label, r.found[_is_known(r.found, samples)], r.truth, r.curve.images, "voc")
        for r in results
    ]


def _judged(results: list[LabelScore], samples: Sequence[Sample]) -> tuple[Array, Array]:
    """Return the scores of the detections known to be right or wrong, and which are right."""
    found = Found.joined([result.found for result in results])
    outcome = np.concatenate([result.outcomes for result in results])
    known = _is_known(found, samples) & (outcome != IGNORED)
    return found.scores[known], outcome[known] >= 0


def _is_known(found: Found, samples: Sequence[Sample]) -> Array:
    """Where labels are incomplete, a box away from all of them may well be right."""
    truth = Truth.of(samples)
    known = np.array([s.exhaustive or not len(s.boxes) for s in samples])[found.images]
    on_label = (found.nearest(truth)[0] > 0.5) | (found.nearest(truth, share=True)[0] > PART)
    return np.asarray(known | on_label)
