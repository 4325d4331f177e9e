"""Errors by kind, and the AP that fixing each kind alone would gain.

After Hoiem, Chodpathumwan and Dai (2012), and Bolya and others' TIDE (2020).
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from detector.core.arrays import Array
from detector.core.boxes import sizes
from detector.metrics.matching import WRONG, Found, Truth
from detector.metrics.protocols import LabelScore, score

KINDS = (
    "poor localisation",
    "duplicate",
    "other class",
    "background",
    "missed by size",
    "missed otherwise",
)
LOCALISATION, DUPLICATE, OTHER_CLASS, BACKGROUND, TOO_SMALL, MISSED = range(len(KINDS))
NEAR_IOU = 0.1  # A false box with less overlap than this is background, not poor localisation.


@dataclass(frozen=True, eq=False)
class Mistakes(Found):
    """The false positives of one class, followed by its misses, which score 0."""

    kinds: Array
    rows: Array
    """Each one's row among the class's matched detections, or for a miss among its true boxes."""
    targets: Array
    """The true box that a poorly placed detection was meant for, or -1."""


def find_mistakes(everything: Truth, result: LabelScore, min_sizes: Array) -> Mistakes:
    """Sort one class's errors into `KINDS`.

    An object that a poorly localised box was meant for counts under that kind, not as a miss.
    `min_sizes` has the smallest height that was searched for in each image.
    """
    truth, outcomes = result.truth, result.outcomes
    counted, rows = np.flatnonzero(~truth.ignore), np.flatnonzero(outcomes == WRONG)
    false = result.found[rows]
    own, targets = false.nearest(truth[counted])
    other = false.nearest(everything[everything.labels != result.label])[0]
    tests = [own > 0.5, other > 0.5, own >= NEAR_IOU]
    kinds = np.select(tests, [DUPLICATE, OTHER_CLASS, LOCALISATION], BACKGROUND)
    missed = ~truth.ignore
    missed[outcomes[outcomes >= 0]] = False
    near = np.flatnonzero(kinds == LOCALISATION)
    meant, first = np.unique(counted[targets[near]], return_index=True)
    targets = np.full(len(rows), -1)
    targets[near[first]] = np.where(missed[meant], meant, -1)
    missed[meant] = False
    lost, lost_rows = truth[missed], missed.nonzero()[0]
    why = np.where(sizes(lost.boxes)[:, 1] < min_sizes[lost.images], TOO_SMALL, MISSED)
    scores, no_targets = np.zeros(len(lost)), np.full(len(lost), -1)
    misses = Mistakes(lost.images, lost.boxes, lost.labels, scores, why, lost_rows, no_targets)
    # References to one string take less memory than an array of copies of it.
    false = replace(false, labels=np.array([result.label], object).repeat(len(false)))
    false_positives = Mistakes(**vars(false), kinds=kinds, rows=rows, targets=targets)
    return Mistakes.joined([false_positives, misses])


def gains(result: LabelScore, mistakes: Mistakes, protocol: str) -> Mapping[int, float]:
    """Return the AP that fixing each kind of mistake alone would gain.

    A false box is fixed by removing it, or by moving it onto the object that it nearly found. A
    miss is fixed by not counting the object.
    """
    won = dict.fromkeys(range(len(KINDS)), 0.0)
    for kind in np.unique(mistakes.kinds).tolist():
        ours, found, truth = mistakes[mistakes.kinds == kind], result.found, result.truth
        if kind >= TOO_SMALL:
            truth = replace(truth, ignore=truth.ignore | np.isin(np.arange(len(truth)), ours.rows))
        else:
            moved, boxes = ours.targets >= 0, found.boxes.copy()
            boxes[ours.rows[moved]] = truth.boxes[ours.targets[moved]]
            found = replace(found, boxes=boxes)[np.delete(np.arange(len(found)), ours.rows[~moved])]
        won[kind] = score(result.label, found, truth, result.curve.images, protocol).ap - result.ap
    return won
