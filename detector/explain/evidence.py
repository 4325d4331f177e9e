"""Which cells of a window spoke for and against a detection."""

from dataclasses import dataclass

import cv2
import numpy as np

from detector.core.arrays import Array, Pixels
from detector.core.boxes import centres
from detector.core.detections import Detections
from detector.features.pyramid import Level
from detector.learn.calibration import sigmoid
from detector.learn.cascade import LEAF_UNIT, Cascade
from detector.learn.linear import Linear
from detector.model.detector import Detector
from detector.model.template import Template
from detector.model.windows import whole_windows


@dataclass(frozen=True, eq=False)
class Evidence:
    window: Array
    """Its box in the image."""
    cells: Array
    """(rows, cols). With `bias`, they add up to `raw_score`."""
    bias: float
    raw_score: float
    """Of the template's first stage."""


def contributions(template: Template, features: Array) -> tuple[Array, float]:
    """Each cell's part of the first stage's score for one flat window, and the bias.

    A tree's leaf is shared evenly among the cells that its path tested.
    """
    first = template.first
    parts: Array
    if isinstance(first, Linear):
        parts, bias = first.weights.astype(np.float64) * features, first.bias
    else:
        assert isinstance(first, Cascade)
        trees, values = np.arange(len(first.floors)), np.append(features.astype(int), 0)
        node, tested = np.zeros(len(trees), int), []
        for _ in range(first.thresholds.shape[1].bit_length()):
            a, b = first.features[trees, node].T
            tested += [a, np.where(b < 0, a, b)]
            node = 2 * node + 1 + (values[a] - values[b] >= first.thresholds[trees, node])
        shares = first.leaves[trees, node - first.thresholds.shape[1]] * LEAF_UNIT / len(tested)
        parts, bias = (
            np.bincount(np.concatenate(tested), np.tile(shares, len(tested)), len(features)),
            0.0,
        )
    return parts.reshape(*template.frame.window, -1).sum(axis=2), bias


def evidence_for(model: Detector, levels: list[Level], found: Detections) -> list[Evidence]:
    """Each detection's window is the one on `levels` that has its score and lies nearest."""
    fired = [
        (level, template, cell[None], score, box)
        for level in levels
        for template in model.templates
        for cells, raw in [template.scan(level)]
        for cell, score, box in zip(
            cells, sigmoid(template.log_odds(raw)), template.frame.boxes(level, cells), strict=True
        )
    ]
    scores, boxes = np.array([f[3] for f in fired]), np.array([f[4] for f in fired])
    evidence = []
    for box, score in zip(found.boxes, found.scores, strict=True):
        nearest = np.lexsort((np.abs(boxes - box).sum(axis=1), np.abs(scores - score).round(9)))[0]
        level, template, cell, _, _ = fired[nearest]
        rows, cols = template.frame.window
        features = whole_windows(level.grid, cell, (rows, cols))
        window = level.to_pixels(cell, (0.0, 0.0, float(cols), float(rows)))[0]
        raw_score = float(template.first.decision(features)[0])
        evidence.append(Evidence(window, *contributions(template, features[0]), raw_score))
    return evidence


def score_heat(
    model: Detector, levels: list[Level], pixels: Pixels, size: tuple[int, int]
) -> Array:
    """For a picture of `size`: the best first-stage score of an object centred near each pixel,
    from 0 for the usual window to 1 for a sure detection."""
    best = np.full(size[::-1], -np.inf, np.float32)
    zoom = size[0] / pixels.shape[1]
    sure = -np.inf
    for template in model.templates:
        first, frame = template.first, template.frame
        dense = first.without_rejection()
        sure = max(
            sure, 1.0 if template.later else (2 - template.calibration[1]) / template.calibration[0]
        )
        for level in levels:
            cells, scores = dense.scan(level.grid, frame.window)
            if len(cells):
                grid = np.zeros(cells.max(axis=0)[::-1] + 1, np.float32)
                grid[cells[:, 1], cells[:, 0]] = scores
                x, y = centres(frame.boxes(level, np.zeros((1, 2))))[0] * zoom
                place = np.array([[level.step * zoom, 0, x], [0, level.step * zoom, y]])
                best = np.maximum(
                    best, cv2.warpAffine(grid, place, size, borderValue=(float(scores.min()),))
                )
    if not np.isfinite(best).all():
        return np.zeros_like(best)
    usual = min(float(np.median(best)), sure - 1)
    return np.asarray(((best - usual) / (sure - usual)).clip(0, 1))
