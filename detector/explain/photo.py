"""`detect explain IMAGE`: what the model sees in a photo, and why it fired."""

import json
from collections.abc import Iterator

import numpy as np

from detector.core.arrays import Array, Pixels
from detector.core.progress import log
from detector.explain.evidence import evidence_for, score_heat
from detector.explain.hoggles import CELL, INVERTIBLE, as_seen, cells_of, invert
from detector.model.detector import Detector, as_detections
from detector.model.stages import Evidence
from detector.viz.cells import GLYPH, glyphs, with_heat, with_votes
from detector.viz.draw import fitted, resized, sheet, with_boxes

MOST_CELLS = 64  # along the photo's longer side
HEAT_SIDE = 900
WINDOW_SIDE = 320
MOST_DETECTIONS = 30


def explain_photo(
    pixels: Pixels,
    model: Detector,
    threshold: float,
    min_size: float | None,
    max_size: float | None,
) -> Iterator[tuple[str, Array | str]]:
    """File names, each with its picture or text."""
    yield "hog.png", _side_by_side(pixels, model, min_size)
    scope = model.scope(min_size, max_size)
    levels = [pending.compute() for pending in model.levels(pixels, scope)]
    candidates = model.find(pixels, scope)
    found = as_detections(candidates, threshold)
    if len(found) > MOST_DETECTIONS:
        log.warning("Explaining the best %d of %d detections.", MOST_DETECTIONS, len(found))
        found = found[:MOST_DETECTIONS]
    photo = fitted(pixels, min(HEAT_SIDE, max(pixels.shape[:2])))
    heat = with_heat(photo, score_heat(model, levels, pixels, (photo.shape[1], len(photo))))
    captions = [
        f"{n}: {label} {score:.2f}"
        for n, (label, score) in enumerate(zip(found.labels, found.scores, strict=True), 1)
    ]
    yield (
        "heat.png",
        with_boxes(heat, found.boxes * len(photo) / len(pixels), captions, [0] * len(found)),
    )
    facts = []
    for n, evidence in enumerate(evidence_for(model, pixels, levels, candidates[: len(found)])):
        yield f"detection_{n + 1}.png", _for_and_against(pixels, evidence, captions[n])
        facts.append(
            {
                "box": found.boxes[n].tolist(),
                "score": found.scores[n],
                "label": found.labels[n],
                "raw_score": evidence.raw_score,
                "bias": evidence.bias,
                "cells": evidence.cells.tolist(),
            }
        )
    yield "detections.json", json.dumps(facts) + "\n"


def _side_by_side(pixels: Pixels, model: Detector, min_size: float | None) -> Pixels:
    extractor = INVERTIBLE.get(model.pyramid.extractor.name, INVERTIBLE["hog"])
    step = max(model.first_step(min_size), max(pixels.shape[:2]) / MOST_CELLS)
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
