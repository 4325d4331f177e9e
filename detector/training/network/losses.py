"""The losses and their slopes: cross-entropy for the scores, and generalised IoU for the boxes."""

import numpy as np

from detector.core.arrays import Array
from detector.models.network.cells import LARGEST_OFFSET
from detector.models.network.fpn import BOX, SCORES
from detector.training.network.assignment import anchors_of, assign
from detector.training.network.mosaics import Batch
from detector.training.network.plan import Plan

BOX_WEIGHT = 4  # over that of the scores


def slopes_of(outputs: Array, batch: Batch, plan: Plan) -> Array:
    """Return the slope of the loss with respect to each of the (mosaics, cells, 4 + classes)
    outputs. The loss is a sum over the cells: the optimiser does not mind its scale."""
    targets, slopes = assign(outputs, batch, plan), np.zeros_like(outputs)
    chances = 0.5 + 0.5 * np.tanh(outputs[..., SCORES] / 2)
    slopes[..., SCORES] = (chances - targets.scores) * targets.weights[..., None]
    mosaics, cells = (targets.owners >= 0).nonzero()
    anchors = anchors_of(cells, plan)
    truth = batch.boxes[targets.owners[mosaics, cells]] - np.tile(anchors[:, :2], 2)
    offsets = outputs[mosaics, cells, BOX]
    slopes[mosaics, cells, BOX] = BOX_WEIGHT * giou_slopes(offsets, truth / anchors[:, 2:])
    return slopes


def giou_slopes(offsets: Array, truth: Array) -> Array:
    """Return the slopes of 1 - GIoU (Rezatofighi and others, 2019) for (n, 4) offsets.

    `truth` has boxes in the units of the anchors, whose centres are at 0.
    """
    sides, start, end = (
        np.exp(offsets[:, 2:].clip(None, LARGEST_OFFSET)),
        truth[:, :2],
        truth[:, 2:],
    )
    low, high = offsets[:, :2] - sides / 2, offsets[:, :2] + sides / 2
    inner = (np.minimum(high, end) - np.maximum(low, start)).clip(0)
    outer = np.maximum(high, end) - np.minimum(low, start)
    shared, hull, own, other = (x[:, :1] * x[:, 1:] for x in (inner, outer, sides, end - start))
    union = own + other - shared
    by_union = shared / union**2 - 1 / hull
    by_inner = -(1 / union + by_union) * inner[:, ::-1] * (inner > 0)
    by_outer = union / hull**2 * outer[:, ::-1]
    by_high = np.where(high < end, by_inner, by_outer)
    by_low = -np.where(low > start, by_inner, by_outer)
    return np.hstack([by_high + by_low, (by_high - by_low) * sides / 2 + by_union * own])
