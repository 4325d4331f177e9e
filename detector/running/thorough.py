"""The search of `--blur`: also for objects that are small, dark, or lying on their side."""

import math

import cv2
import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Boxes, Pixels
from detector.core.candidates import NO_CANDIDATES, Candidates
from detector.core.progress import log
from detector.core.suppression import suppress
from detector.media.image_files import MAX_PIXELS
from detector.model.detector import Detector
from detector.model.scope import Scope
from detector.viz.draw import region

SMALLER = 0.55  # times the model's usual smallest size
# Off the log odds, as few objects are such: for each octave under the usual size, for a turn, and
# for being found only in brightened shadows.
SIZE_DOUBT, TURN_DOUBT, SHADOW_DOUBT = 1.8, 2.5, 1.0
SAME_OBJECT = 0.6  # of the smaller box
FLAT = 128  # grey levels: a picture that spans fewer is stretched
SHADOW = 40  # grey levels: a box that is darker on average lies in shadow
SHADOW_GAIN = 8

_LEVELS = np.arange(256)
_BRIGHTENED = np.rint(255 * -np.expm1(-_LEVELS * SHADOW_GAIN / 255)).astype(np.uint8)
_THUMBNAIL_STEP = 4  # pixels


def find_thoroughly(model: Detector, pixels: Pixels, scope: Scope, threads: int) -> Candidates:
    """Best first. What is found upright is all kept: another pass's box may fit it worse."""
    pixels = _stretched(pixels)
    parts = [
        _also_smaller(model, pixels, scope, threads),
        _in_shadows(model, pixels, scope, threads),
    ]
    for turns in (1, 2, 3):
        pixels = np.asarray(cv2.rotate(pixels, cv2.ROTATE_90_CLOCKWISE), np.uint8)
        found = model.find(pixels, scope, threads)
        boxes = found.boxes
        for turn in range(turns):
            boxes = geometry.quarter_turned(boxes, pixels.shape[1 - turn % 2])
        parts.append(found.changed(boxes, found.scores - TURN_DOUBT))
    found = Candidates.joined(parts)
    rows = np.union1d(np.arange(len(parts[0])), suppress(found.boxes, found.scores, SAME_OBJECT)[0])
    return found[rows[np.argsort(-found.scores[rows], kind="stable")]]


def _also_smaller(model: Detector, pixels: Pixels, scope: Scope, threads: int) -> Candidates:
    height, width = pixels.shape[:2]
    usual = scope.min_size or model.min_size_in(width, height, scope.most)
    if not scope.min_size:
        possible = 1.001 * model.upsampling(usual) * math.sqrt(width * height / MAX_PIXELS)
        if possible > SMALLER:
            log.warning(
                "A picture of %dx%d is too large to enlarge, so we look for %s from %.0f px.",
                *(width, height, " or ".join(model.labels[:3]), min(possible, 1) * usual),
            )
        scope = model.scope(min(max(SMALLER, possible), 1) * usual, scope.most)
    found = model.find(pixels, scope, threads)
    octaves = np.log2(usual / geometry.sizes(found.boxes).max(axis=1))
    return found.changed(scores=found.scores - SIZE_DOUBT * octaves.clip(0, 1))


def _in_shadows(model: Detector, pixels: Pixels, scope: Scope, threads: int) -> Candidates:
    """What a longer exposure would show, such as a face against a bright window."""
    grey = _thumbnail(pixels)
    if grey.min() >= SHADOW:
        return NO_CANDIDATES
    found = model.find(np.asarray(cv2.LUT(pixels, _BRIGHTENED), np.uint8), scope, threads)
    found = found[_means(grey, geometry.scaled(found.boxes, 0.5) / _THUMBNAIL_STEP) < SHADOW]
    return found.changed(scores=found.scores - SHADOW_DOUBT)


def _stretched(pixels: Pixels) -> Pixels:
    """An underexposed or washed-out picture, with its contrast restored."""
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
