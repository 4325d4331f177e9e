"""Where, and at what heights, one scan looks for objects."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from detector.core.arrays import Array, Boxes
from detector.core.boxes import centres
from detector.core.errors import DetectError
from detector.core.overlaps import touching


@dataclass(frozen=True, eq=False)
class Scope:
    min_size: float | None = None
    """As it was asked for."""
    least: float = 0.0
    most: float = math.inf
    """Heights in pixels, for every template."""
    regions: Array | None = None
    """Rows of a box for the objects' centres, and the least and greatest height there."""

    def covers(self, height: float) -> bool:
        return self.least <= height <= self.most

    def holds(self, boxes: Boxes, height: float | None = None) -> Array:
        """Which boxes, found at this height if one is given, are centred in a region."""
        regions = self.regions
        if regions is None:
            return np.ones(len(boxes), bool)
        if height is not None:
            regions = regions[(regions[:, 4] <= height) & (height <= regions[:, 5])]
        reach = boxes.min(initial=0), boxes.max(initial=0)  # a region may be endless
        rows, cols = touching(boxes, regions[:, :4].clip(*reach))
        points, near = centres(boxes)[rows], regions[cols]
        inside = ((near[:, :2] <= points) & (points <= near[:, 2:4])).all(axis=1)
        return np.bincount(rows[inside], minlength=len(boxes)) > 0


def as_regions(regions: ArrayLike) -> Array:
    """(n, 6), with any height for a region that states none."""
    message = "A region is x1, y1, x2, y2, then optionally two heights."
    try:
        rows = np.array(regions, np.float64, ndmin=2)
    except (TypeError, ValueError) as error:
        raise DetectError(message) from error
    if not rows.size:
        return np.zeros((0, 6))
    if rows.shape[1:] not in ((4,), (6,)) or np.isnan(rows).any():
        raise DetectError(message)
    if (rows[:, 2:4] < rows[:, :2]).any():
        raise DetectError(f"{message} This one ends before it starts.")
    return rows if rows.shape[1] == 6 else np.hstack([rows, [(0, math.inf)] * len(rows)])


EVERYWHERE = Scope()
