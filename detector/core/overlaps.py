"""Each box's greatest overlap with some others, without the matrix of all pairs."""

import numpy as np

from detector.core.arrays import Array, Boxes
from detector.core.jit import exact_kernel


@exact_kernel
def overlap(boxes: Boxes, i: int, others: Boxes, j: int, share: bool) -> float:
    """As `iou`, or with `share` as `covered`."""
    width = min(boxes[i, 2], others[j, 2]) - max(boxes[i, 0], others[j, 0])
    height = min(boxes[i, 3], others[j, 3]) - max(boxes[i, 1], others[j, 1])
    if width <= 0 or height <= 0:
        return 0.0
    shared, area = width * height, (boxes[i, 2] - boxes[i, 0]) * (boxes[i, 3] - boxes[i, 1])
    other = (others[j, 2] - others[j, 0]) * (others[j, 3] - others[j, 1])
    return float(shared / (area if share else area + other - shared))


def nearest(
    boxes: Boxes, others: Boxes, share: bool = False, ranges: Array | None = None
) -> tuple[Array, Array]:
    """For each box, its greatest `overlap` and the first of `others` that has it; 0 and -1 if it
    touches none. `ranges` (2, n) limit each box to the others from one row to before another."""
    values, rows = np.zeros(len(boxes)), np.full(len(boxes), -1)
    if len(boxes) and len(others):
        ranges = np.array([[0], [len(others)]]).repeat(len(boxes), 1) if ranges is None else ranges
        _nearest(
            np.array(boxes, float, order="C"),
            np.array(others, float, order="C"),
            share,
            ranges,
            values,
            rows,
        )
    return values, rows


def greatest(boxes: Boxes, others: Boxes, share: bool = False) -> Array:
    return nearest(boxes, others, share)[0]


@exact_kernel
def _nearest(
    boxes: Boxes, others: Boxes, share: bool, ranges: Array, values: Array, rows: Array
) -> None:
    for i in range(len(boxes)):
        for j in range(ranges[0, i], ranges[1, i]):
            value = overlap(boxes, i, others, j, share)
            if value > values[i]:
                values[i], rows[i] = value, j
