"""Non-max suppression (NMS): of the many boxes around one object, keep the best.

It is greedy, and its time grows with the number of boxes, not with the square of that.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detector.core import boxes as geometry
from detector.core.archive import require
from detector.core.arrays import Array, Boxes
from detector.core.candidates import Candidates
from detector.core.jit import small_bare_kernel
from detector.core.overlaps import empty_lists, shared_areas

SOFT_IOU = 0.65  # over this, even soft NMS drops a box
VOTING_IOU = 0.5  # a dropped box that is this near to the kept one helps to place it
SAME_OBJECT = 0.6  # the IoU over which boxes of two classes are rival labels for one object
RUNNER_UP = -1.4  # the log odds that the worse of those stays under: a chance of 0.2


@dataclass(frozen=True)
class Nms:
    """The settings of a detector's suppression. `suppress` explains the first three."""

    overlap: float = 0.65
    vote: float = 0.5
    iou: float = 1.0
    class_agnostic: bool = False
    """Boxes suppress each other whatever their labels, so one object gets one label."""
    soft: float = 0.0
    """Soft NMS: a suppressed box may be an object behind another, so it stays. Its odds become its
    chance times this factor. With 0 it is dropped."""
    one_label: bool = False
    """Where boxes of two classes coincide, the worse is a runner-up, and gets a low score. Unlike
    `class_agnostic`, this keeps an object that lies inside another."""
    sharing: tuple[tuple[str, str], ...] = ()
    """The pairs of classes for which `one_label` does not hold, each in alphabetical order."""

    def __post_init__(self) -> None:
        require(0 < self.overlap <= 1 and 0 < self.iou <= 1, "the overlap or IoU of suppression")
        require(0 <= self.vote < math.inf and 0 <= self.soft <= 1, "voting or soft suppression")

    def __call__(self, found: Candidates, size: Sequence[int], labels: Sequence[str]) -> Candidates:
        """Clip the boxes to a picture of `size`, suppress, and return the rest, best first."""
        found, parts = visible(found, size), []
        together = self.class_agnostic or len(labels) == 1
        for ours in [found] if together else (found[found.labels == k] for k in labels):
            if len(ours):
                ours = self._of_one_class(ours)
                # A mean can round past the edge.
                parts.append(ours.changed(boxes=geometry.clip(ours.boxes, *size)))
        found = Candidates.joined(parts)
        if self.one_label and len(parts) > 1:
            found = self._with_runners_up(found.best_first())
        return found.best_first() if len(parts) > 1 or self.soft else found

    def _with_runners_up(self, ranked: Candidates) -> Candidates:
        strong, scores = ranked[ranked.scores > RUNNER_UP], ranked.scores.copy()
        labels = strong.labels.tolist()
        for better, worse in zip(*coinciding(strong.boxes, strong.labels), strict=True):
            if (
                better < worse
                and tuple(sorted((labels[better], labels[worse]))) not in self.sharing
            ):
                scores[worse] = RUNNER_UP - 0.1 / (1 + strong.scores[worse] - RUNNER_UP)
        return ranked.changed(scores=scores)

    def _of_one_class(self, found: Candidates) -> Candidates:
        overlap, iou = (1.0, SOFT_IOU) if self.soft else (self.overlap, self.iou)
        kept, boxes = suppress(found.boxes, found.scores, overlap, self.vote, iou)
        found = found[kept].changed(boxes=boxes)
        if not self.soft:
            return found
        kept = suppress(boxes, found.scores, self.overlap, 0, self.iou)[0]
        scores = math.log(self.soft) - np.logaddexp(0, -found.scores)
        scores[kept] = found.scores[kept]
        return found.changed(scores=scores)


def coinciding(boxes: Boxes, labels: Array) -> tuple[Array, Array]:
    """Return the rows of the pairs of boxes that are nearly one box, but differ in their label."""
    (rows, cols, shared), areas = shared_areas(boxes, boxes), geometry.areas(boxes)
    close = shared > SAME_OBJECT * (areas[rows] + areas[cols] - shared)
    close &= labels[rows] != labels[cols]
    return rows[close], cols[close]


def visible(found: Candidates, size: Sequence[int]) -> Candidates:
    """Clip the boxes to a picture of `size`, and drop those with under a pixel left."""
    found = found.changed(boxes=geometry.clip(found.boxes, *size))
    sides = geometry.sizes(found.boxes)
    return found if sides.min(initial=1) >= 1 else found[(sides >= 1).all(axis=1)]


def suppress(
    boxes: Boxes, scores: Array, overlap: float, vote: float = 0.0, iou: float = 1.0
) -> tuple[Array, Boxes]:
    """Return the rows that survive, best first, and their boxes.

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
    _find_owners(boxes, float(overlap), float(iou), *empty_lists(boxes), owner, closeness)
    kept = (owner == np.arange(len(owner))).nonzero()[0]
    if vote:
        _average(boxes, scores * vote, owner, closeness, np.ones(len(boxes)))
    return order[kept], boxes[kept]


@small_bare_kernel
def _average(boxes: Boxes, log_weights: Array, owner: Array, iou: Array, mass: Array) -> None:
    """Move each kept box to the running mean of itself and the close boxes that it dropped."""
    for i in range(len(boxes)):
        j = owner[i]
        if j != i and iou[i] > VOTING_IOU:
            weight = math.exp(log_weights[i] - log_weights[j])
            mass[j] += weight
            for edge in range(4):
                boxes[j, edge] += (boxes[i, edge] - boxes[j, edge]) * weight / mass[j]


@small_bare_kernel
def _find_owners(
    boxes: Boxes,
    overlap: float,
    most_iou: float,
    spans: Array,
    heads: Array,
    links: Array,
    owner: Array,
    iou: Array,
) -> None:
    """For each box, in falling score, find the best kept box that drops it, and their IoU.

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
                    union = area + other - shared
                    if j < owner[i] and shared > min(overlap * min(area, other), most_iou * union):
                        owner[i], iou[i] = j, shared / union
        if owner[i] == i:
            for row in range(spans[i, 1], spans[i, 3] + 1):
                for col in range(spans[i, 0], spans[i, 2] + 1):
                    links[used, 0], links[used, 1] = i, heads[row, col]
                    heads[row, col] = used
                    used += 1
