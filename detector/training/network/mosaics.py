"""The pictures that the network learns from: mosaics of crops from several photos."""

from typing import NamedTuple

import cv2
import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Boxes, Pixels
from detector.core.boxes import ORIENTATIONS
from detector.models.network.fpn import MEAN
from detector.training.augment import Augmentation
from detector.training.network.layouts import Crops, Layout
from detector.training.network.photos import IGNORED, Photos
from detector.training.network.plan import Plan

LEAST_SHOWN = 0.45  # of an object that a crop cuts; one with less is ignored
HUGE = 1.5  # mosaics: what is inside a larger object is background, such as the eye of a face
TILTED = 0.3  # the share of crops that may have the whole `tilt`; the others have a quarter of it
MIRRORED = 4  # the row of `ORIENTATIONS`


class Batch(NamedTuple):
    """Mosaics, and parallel arrays of all their objects."""

    pixels: Array
    mosaics: Array
    """The number of each object's mosaic."""
    boxes: Boxes
    classes: Array
    orientation: int = 0
    """The row of `ORIENTATIONS` by which all its crops are turned."""


class Mosaics:
    """It draws batches from the photos."""

    def __init__(self, photos: Photos, layout: Layout, augment: Augmentation, plan: Plan) -> None:
        self._photos, self._layout, self._augment, self._plan = photos, layout, augment, plan
        self._backgrounds = [p for p in photos.each if not (len(p.boxes) or p.crop)]

    def batch(self, rng: np.random.Generator) -> Batch:
        side, layout, augment = self._plan.mosaic, self._layout, self._augment
        crops, turns = layout.draw(rng), augment.orientations
        turn = int(rng.choice(range(0, turns, 1 if rng.random() < layout.turned else MIRRORED)))
        warps = self._warps(crops, ORIENTATIONS[turn], rng)
        pixels = np.full((self._plan.mosaics, side, side, 3), MEAN, np.uint8)
        shown = _warped_boxes(crops.subjects, warps)
        for n, (x1, y1, x2, y2) in enumerate(crops.places.tolist()):
            photo, place = (
                self._photos.each[crops.photos[n]],
                pixels[crops.mosaics[n], y1:y2, x1:x2],
            )
            if photo.crop and self._backgrounds:  # or else grey all around would mean an object
                behind = self._backgrounds[rng.integers(len(self._backgrounds))].halves[0]
                x, y = (rng.random(2) * np.subtract(behind.shape[1::-1], side).clip(0)).astype(int)
                place[:] = cv2.resize(behind[y : y + side, x : x + side], place.shape[1::-1])
            _paste(photo.halves, warps[n], place)
            if rng.random() < layout.covered:
                _cover(place, shown[n], rng)
        for mosaic in pixels:
            mosaic[:] = augment.photographed(mosaic, rng)
        rows, boxes, classes = self._objects_in(crops, warps)
        boxes += np.tile(crops.places[rows, :2], 2)
        return Batch(pixels, crops.mosaics[rows], boxes, classes, turn)

    def _warps(self, crops: Crops, turn: Array, rng: np.random.Generator) -> Array:
        """Draw the (n, 2, 3) matrices from each photo to its crop."""
        augment, count, scales = self._augment, len(crops.photos), crops.scales[:, None]
        stretches = np.exp(augment.stretch * rng.uniform(-0.5, 0.5, (count, 1)) * (1, -1))
        tilts = augment.tilts(count, rng, np.where(rng.random(count) < TILTED, 1, 0.25))
        linear = turn @ tilts * (scales * stretches)[:, None]
        # The subject is anywhere in the crop, and is now and then cut by its edge.
        room = geometry.sizes(crops.places) @ np.abs(turn) / scales
        sides, sizes = geometry.sizes(crops.subjects), self._photos.sizes[crops.photos]
        play = np.maximum(room - 0.8 * sides, 0.3 * sides) / 2
        centres = geometry.centres(crops.subjects) + rng.uniform(-1, 1, (count, 2)) * play
        inside = np.clip(centres, *np.sort([room / 2, sizes - room / 2], axis=0))
        shifts = geometry.sizes(crops.places) / 2 - (linear @ inside[:, :, None])[:, :, 0]
        return np.dstack([linear, shifts])

    def _objects_in(self, crops: Crops, warps: Array) -> tuple[Array, Boxes, Array]:
        """Return the objects that the crops show: each one's crop, its box there, and its class."""
        photos = self._photos
        counts = np.diff(photos.starts)[crops.photos]
        owners = np.repeat(np.arange(len(counts)), counts)
        rows = (photos.starts[crops.photos] - counts.cumsum() + counts)[owners]
        rows += np.arange(len(rows))
        whole = _warped_boxes(photos.boxes[rows], warps[owners])
        boxes = whole.clip(0, np.tile(geometry.sizes(crops.places)[owners], 2))
        shown = geometry.areas(boxes) / geometry.areas(whole).clip(1e-9)
        cut = (shown < LEAST_SHOWN) & (photos.classes[rows] != IGNORED)
        kept = (shown > 0) & ~(cut & (geometry.sizes(whole).max(axis=1) > HUGE * self._plan.mosaic))
        return owners[kept], boxes[kept], np.where(cut, IGNORED, photos.classes[rows])[kept]


def _paste(halves: list[Pixels], warp: Array, place: Pixels) -> None:
    """Draw the halving that suits the scale over `place`. `warp` is for the corners of pixels."""
    (a, b, x), (c, d, y) = warp.tolist()
    octave = max(int(0.3 - np.log2(abs(a * d - b * c)) / 2), 0)
    step = 2 ** (octave := min(octave, len(halves) - 1))
    a, b, c, d = a * step, b * step, c * step, d * step
    matrix = np.array([[a, b, x + (a + b - 1) / 2], [c, d, y + (c + d - 1) / 2]])
    cv2.warpAffine(
        halves[octave], matrix, place.shape[1::-1], place, borderMode=cv2.BORDER_TRANSPARENT
    )


def _warped_boxes(boxes: Boxes, warps: Array) -> Boxes:
    """A tilted box grows as the box around an ellipse does."""
    linear = warps[:, :, :2]
    centres = np.einsum("nij,nj->ni", linear, geometry.centres(boxes)) + warps[:, :, 2]
    sides = np.sqrt(np.einsum("nij,nj->ni", linear**2, geometry.sizes(boxes) ** 2))
    return geometry.around(centres, sides)


def _cover(crop: Pixels, box: Array, rng: np.random.Generator) -> None:
    """Hide up to a third of the box, from one of its edges, under another part of the crop."""
    size, sides = np.array(crop.shape[1::-1]), box[2:] - box[:2]
    patch = sides * rng.permutation([rng.uniform(0.3, 0.6), rng.uniform(0.4, 1.2)])
    centre = (box[:2] + box[2:]) / 2 + sides * rng.uniform(0.25, 0.5, 2) * rng.choice([-1, 1], 2)
    x1, y1, x2, y2 = geometry.clip(geometry.around(centre, patch), *size).astype(int)
    x, y = (rng.random(2) * (size - (x2 - x1, y2 - y1))).astype(int)
    crop[y1:y2, x1:x2] = crop[y : y + y2 - y1, x : x + x2 - x1][::-1]
