"""Which classes are taken for which."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from detector.core.arrays import Array
from detector.core.detections import Detections
from detector.core.sample import Sample
from detector.metrics.curve import Curve
from detector.metrics.matching import WRONG, match_coco
from detector.metrics.protocols import ranked


def count_pairs(true: Array, predicted: Array, classes: int) -> Array:
    """(classes, classes) counts: a row for each true class, a column for each predicted one."""
    return np.bincount(true * classes + predicted, minlength=classes**2).reshape(classes, classes)


def confusion_rows(names: Sequence[str], counts: ArrayLike) -> list[list[object]]:
    """The matrix as a table with headings."""
    rows = [[name, *row] for name, row in zip(names, np.asarray(counts).tolist(), strict=True)]
    return [["true \\ predicted", *names], *rows]


def detection_confusion(
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    labels: Sequence[str],
    threshold: float,
) -> Array:
    """With one more row and column for the background. Boxes are matched whatever their class."""
    number, background = {label: n for n, label in enumerate(labels)}, len(labels)
    pairs = []
    for sample, found in zip(samples, detections, strict=True):
        truth = sample.select(np.isin(sample.labels, labels))
        found = ranked(found[(found.scores >= threshold) & np.isin(found.labels, labels)])
        missed = ~truth.ignore
        for label, match in zip(found.labels, match_coco(found.boxes, truth), strict=True):
            if match >= 0:
                pairs.append((number[truth.labels[match]], number[label]))
                missed[match] = False
            elif match == WRONG:
                pairs.append((background, number[label]))
        pairs += [(number[label], background) for label in truth.labels[missed]]
    true, predicted = np.array(pairs, np.intp).reshape(-1, 2).T
    return count_pairs(true, predicted, background + 1)


def roc(scores: Array, positive: Array) -> tuple[Array, Array, float]:
    """False and true positive rates from (0, 0) on, and the area under them."""
    curve = Curve.of(scores, positive, int(positive.sum()), len(scores))
    false_rate = np.append(0, curve.false_positives / max((~positive).sum(), 1))
    true_rate = np.append(0, curve.recall)
    return false_rate, true_rate, float(np.trapezoid(true_rate, false_rate))
