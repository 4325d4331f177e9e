"""Overlaps among many boxes, without the matrix of all pairs."""

import math

import numpy as np

from detector.core.arrays import Array, Boxes
from detector.core.jit import exact_kernel, small_bare_kernel, small_kernel


@exact_kernel
def overlap(boxes: Boxes, i: int, others: Boxes, j: int, share: bool) -> float:
    """Return the IoU of two boxes, or with `share` the fraction of the first inside the second."""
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
    """Return each box's greatest `overlap` with `others`, and the first row that has it.

    A box that overlaps none gets 0 and -1. `ranges` (2, n) gives each box the start and the stop of
    the rows of `others` to compare it with.
    """
    values, rows = np.zeros(len(boxes)), np.full(len(boxes), -1)
    if len(boxes) and len(others):
        ranges = np.array([[0], [len(others)]]).repeat(len(boxes), 1) if ranges is None else ranges
        boxes, others = np.array(boxes, float, order="C"), np.array(others, float, order="C")
        _nearest(boxes, others, share, ranges, values, rows)
    return values, rows


def greatest(boxes: Boxes, others: Boxes, share: bool = False) -> Array:
    """Return each box's greatest `overlap` with any of `others`."""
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


def touching(boxes: Boxes, others: Boxes) -> tuple[Array, Array]:
    """Return the rows in `boxes` and in `others` of every pair that overlaps or touches.

    The time grows with the number of boxes and of these pairs, not with the number of all pairs.
    """
    if not (len(boxes) and len(others)):
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    both = np.concatenate([boxes, others], dtype=float)
    pairs = _touching(both, len(boxes), *empty_lists(both))
    return pairs[0], pairs[1]


def shared_areas(boxes: Boxes, others: Boxes) -> tuple[Array, Array, Array]:
    """Return the pairs of `touching`, and the area of each pair's intersection."""
    rows, cols = touching(boxes, others)
    a, b = boxes[rows], others[cols]
    sides = np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])
    return rows, cols, sides.prod(axis=1)


def empty_lists(boxes: Boxes) -> tuple[Array, Array, Array]:
    """Lay a grid over the boxes, with squares about one box wide, and an empty list in each.

    Return the first and last column and row that each box touches, the first link of each square
    (-1 for none), and room for all links: each is a box's row, and the next link.
    """
    spans = np.empty((len(boxes), 4), np.intp)
    rows, cols, touches = _grid_squares(boxes, spans)
    return spans, np.full((rows, cols), -1, np.intp), np.empty((touches, 2), np.intp)


@small_bare_kernel
def _grid_squares(boxes: Boxes, spans: Array) -> tuple[int, int, int]:
    """Fill in `spans`. Return the grid's rows and columns, and the count of squares touched."""
    x1, y1, x2, y2, side = math.inf, math.inf, -math.inf, -math.inf, 0.0
    for i in range(len(boxes)):
        x1, y1 = min(x1, boxes[i, 0]), min(y1, boxes[i, 1])
        x2, y2 = max(x2, boxes[i, 2]), max(y2, boxes[i, 3])
        side += (boxes[i, 2] - boxes[i, 0] + boxes[i, 3] - boxes[i, 1]) / (2 * len(boxes))
    side, rows, cols, touches = max(max(side, 1e-9), max(x2 - x1, y2 - y1) / 512), 0, 0, 0
    for i in range(len(boxes)):
        for edge in range(4):
            spans[i, edge] = np.intp((boxes[i, edge] - (y1 if edge % 2 else x1)) / side)
        rows, cols = max(rows, spans[i, 3] + 1), max(cols, spans[i, 2] + 1)
        touches += (spans[i, 2] - spans[i, 0] + 1) * (spans[i, 3] - spans[i, 1] + 1)
    return rows, cols, touches


@small_kernel
def _touching(boxes: Boxes, count: int, spans: Array, heads: Array, links: Array) -> Array:
    """Return the (2, n) touching pairs between the first `count` boxes and the remaining ones.

    Each square of the grid has a linked list of the remaining boxes that touch it.
    """
    used = 0
    for j in range(count, len(boxes)):
        for row in range(spans[j, 1], spans[j, 3] + 1):
            for col in range(spans[j, 0], spans[j, 2] + 1):
                links[used, 0], links[used, 1], heads[row, col] = j, heads[row, col], used
                used += 1
    pairs, found = np.empty((2, 0), np.intp), 0
    for _ in range(2):  # the first pass only counts the pairs
        pairs, found = np.empty((2, found), np.intp), 0
        for i in range(count):
            for row in range(spans[i, 1], spans[i, 3] + 1):
                for col in range(spans[i, 0], spans[i, 2] + 1):
                    link = heads[row, col]
                    while link >= 0:
                        j, link = links[link, 0], links[link, 1]
                        # A pair is counted only in the top left square that both boxes touch.
                        first = row == max(spans[i, 1], spans[j, 1])
                        first &= col == max(spans[i, 0], spans[j, 0])
                        across = boxes[i, 0] <= boxes[j, 2] and boxes[j, 0] <= boxes[i, 2]
                        down = boxes[i, 1] <= boxes[j, 3] and boxes[j, 1] <= boxes[i, 3]
                        if first and across and down:
                            if found < pairs.shape[1]:
                                pairs[0, found], pairs[1, found] = i, j - count
                            found += 1
    return pairs
