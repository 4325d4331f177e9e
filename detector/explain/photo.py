"""`detect explain IMAGE`: what the model sees in a photo, and why it fired."""

import json
from collections.abc import Iterator

import cv2
import numpy as np

from detector.core.arrays import Array, Pixels
from detector.core.progress import log
from detector.explain.evidence import Evidence, Explainer, ScoreMap
from detector.explain.hoggles import CELL, INVERTIBLE, as_seen, cells_of, invert
from detector.models.base import SearchLimits, as_detections
from detector.viz.cells import GLYPH, glyphs, with_heat, with_votes
from detector.viz.draw import fitted, resized, sheet, with_boxes

MOST_CELLS = 64  # along the photo's longer side
HEAT_SIDE = 900
WINDOW_SIDE = 320
MOST_DETECTIONS = 30


def explain_photo(
    pixels: Pixels, explainer: Explainer, threshold: float, limits: SearchLimits
) -> Iterator[tuple[str, Array | str]]:
    """Yield file names, each with its picture or text."""
    yield "hog.png", _side_by_side(pixels, explainer, limits.min_size)
    model = explainer.model
    candidates = model.nms(
        explainer.unsuppressed(pixels, limits), pixels.shape[1::-1], model.labels
    )
    found = as_detections(candidates)
    found = found[found.scores >= threshold]
    if len(found) > MOST_DETECTIONS:
        log.warning("Explaining the best %d of %d detections.", MOST_DETECTIONS, len(found))
        found = found[:MOST_DETECTIONS]
    photo = fitted(pixels, min(HEAT_SIDE, max(pixels.shape[:2])))
    zoom = len(photo) / len(pixels)
    heat = with_heat(photo, _heat(explainer.score_maps(pixels, limits), photo.shape[1::-1], zoom))
    captions = [f"{n}: {each.label} {each.score:.2f}" for n, each in enumerate(found, 1)]
    yield "heat.png", with_boxes(heat, found.boxes * zoom, captions, [0] * len(found))
    facts, evidence = [], explainer.evidence(pixels, limits, candidates[: len(found)])
    for n, ((box, score, label), why) in enumerate(zip(found, evidence, strict=True)):
        yield f"detection_{n + 1}.png", _for_and_against(pixels, why, captions[n])
        sums = {"raw_score": why.raw_score, "bias": why.bias, "cells": why.cells.tolist()}
        facts.append({"box": box, "score": score, "label": label} | sums)
    yield "detections.json", json.dumps(facts) + "\n"


def _heat(maps: Iterator[ScoreMap], size: tuple[int, ...], zoom: float) -> Array:
    """Return the best score of an object centred near each pixel of a picture of `size`.

    It runs from 0 for the usual window to 1 for a sure detection.
    """
    best, sure = np.full(size[::-1], -np.inf, np.float32), -np.inf
    for each in maps:
        warp, low = np.column_stack([np.eye(2) * each.step, each.origin]) * zoom, each.scores.min()
        best = np.maximum(best, cv2.warpAffine(each.scores, warp, size, borderValue=(float(low),)))
        sure = max(sure, each.sure)
    if not np.isfinite(best).all():
        return np.zeros_like(best)
    usual = min(float(np.median(best)), sure - 1)
    return np.asarray(((best - usual) / (sure - usual)).clip(0, 1))


def _side_by_side(pixels: Pixels, explainer: Explainer, min_size: float | None) -> Pixels:
    extractor = INVERTIBLE.get(explainer.features, INVERTIBLE["hog"])
    step = max(explainer.pixels_per_cell(min_size), max(pixels.shape[:2]) / MOST_CELLS)
    rows, cols = (max(round(side / step), 1) for side in pixels.shape[:2])
    grid = cells_of(extractor, resized(pixels, cols * CELL, rows * CELL))
    panels = [
        resized(panel, cols * GLYPH, rows * GLYPH) for panel in (pixels, glyphs(grid), invert(grid))
    ]
    return sheet(panels, ["photo", "its HOG", "its HOG, inverted"])


def _for_and_against(pixels: Pixels, evidence: Evidence, caption: str) -> Pixels:
    x1, y1, x2, y2 = evidence.window.round().astype(int).tolist()
    height, width = pixels.shape[:2]
    inside = pixels[max(y1, 0) : y2, max(x1, 0) : x2]
    outside = np.maximum([(-y1, y2 - height), (-x1, x2 - width), (0, 0)], 0)
    crop = np.pad(inside, outside, "edge")
    window = fitted(crop, WINDOW_SIDE)
    panels = [
        window,
        with_votes(window, evidence.cells),
        resized(as_seen(crop), *window.shape[1::-1]),
    ]
    return sheet(panels, [caption, "green for, pink against", "its HOG, inverted"])
