"""Label assignment: which cells answer for each object, and which for the background.

It is dynamic, as in TOOD (Feng and others, 2021). Of the cells near an object's centre, those take
it whose outputs already suit it best. Their score's target says how well their box fits.
"""

import math
from typing import NamedTuple

import numpy as np

from detector.core.arrays import Array, Boxes
from detector.core.jit import kernel
from detector.models.network.cells import anchor_of, box_of, grids_of
from detector.models.network.fpn import SCORES
from detector.training.network.mosaics import Batch
from detector.training.network.photos import IGNORED
from detector.training.network.plan import STRIDES, Plan

CELLS_PER_OBJECT = 8
OCTAVES = 1.2  # a level may take objects that are this far from the size of its anchor
NEAR = 2  # cells to each side of an object's centre
IOU_POWER = 3  # a cell suits an object by the root of its chance, times its IoU to this power
GOOD_IOU = 0.85  # from here the score's target is 1


class Targets(NamedTuple):
    """What each cell of each mosaic should give."""

    owners: Array
    """(mosaics, cells): the row of the object whose box it is to give, or -1."""
    scores: Array
    """(mosaics, cells, classes): the chances."""
    weights: Array
    """(mosaics, cells): 0 for a cell on something that is ignored, or else 1."""


def assign(outputs: Array, batch: Batch, plan: Plan) -> Targets:
    """Choose the targets, given the network's (mosaics, cells, 4 + classes) outputs."""
    owners, scores = np.full(outputs.shape[:2], -1), np.zeros_like(outputs[..., SCORES], order="C")
    weights, grids = np.ones(outputs.shape[:2], np.float32), _grids(plan)
    sides = (batch.boxes[:, 2:] - batch.boxes[:, :2]).max(axis=1) / plan.anchor
    classes = np.where(sides < plan.smallest, IGNORED, batch.classes)
    objects = batch.mosaics, batch.boxes, classes, np.log2(sides.clip(1e-3))
    _ignore(*objects, grids, weights)
    _take(*objects, grids, float(plan.anchor), CELLS_PER_OBJECT, outputs, owners, scores)
    weights[owners >= 0] = 1
    return Targets(owners, scores, weights)


def anchors_of(cells: Array, plan: Plan) -> Array:
    """Return the x, y and side of the anchors of these cells of a mosaic."""
    return _anchors(cells, _grids(plan), float(plan.anchor))


def _grids(plan: Plan) -> Array:
    return grids_of((plan.mosaic, plan.mosaic), STRIDES)


@kernel
def _anchors(cells: Array, grids: Array, anchor: float) -> Array:
    anchors = np.empty((len(cells), 3))
    for i in range(len(cells)):
        anchors[i, 0], anchors[i, 1], anchors[i, 2] = anchor_of(cells[i], grids, anchor)
    return anchors


@kernel
def _ignore(
    mosaics: Array, boxes: Boxes, classes: Array, octaves: Array, grids: Array, weights: Array
) -> None:
    """Clear the weights of the cells on ignored boxes, except on levels for far larger objects."""
    for i in range(len(boxes)):
        for level in range(len(grids) if classes[i] == IGNORED else 0):
            first, count, stride, _ = grids[level]
            if octaves[i] > level - 2:
                for row in range(*_span(boxes[i, 1], boxes[i, 3], stride, count)):
                    left, right = _span(boxes[i, 0], boxes[i, 2], stride, count)
                    start = first + row * count
                    weights[mosaics[i], start + left : start + right] = 0


@kernel
def _span(low: float, high: float, stride: int, count: int) -> tuple[int, int]:
    """Return the range of the cells that are within half a cell of this span of pixels."""
    return min(int(low / stride + 0.5), count - 1), min(int(high / stride + 0.5) + 1, count)


@kernel
def _take(
    mosaics: Array,
    truth: Boxes,
    classes: Array,
    octaves: Array,
    grids: Array,
    anchor: float,
    most: int,
    outputs: Array,
    owners: Array,
    scores: Array,
) -> None:
    """Give each object its best cells. One that two objects want scores for both their classes,
    and learns the box of the one that it fits better."""
    fits = np.zeros(owners.shape)
    cells = np.empty(len(grids) * 4 * NEAR * NEAR, np.intp)
    ious, merits = np.empty(len(cells)), np.empty(len(cells))
    for i in range(len(truth)):
        if classes[i] == IGNORED:
            continue
        (x1, y1, x2, y2), mosaic, found = truth[i], mosaics[i], 0
        octave = min(max(octaves[i], 0), len(grids) - 1)
        for level in range(len(grids)):
            first, count, stride, _ = grids[level]
            left, right = _span(x1, x2, stride, count)
            top, bottom = _span(y1, y2, stride, count)
            col, row = int((x1 + x2) / 2 / stride) + 1, int((y1 + y2) / 2 / stride) + 1
            bottom *= abs(octave - level) <= OCTAVES
            for y in range(max(row - NEAR, top), min(row + NEAR, bottom)):
                for x in range(max(col - NEAR, left), min(col + NEAR, right)):
                    cell = first + y * count + x
                    middle_x, middle_y, side = anchor_of(cell, grids, anchor)
                    a1, b1, a2, b2 = box_of(outputs[mosaic, cell], middle_x, middle_y, side)
                    shared = max(min(x2, a2) - max(x1, a1), 0) * max(min(y2, b2) - max(y1, b1), 0)
                    iou = shared / ((x2 - x1) * (y2 - y1) + (a2 - a1) * (b2 - b1) - shared)
                    chance = 1 / (1 + math.exp(-outputs[mosaic, cell, 4 + classes[i]]))
                    cells[found], ious[found] = cell, iou
                    merits[found] = math.sqrt(chance) * iou**IOU_POWER
                    found += 1
        for _ in range(min(found, most)):
            best = merits[:found].argmax()
            merits[best], cell = -1, cells[best]
            wanted = scores[mosaic, cell]
            wanted[classes[i]] = max(wanted[classes[i]], min(ious[best] / GOOD_IOU, 1))
            if ious[best] >= fits[mosaic, cell]:
                owners[mosaic, cell], fits[mosaic, cell] = i, ious[best]
