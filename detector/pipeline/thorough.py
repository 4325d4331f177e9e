"""The search of `--blur`. Test-time augmentation finds small, dark and sideways objects too."""

import math
from functools import partial

import cv2
import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Boxes, Pixels
from detector.core.detections import Detections
from detector.core.progress import log
from detector.media.image_files import MAX_PIXELS
from detector.models.base import Detector
from detector.models.nms import suppress
from detector.viz.draw import region

SMALLER = 0.55  # times the model's usual smallest size; lower takes longer
# Few objects are small, turned or in shadow, so such a candidate's log odds are lowered. The first
# penalty is for each octave under the usual size. Lower ones hide more, rightly and wrongly.
SIZE_PENALTY, TURN_PENALTY, SHADOW_PENALTY = 1.8, 2.5, 1.0
SAME_BOX = 0.5  # IoU
SAME_OBJECT = 0.6  # of the smaller box
FLAT = 128  # grey levels: a picture that spans fewer is stretched
SHADOW = 40  # grey levels: a box that is darker on average lies in shadow
SHADOW_GAIN = 8

_LEVELS = np.arange(256)
_BRIGHTENED = np.rint(255 * -np.expm1(-_LEVELS * SHADOW_GAIN / 255)).astype(np.uint8)
_THUMBNAIL_STEP = 4  # pixels


def find_thoroughly(
    model: Detector, pixels: Pixels, min_size: float | None, max_size: float | None, threads: int
) -> Detections:
    """Return the candidates of all versions of the picture, best first.

    What is found upright is all kept, because another version's box may fit it worse.
    """
    find = partial(model.detect, threshold=0, min_size=min_size, max_size=max_size, threads=threads)
    pixels = _stretched(pixels)
    usual = min_size or model.min_size_in(pixels.shape[1], len(pixels), max_size or math.inf)
    upright = find(pixels)
    if not min_size:
        small = find(pixels, min_size=_smaller(model, pixels, usual))
        octaves = np.log2(usual / geometry.sizes(small.boxes).max(axis=1))
        upright += penalised(small, SIZE_PENALTY * octaves.clip(0, 1))
        upright = upright[suppress(upright.boxes, upright.scores, 1.0, iou=SAME_BOX)[0]]
    parts = [upright]
    if (grey := _thumbnail(pixels)).min() < SHADOW:  # such as a face against a bright window
        found = find(cv2.LUT(pixels, _BRIGHTENED))
        dark = _means(grey, geometry.scaled(found.boxes, 0.5) / _THUMBNAIL_STEP) < SHADOW
        parts.append(penalised(found[dark], SHADOW_PENALTY))
    for turns in (1, 2, 3):
        pixels = np.asarray(cv2.rotate(pixels, cv2.ROTATE_90_CLOCKWISE), np.uint8)
        boxes = (found := find(pixels)).boxes
        for turn in range(turns):
            boxes = geometry.quarter_turned(boxes, pixels.shape[1 - turn % 2])
        parts.append(penalised(found.with_columns(boxes=boxes), TURN_PENALTY))
    found = Detections.concatenate(parts)
    rows = np.union1d(np.arange(len(upright)), suppress(found.boxes, found.scores, SAME_OBJECT)[0])
    return found[rows].best_first()


def _smaller(model: Detector, pixels: Pixels, usual: float) -> float:
    """Return the lowered `min_size`, as far as the limit on a picture's size allows."""
    height, width = pixels.shape[:2]
    possible = 1.001 * model.upsampling(usual) * math.sqrt(width * height / MAX_PIXELS)
    if possible > SMALLER:
        log.warning(
            "A picture of %dx%d is too large to enlarge, so we look for %s from %.0f px.",
            *(width, height, " or ".join(model.labels[:3]), min(possible, 1) * usual),
        )
    return min(max(SMALLER, possible), 1) * usual


def penalised(found: Detections, log_odds: Array | float) -> Detections:
    """Lower each detection's log odds by this much."""
    against = (1 - found.scores) * np.exp(log_odds)
    return found.with_columns(scores=found.scores / (found.scores + against))


def _stretched(pixels: Pixels) -> Pixels:
    """Restore the contrast of an underexposed or washed-out picture."""
    low, high = np.percentile(_thumbnail(pixels), [0.5, 99.5])
    if not 2 <= high - low < FLAT:
        return pixels
    curve = np.interp(_LEVELS, [low - 0.05 * (high - low), high + 0.1 * (high - low)], [0, 255])
    return np.asarray(cv2.LUT(pixels, np.rint(curve).astype(np.uint8)), np.uint8)


def _thumbnail(pixels: Pixels) -> Array:
    size = [-(-side // _THUMBNAIL_STEP) for side in pixels.shape[1::-1]]
    return cv2.resize(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)


def _means(grey: Array, boxes: Boxes) -> Array:
    return np.array([part.mean() if (part := region(grey, box)).size else 255 for box in boxes])
