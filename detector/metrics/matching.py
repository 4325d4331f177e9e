"""Which detections are right, under each protocol. Each image's come best first."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from detector.core import boxes as geometry
from detector.core.arrays import Array, Boxes
from detector.core.jit import exact_kernel
from detector.core.overlaps import overlap
from detector.metrics.tables import Found, Truth

WRONG, IGNORED = -1, -2
"""A right detection gets the row of its true box instead."""

CALTECH_ASPECT = 0.41


def match_voc(found: Found, truth: Truth) -> Array:
    """A box goes to the true box of highest IoU: right if that is over 0.5 and not taken."""
    outcome = np.full(len(found), WRONG)
    overlaps, best = found.nearest(truth)
    close = np.flatnonzero(overlaps > 0.5)
    taken, first = np.unique(best[close], return_index=True)
    outcome[close[first]] = taken
    outcome[close[truth.ignore[best[close]]]] = IGNORED
    in_crowd = found.nearest(truth[truth.crowd], share=True)[0] > 0.5
    outcome[in_crowd & (outcome == WRONG)] = IGNORED
    return outcome


def match_coco(found: Found, truth: Truth, least: ArrayLike = 0.5) -> Array:
    """A box goes to the best true box not yet taken, at IoU >= `least`; a row for each, if many.

    Failing that it may go to an ignored box. A crowd takes any number, by covered share.
    """
    limits, ranges = np.asarray(least, float), found.ranges_in(truth)
    outcomes = np.full((limits.size, len(found)), WRONG)
    for limit, outcome in zip(limits.flat, outcomes, strict=True):
        columns = truth.boxes, truth.ignore, truth.crowd
        _match_greedily(found.boxes, ranges, *columns, limit, np.ones(len(truth), bool), outcome)
    return outcomes.reshape(*limits.shape, len(found))


@exact_kernel
def _match_greedily(
    boxes: Boxes,
    ranges: Array,
    true: Boxes,
    ignore: Array,
    crowd: Array,
    least: float,
    free: Array,
    outcome: Array,
) -> None:
    for i in range(len(boxes)):
        best, merit = -1, 0.0
        for j in range(ranges[0, i], ranges[1, i]):
            value = overlap(boxes, i, true, j, crowd[j]) if free[j] else 0.0
            # One that counts beats one that is ignored, and a tie goes to the last.
            rival = best >= 0 and (value < merit if ignore[j] == ignore[best] else ignore[j])
            if value >= least and not rival:
                best, merit = j, value
        if best >= 0:
            outcome[i], free[best] = IGNORED if ignore[best] else best, crowd[best]


def match_caltech(found: Found, truth: Truth) -> Array:
    """As COCO at 0.5, with widths set to 0.41 x height, and every ignored box a region."""
    standard = np.where(truth.ignore[:, None], truth.boxes, _standard_width(truth.boxes))
    regions = replace(truth, boxes=standard, crowd=truth.ignore)
    return match_coco(replace(found, boxes=_standard_width(found.boxes)), regions)


def _standard_width(boxes: Boxes) -> Boxes:
    return geometry.around(
        geometry.centres(boxes), geometry.sizes(boxes)[:, 1:] * (CALTECH_ASPECT, 1)
    )
