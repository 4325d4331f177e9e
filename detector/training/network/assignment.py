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
from detector.models.network.int8 import SCORES
from detector.training.network.config import MOSAIC, STRIDES, NetworkConfig
from detector.training.network.mosaics import IGNORED, Batch

CELLS_PER_OBJECT = 4
SMALLEST = 0.52  # of the finest anchor: a smaller object is ignored
OCTAVES = 1.2  # a level may take objects that are this far from the size of its anchor
NEAR = 2  # cells to each side of an object's centre
IOU_POWER = 3  # a cell suits an object by the root of its chance, times its IoU to this power
GOOD_IOU = 0.85  # from here the score's target is 1


class Targets(NamedTuple):
    """What each cell of each mosaic should give."""

    owners: Array
    """(mosaics, cells): the row of the object that it answers for, or -1."""
    scores: Array
    """(mosaics, cells, classes): the chances."""
    weights: Array
    """(mosaics, cells): 0 for a cell on something that is ignored, or else 1."""


def assign(outputs: Array, batch: Batch, config: NetworkConfig) -> Targets:
    """Choose the targets, given the network's (mosaics, cells, 4 + classes) outputs."""
    owners, fits = np.full(outputs.shape[:2], -1), np.zeros(outputs.shape[:2])
    weights, grids = np.ones(outputs.shape[:2], np.float32), _grids(config)
    sides = (batch.boxes[:, 2:] - batch.boxes[:, :2]).max(axis=1) / config.anchor
    octaves = np.log2(sides.clip(1e-3))
    unfit = (sides < SMALLEST) | (sides > MOSAIC * 1.1)
    classes = np.where(unfit, IGNORED, batch.classes)
    objects = batch.mosaics, batch.boxes, classes, octaves
    _ignore(*objects, grids, weights)
    _take(*objects, grids, config.anchor, outputs, owners, fits)
    scores, taken = np.zeros(outputs[..., SCORES].shape, np.float32), owners >= 0
    scores[taken, classes[owners[taken]]] = (fits[taken] / GOOD_IOU).clip(0, 1)
    weights[taken] = 1
    return Targets(owners, scores, weights)


def anchors_of(cells: Array, config: NetworkConfig) -> Array:
    """Return the x, y and side of the anchors of these cells of a mosaic."""
    return _anchors(cells, _grids(config), config.anchor)


def _grids(config: NetworkConfig) -> Array:
    return grids_of((config.mosaic, config.mosaic), STRIDES)


@kernel
def _anchors(cells: Array, grids: Array, anchor: int) -> Array:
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
    anchor: int,
    outputs: Array,
    owners: Array,
    fits: Array,
) -> None:
    """Give each object its best cells. One that two objects want goes to the one it fits better."""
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
        for _ in range(min(found, CELLS_PER_OBJECT)):
            best = merits[:found].argmax()
            merits[best], cell = -1, cells[best]
            if ious[best] >= fits[mosaic, cell]:
                owners[mosaic, cell], fits[mosaic, cell] = i, ious[best]
