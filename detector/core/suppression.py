"""Greedy non-max suppression, in time that grows with the boxes and not with their square."""

import math

import numpy as np

from detector.core.arrays import Array, Boxes
from detector.core.jit import small_kernel
from detector.core.overlaps import grid_squares


def suppress(
    boxes: Boxes, scores: Array, overlap: float, vote: float = 0.0, iou: float = 1.0
) -> tuple[Array, Boxes]:
    """The rows that survive, best first, and their boxes.

    A box is dropped when it shares over `overlap` of the smaller area with a better box that was
    kept, or has an IoU over `iou` with it. With `vote`, a kept box becomes the mean of itself and
    the boxes that it dropped at IoU > 0.5, weighted by exp(vote * score). Scores never change.
    """
    order = np.argsort(-scores)
    if not len(order):
        return order, boxes
    if not (scores[order[1:]] < scores[order[:-1]]).all():  # ties go by position, which is slower
        order = np.lexsort((boxes[:, 2], boxes[:, 0], boxes[:, 1], -scores))
    boxes, scores = np.asarray(boxes[order], np.float64, "C"), scores[order].astype(np.float64)
    owner, closeness = np.arange(len(boxes)), np.ones(len(boxes))
    _find_owners(boxes, float(overlap), float(iou), owner, closeness)
    kept = (owner == np.arange(len(owner))).nonzero()[0]
    if vote:
        _average(boxes, scores * vote, owner, closeness)
    return order[kept], boxes[kept]


@small_kernel
def _average(boxes: Boxes, log_weights: Array, owner: Array, iou: Array) -> None:
    """Moves each kept box to the running mean of itself and the close boxes that it dropped."""
    mass = np.empty(len(boxes))
    for i in range(len(boxes)):
        j, mass[i] = owner[i], 1.0
        if j != i and iou[i] > 0.5:
            weight = math.exp(log_weights[i] - log_weights[j])
            mass[j] += weight
            for edge in range(4):
                boxes[j, edge] += (boxes[i, edge] - boxes[j, edge]) * weight / mass[j]


@small_kernel
def _find_owners(boxes: Boxes, overlap: float, most_iou: float, owner: Array, iou: Array) -> None:
    """For boxes in falling score: the best kept box that drops each, and their IoU.

    Each square of a coarse grid has a linked list of the kept boxes that touch it.
    """
    spans, rows, cols, touches = grid_squares(boxes)
    heads, links, used = np.empty((rows, cols), np.intp), np.empty((touches, 2), np.intp), 0
    heads.fill(-1)
    for i in range(len(boxes)):
        area = (boxes[i, 2] - boxes[i, 0]) * (boxes[i, 3] - boxes[i, 1])
        for row in range(spans[i, 1], spans[i, 3] + 1):
            for col in range(spans[i, 0], spans[i, 2] + 1):
                link = heads[row, col]
                while link >= 0:
                    j, link = links[link, 0], links[link, 1]
                    width = min(boxes[i, 2], boxes[j, 2]) - max(boxes[i, 0], boxes[j, 0])
                    height = min(boxes[i, 3], boxes[j, 3]) - max(boxes[i, 1], boxes[j, 1])
                    shared = max(width, 0.0) * max(height, 0.0)
                    other = (boxes[j, 2] - boxes[j, 0]) * (boxes[j, 3] - boxes[j, 1])
                    union = area + other - shared
                    if j < owner[i] and shared > min(overlap * min(area, other), most_iou * union):
                        owner[i], iou[i] = j, shared / union
        if owner[i] == i:
            for row in range(spans[i, 1], spans[i, 3] + 1):
                for col in range(spans[i, 0], spans[i, 2] + 1):
                    links[used, 0], links[used, 1] = i, heads[row, col]
                    heads[row, col] = used
                    used += 1
