"""Confusion matrices, and the ROC curve."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from detector.core.arrays import Array
from detector.core.detections import Detections
from detector.core.sample import Sample
from detector.metrics.curve import Curve
from detector.metrics.matching import IGNORED, Found, Truth, match_coco


def count_pairs(true: Array, predicted: Array, classes: int) -> Array:
    """Return the confusion matrix: a row per true class, and a column per predicted one."""
    return np.bincount(true * classes + predicted, minlength=classes**2).reshape(classes, classes)


def confusion_rows(names: Sequence[str], counts: ArrayLike) -> list[list[object]]:
    """Return a confusion matrix as the rows of a table with headings."""
    rows = [[name, *row] for name, row in zip(names, np.asarray(counts).tolist(), strict=True)]
    return [["true \\ predicted", *names], *rows]


def detection_confusion(
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    labels: Sequence[str],
    threshold: float,
) -> Array:
    """Return the confusion matrix of detections, with a last row and column for the background.

    Boxes are matched whatever their class.
    """
    truth, found = Truth.of(samples), Found.of([x[x.scores >= threshold] for x in detections])
    truth = truth[np.isin(truth.labels, labels)]
    found = found[np.isin(found.labels, labels)].ranked()
    number, background = {label: n for n, label in enumerate(labels)}, len(labels)
    true, said = (np.array([number[x] for x in t.labels.tolist()], int) for t in (truth, found))
    matches, missed = match_coco(found, truth), ~truth.ignore
    missed[matches[matches >= 0]] = False
    rows = np.append(np.append(true, background)[matches[matches != IGNORED]], true[missed])
    columns = np.append(said[matches != IGNORED], np.full(missed.sum(), background))
    return count_pairs(rows, columns, background + 1)


def roc(scores: Array, positive: Array) -> tuple[Array, Array, float]:
    """Return the false and true positive rates, starting at (0, 0), and the area under them."""
    curve = Curve.of(scores, positive, int(positive.sum()), len(scores))
    false_rate = np.append(0, curve.false_positives / max((~positive).sum(), 1))
    true_rate = np.append(0, curve.recall)
    return false_rate, true_rate, float(np.trapezoid(true_rate, false_rate))
