"""Box regression: a linear map from a box's features to the shift and stretch that fit it best.

Its four outputs are x and y in box sides, then the logarithms of width and height. Each is clipped
to a limit.
"""

import math

import numpy as np

from detector.core.arrays import Array, Boxes, Grid
from detector.core.jit import helper, small_bare_kernel


def regress_boxes(values: Array, weights: Array, bias: Array, limit: float, boxes: Boxes) -> None:
    """Correct each box in place, from its row of `values`. `weights` is (4, features)."""
    cells = np.zeros((len(boxes), 4), np.intp)
    cells[:, 0] = np.arange(len(boxes))
    regress_windows(np.ascontiguousarray(values)[None], cells, weights[:, None], bias, limit, boxes)


@small_bare_kernel
def regress_windows(
    grid: Grid, cells: Array, weights: Array, bias: Array, limit: float, boxes: Boxes
) -> None:
    """Correct each box in place, from the window of a contiguous grid that starts at its cell.

    `weights` is (4, window rows, window cols * channels). The rows of `cells` start with x and y.
    """
    for n in range(len(boxes)):
        x, y, width, height = bias[0], bias[1], bias[2], bias[3]
        for row in range(weights.shape[1]):
            features = grid[cells[n, 1] + row, cells[n, 0]]  # and on into the cells after it
            for k in range(weights.shape[2]):
                x += features[k] * weights[0, row, k]
                y += features[k] * weights[1, row, k]
                width += features[k] * weights[2, row, k]
                height += features[k] * weights[3, row, k]
        boxes[n, 0], boxes[n, 2] = _moved(boxes[n, 0], boxes[n, 2], x, width, limit)
        boxes[n, 1], boxes[n, 3] = _moved(boxes[n, 1], boxes[n, 3], y, height, limit)


@helper
def _moved(
    low: float, high: float, shift: float, stretch: float, limit: float
) -> tuple[float, float]:
    centre = low + (high - low) * (0.5 + min(max(np.float64(shift), -limit), limit))
    half = (high - low) / 2 * math.exp(min(max(np.float64(stretch), -limit), limit))
    return centre - half, centre + half
