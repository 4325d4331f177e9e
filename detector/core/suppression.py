"""Greedy non-max suppression, in time that grows with the boxes and not with their square."""

import numpy as np

from detector.core.arrays import Array, Boxes
from detector.core.jit import kernel


def suppress(boxes: Boxes, scores: Array, overlap: float, vote: float = 0.0) -> tuple[Array, Boxes]:
    """The rows that survive, best first, and their boxes.

    A box is dropped when it shares over `overlap` of the smaller area with a better box that was
    kept. With `vote`, a kept box becomes the mean of itself and the boxes that it dropped at
    IoU > 0.5, weighted by exp(vote * score). Scores never change.
    """
    order = np.lexsort((boxes[:, 2], boxes[:, 0], boxes[:, 1], -scores))
    if not len(order):
        return order, boxes
    boxes, scores = np.ascontiguousarray(boxes[order], np.float64), scores[order]
    corner, far = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    side = max((boxes[:, 2:] - boxes[:, :2]).mean(), (far - corner).max() / 512, 1e-9)
    spans = ((boxes - np.tile(corner, 2)) / side).astype(np.intp)
    room = int((spans[:, 2:] - spans[:, :2] + 1).prod(axis=1).sum())
    heads = np.full((spans[:, 3].max() + 1, spans[:, 2].max() + 1), -1)
    owner, iou = np.arange(len(boxes)), np.ones(len(boxes))
    _find_owners(boxes, spans, float(overlap), heads, np.empty((room, 2), np.intp), owner, iou)
    kept = np.flatnonzero(owner == np.arange(len(owner)))
    if not vote:
        return order[kept], boxes[kept]
    weights = np.exp(vote * (scores - scores[owner])) * (iou > 0.5)
    sums = np.array([np.bincount(owner, weights * edge)[kept] for edge in boxes.T])
    return order[kept], (sums / np.bincount(owner, weights)[kept]).T


@kernel
def _find_owners(
    boxes: Boxes, spans: Array, overlap: float, heads: Array, links: Array, owner: Array, iou: Array
) -> None:
    """For boxes in falling score: the best kept box that drops each, and their IoU.

    Each square of a coarse grid has a linked list of the kept boxes that touch it.
    """
    used = 0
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
                    if j < owner[i] and shared > overlap * min(area, other):
                        owner[i], iou[i] = j, shared / (area + other - shared)
        if owner[i] == i:
            for row in range(spans[i, 1], spans[i, 3] + 1):
                for col in range(spans[i, 0], spans[i, 2] + 1):
                    links[used, 0], links[used, 1] = i, heads[row, col]
                    heads[row, col] = used
                    used += 1
