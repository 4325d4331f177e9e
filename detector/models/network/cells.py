"""The cells of a single-stage network: where each lies, and which box its outputs stand for."""

import math
from collections.abc import Sequence

import numpy as np

from detector.core.arrays import Array, Boxes
from detector.core.jit import inlined, small_kernel

LARGEST_OFFSET = 2.5  # of a box from its anchor, in the anchor's sides or as a logarithm


def grids_of(size: Sequence[int], strides: tuple[int, ...]) -> Array:
    """Return for each level of a picture the number of its first cell, columns, stride and rows."""
    table, first = [], 0
    for stride in strides:
        cols, rows = -(-size[0] // stride), -(-size[1] // stride)
        table.append((first, cols, stride, rows))
        first += cols * rows
    return np.array(table)


@inlined
def anchor_of(cell: int, grids: Array, anchor: float) -> tuple[float, float, float]:
    """Return the x, y and side of a cell's anchor. `anchor` is the side on the finest level."""
    level = len(grids) - 1
    while cell < grids[level, 0]:
        level -= 1
    (row, col), stride = divmod(cell - grids[level, 0], grids[level, 1]), grids[level, 2]
    return float(col * stride), float(row * stride), anchor * stride / grids[0, 2]


@inlined
def box_of(output: Array, x: float, y: float, side: float) -> tuple[float, float, float, float]:
    """Return the box that one cell's output makes of its anchor."""
    x, y = x + _offset(output[0]) * side, y + _offset(output[1]) * side
    width, height = math.exp(_offset(output[2])) * side, math.exp(_offset(output[3])) * side
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


@inlined
def _offset(value: float) -> float:
    return min(max(np.float64(value), -LARGEST_OFFSET), LARGEST_OFFSET)


@inlined
def _on_curve(x: float, curve: Array) -> float:
    """It is `np.interp`, which takes seconds to compile."""
    y: float = curve[1, 0]
    for n in range(1, curve.shape[1]):
        share = (x - curve[0, n - 1]) / (curve[0, n] - curve[0, n - 1])
        y += min(max(share, 0), 1) * (curve[1, n] - curve[1, n - 1])
    return y


@small_kernel
def boxes_over(
    outputs: Array, grids: Array, anchor: float, least: float, limits: Array, prior: Array
) -> tuple[Boxes, Array, Array]:
    """Decode the outputs whose log odds are over `least`, before and after the `prior` is added.

    The first four `limits` are a box that the cell must lie in, and the other two bound the longer
    side of its own box. `prior` is a curve over that side: a row of octaves over `anchor`, and a
    row of log odds. It returns the boxes, their log odds, and indices that begin with the cell and
    the class.
    """
    count = 0
    for cell in range(len(outputs)):
        for column in range(4, outputs.shape[1]):
            count += outputs[cell, column] > least
    boxes, odds, indices = np.empty((count, 4)), np.empty(count), np.zeros((count, 4), np.intp)
    count = 0
    for cell in range(len(outputs)):
        for column in range(4, outputs.shape[1]):
            if not outputs[cell, column] > least:
                continue
            x, y, side = anchor_of(cell, grids, anchor)
            box = box_of(outputs[cell], x, y, side)
            side = max(box[2] - box[0], box[3] - box[1])
            odds[count] = outputs[cell, column] + _on_curve(math.log2(side / anchor), prior)
            inside = limits[0] <= x < limits[2] and limits[1] <= y < limits[3]
            if inside and limits[4] <= side <= limits[5] and odds[count] > least:
                boxes[count, 0], boxes[count, 1], boxes[count, 2], boxes[count, 3] = box
                indices[count, 0], indices[count, 1] = cell, column - 4
                count += 1
    return boxes[:count], odds[:count], indices[:count]
