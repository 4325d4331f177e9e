"""Which cells of a window spoke for and against a detection."""

from collections.abc import Iterator

import cv2
import numpy as np

from detector.core.arrays import Array, Pixels
from detector.core.boxes import centres
from detector.core.candidates import Candidates
from detector.features.pyramid import Level
from detector.model.detector import Detector
from detector.model.stages import Evidence
from detector.model.windows import whole_windows


def evidence_for(
    model: Detector, pixels: Pixels, levels: list[Level], found: Candidates
) -> Iterator[Evidence]:
    """That of the last image stage that has any, or else of the first stage."""
    for box, (x, y, number, own_number) in zip(found.boxes, found.places.tolist(), strict=True):
        later = (stage.evidence(pixels, box) for stage in reversed(model.stages))
        if evidence := next(filter(None, later), None):
            yield evidence
            continue
        level, template, cell = levels[number], model.templates[own_number], np.array([[x, y]])
        rows, cols = template.window.size
        features = whole_windows(level.grid, cell, (rows, cols))
        parts, bias = template.first.contributions(features[0])
        yield Evidence(
            level.to_pixels(cell, (0.0, 0.0, float(cols), float(rows)))[0],
            parts.reshape(rows, cols, -1).sum(axis=2),
            bias,
            float(template.first.decision(features)[0]),
        )


def score_heat(
    model: Detector, levels: list[Level], pixels: Pixels, size: tuple[int, int]
) -> Array:
    """For a picture of `size`: the best first-stage score of an object centred near each pixel,
    from 0 for the usual window to 1 for a sure detection."""
    best = np.full(size[::-1], -np.inf, np.float32)
    zoom = size[0] / pixels.shape[1]
    sure = -np.inf
    for template in model.templates:
        first, window = template.first, template.window
        dense = first.without_rejection()
        own = template.scorer is first  # else the calibration is another stage's
        sure = max(sure, float(template.raw_score(2)) if own else 1.0)
        for level in levels:
            cells, scores = dense.scan(level.grid, window.size)
            if len(cells):
                grid = np.zeros(cells.max(axis=0)[::-1] + 1, np.float32)
                grid[cells[:, 1], cells[:, 0]] = scores
                x, y = centres(window.boxes(level, np.zeros((1, 2))))[0] * zoom
                place = np.array([[level.step * zoom, 0, x], [0, level.step * zoom, y]])
                best = np.maximum(
                    best, cv2.warpAffine(grid, place, size, borderValue=(float(scores.min()),))
                )
    if not np.isfinite(best).all():
        return np.zeros_like(best)
    usual = min(float(np.median(best)), sure - 1)
    return np.asarray(((best - usual) / (sure - usual)).clip(0, 1))
