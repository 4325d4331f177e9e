"""Which detections in one image are right, under each protocol."""

import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Boxes
from detector.core.sample import Sample

WRONG, IGNORED = -1, -2
"""A right detection gets the index of its true box instead."""

CALTECH_ASPECT = 0.41
_ROWS_AT_ONCE = 1024


def match_voc(boxes: Boxes, truth: Sample) -> Array:
    """Boxes, best first, go to the true box of highest IoU: right if over 0.5 and not taken."""
    outcome = np.full(len(boxes), WRONG)
    if not len(truth.boxes):
        return outcome
    taken = np.zeros(len(truth.boxes), bool)
    for first in range(0, len(boxes), _ROWS_AT_ONCE):
        part = boxes[first : first + _ROWS_AT_ONCE]
        overlaps = geometry.iou(part, truth.boxes)
        for i in np.flatnonzero(overlaps.max(axis=1) > 0.5):
            best = overlaps[i].argmax()
            if truth.ignore[best]:
                outcome[first + i] = IGNORED
            elif not taken[best]:
                outcome[first + i], taken[best] = best, True
    wrong = np.flatnonzero(outcome == WRONG)
    in_crowd = geometry.covered(boxes[wrong], truth.boxes[truth.crowd]) > 0.5
    outcome[wrong[in_crowd.any(axis=1)]] = IGNORED
    return outcome


def match_coco(boxes: Boxes, truth: Sample, least: float = 0.5) -> Array:
    """Boxes, best first, go to the best true box not yet taken, at IoU >= `least`.

    Failing that they may go to an ignored box. A crowd takes any number, by covered share.
    """
    outcome = np.full(len(boxes), WRONG)
    free = np.ones(len(truth.boxes), bool)
    for first in range(0, len(boxes), _ROWS_AT_ONCE):
        part = boxes[first : first + _ROWS_AT_ONCE]
        overlaps = geometry.iou(part, truth.boxes)
        overlaps[:, truth.crowd] = geometry.covered(part, truth.boxes[truth.crowd])
        for i in np.flatnonzero((overlaps >= least).any(axis=1)):
            close = free & (overlaps[i] >= least)
            options = np.flatnonzero(
                close & ~truth.ignore if (close & ~truth.ignore).any() else close
            )
            if len(options):
                best = options[::-1][overlaps[i, options[::-1]].argmax()]  # a tie goes to the last
                outcome[first + i] = IGNORED if truth.ignore[best] else best
                free[best] = truth.crowd[best]
    return outcome


def match_caltech(boxes: Boxes, truth: Sample) -> Array:
    """As COCO at 0.5, with widths set to 0.41 x height, and every ignored box a region."""
    standard = np.where(truth.ignore[:, None], truth.boxes, _standard_width(truth.boxes))
    regions = Sample(truth.path, standard, truth.labels, truth.ignore, truth.ignore)
    return match_coco(_standard_width(boxes), regions)


def _standard_width(boxes: Boxes) -> Boxes:
    return geometry.around(
        geometry.centres(boxes), geometry.sizes(boxes)[:, 1:] * (CALTECH_ASPECT, 1)
    )
