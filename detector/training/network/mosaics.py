"""The pictures that the network learns from: mosaics of crops from several photos.

Most crops are cut closely around an object or a hard negative. A mosaic therefore teaches several
times as much as a plain crop that takes the same time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Boxes, Pixels
from detector.core.sample import Sample
from detector.features.pyramid import halved, rescale
from detector.media.images import read_image
from detector.models.network.int8 import MEAN
from detector.training.network.config import NetworkConfig, Sizes

IGNORED = -1  # in place of a class
# A mosaic has one of these layouts: its share, its rows, the least and the greatest size in anchors
# of what a crop is cut around, and the share of its crops in which that is a hard negative.
# The coarsest level sees large things only in the first, so that needs the most negatives.
LAYOUTS = (0.3, 1, 1.3, 5.2, 0.48), (0.4, 2, 0.7, 2.9, 0.25), (0.3, 3, 0.6, 1.5, 0.15)
BACKGROUNDS = 0.08  # the share of crops that are cut anywhere
MOST_ENLARGED = 1.4  # an object is shown at most this many times as large as it was photographed
STORED_SIZE = 0.7  # of a mosaic: a photo whose objects are all larger is shrunk, to save memory
STORED_SIDE = 4  # mosaics: the same for the mean side of a photo with no objects
LEAST_SHOWN = 0.45  # of an object that a crop cuts; one with less is ignored
LEAST_FILLED = 0.8  # a photo is enlarged to this share of its crop, as grey teaches nothing
COVERED = 0.1  # the share of crops in which a patch hides part of the object
TILTED = 0.3  # the share of crops that may have the whole `tilt`; the others have a quarter of it


@dataclass(frozen=True, eq=False)
class Photo:
    """A training photo in memory."""

    halves: list[Pixels]
    """Its pixels, and then each halving of them."""
    boxes: Boxes
    classes: Array

    @staticmethod
    def of(labels: Sequence[str], mosaic: int, sample: Sample) -> "Photo":
        pixels, sides = read_image(sample.path), geometry.sizes(sample.boxes[~sample.ignore])
        if len(sides):
            scale = STORED_SIZE * mosaic / max(np.percentile(sides.max(axis=1), 20), 1)
        else:
            scale = STORED_SIDE * mosaic / (pixels.size / 3) ** 0.5
        scale = float(scale) if scale < 0.9 else 1.0
        classes = np.array(
            [labels.index(x) if x in labels else IGNORED for x in sample.labels], int
        )
        classes[sample.ignore] = IGNORED
        halves = [rescale(pixels, scale)]
        halved(halves, min(halves[0].shape[:2]).bit_length() - 1)
        return Photo(halves, sample.boxes * scale, classes)


class Batch(NamedTuple):
    """Mosaics, and parallel arrays of all their objects."""

    pixels: Array
    mosaics: Array
    """The number of each object's mosaic."""
    boxes: Boxes
    classes: Array


class Subjects:
    """Boxes that crops are cut around. Each is drawn in proportion to its weight."""

    def __init__(self, boxes: Sequence[Boxes], weights: Sequence[Array]) -> None:
        """Both have an entry for each photo."""
        photos = np.repeat(np.arange(len(boxes)), [len(each) for each in boxes])
        sides = geometry.sizes(np.concatenate(boxes)).max(axis=1).clip(1)
        order = np.argsort(-sides, kind="stable")
        self._photos, self._boxes = photos[order], np.concatenate(boxes)[order]
        self._sides, self._ends = sides[order], np.concatenate(weights)[order].cumsum()

    def __len__(self) -> int:
        return len(self._photos)

    def draw(self, sizes: Array, rng: np.random.Generator) -> tuple[Array, Boxes]:
        """Draw a photo and a box that is large enough to be shown at each of these sizes."""
        able = np.searchsorted(-self._sides, -sizes / MOST_ENLARGED).clip(len(self) // 10 + 1)
        rows = np.searchsorted(self._ends, rng.random(len(sizes)) * self._ends[able - 1])
        return self._photos[rows], self._boxes[rows]


class Mosaics:
    """It draws batches from the photos."""

    def __init__(self, photos: Sequence[Photo], config: NetworkConfig, sizes: Sizes) -> None:
        self.photos, self._config, self._aspect = photos, config, sizes.aspect
        boxes = [photo.boxes[photo.classes != IGNORED] for photo in photos]
        weights = [np.full(len(b), max(len(b), 1) ** -config.balance) for b in boxes]
        self._objects = Subjects(boxes, weights)
        self._shapes = np.array([photo.halves[0].shape[1::-1] for photo in photos])
        self._boxes = np.concatenate([photo.boxes for photo in photos])
        self._classes = np.concatenate([photo.classes for photo in photos])
        self._starts = np.cumsum([0, *(len(photo.boxes) for photo in photos)])
        self.hard_negatives: Subjects | None = None

    def batch(self, rng: np.random.Generator) -> Batch:
        config, side = self._config, self._config.mosaic
        mosaics, places, sizes, hard_shares = self._layouts(rng)
        photos, subjects = self._subjects(sizes, hard_shares, rng)
        warps = self._warps(photos, subjects, places, sizes, rng)
        pixels = np.empty((config.batch, side, side, 3), np.uint8)
        shown = _warped_boxes(subjects, warps)
        for mosaic, (x1, y1, x2, y2), photo, warp, box in zip(
            mosaics, places.tolist(), photos, warps, shown, strict=True
        ):
            crop = _warped(self.photos[photo].halves, warp, (x2 - x1, y2 - y1))
            pixels[mosaic, y1:y2, x1:x2] = (
                _covered(crop, box, rng) if rng.random() < COVERED else crop
            )
        for mosaic in pixels:
            mosaic[:] = config.augment.photographed(mosaic, rng)
        crops, boxes, classes = self._objects_in(photos, warps, geometry.sizes(places))
        return Batch(pixels, mosaics[crops], boxes + np.tile(places[crops, :2], 2), classes)

    def _layouts(self, rng: np.random.Generator) -> tuple[Array, Array, Array, Array]:
        """Return each crop's mosaic, its place in it, its subject's size, and its hard share."""
        config, crops = self._config, []

        def cuts(count: int) -> list[tuple[int, int]]:
            inner = (np.arange(1, count) + rng.uniform(-0.2, 0.2, count - 1)) / count
            return list(pairwise([0, *(inner * config.mosaic).astype(int), config.mosaic]))

        chosen = rng.choice(len(LAYOUTS), config.batch, p=[layout[0] for layout in LAYOUTS])
        for mosaic, (_, rows, *rest) in enumerate(LAYOUTS[n] for n in chosen):
            cols = max(int(rows * np.clip(self._aspect, 0.25, 1) ** -0.4 + rng.random()), 1)
            crops += [
                (mosaic, x1, y1, x2, y2, *rest) for y1, y2 in cuts(rows) for x1, x2 in cuts(cols)
            ]
        table = np.array(crops)
        sizes = config.anchor * np.exp(rng.uniform(*np.log(table[:, 5:7].T)))
        return table[:, 0].astype(int), table[:, 1:5].astype(int), sizes, table[:, 7]

    def _subjects(
        self, sizes: Array, hard_shares: Array, rng: np.random.Generator
    ) -> tuple[Array, Boxes]:
        """Draw each crop's photo, and the box in it: an object, a hard negative or any place."""
        (photos, boxes), kind = self._objects.draw(sizes, rng), rng.random(len(sizes))
        anywhere = kind < BACKGROUNDS + hard_shares
        photos[anywhere] = rng.integers(len(self.photos), size=anywhere.sum())
        shapes = self._shapes[photos]
        widest = np.maximum(shapes.min(axis=1) * sizes / self._config.mosaic * 1.5, sizes)
        sides = sizes * (widest / sizes) ** rng.uniform(-0.1, 1, len(sizes))
        boxes[anywhere] = geometry.around(rng.random(shapes.shape) * shapes, sides[:, None])[
            anywhere
        ]
        if self.hard_negatives:
            hard = kind < hard_shares
            photos[hard], boxes[hard] = self.hard_negatives.draw(sizes[hard], rng)
        return photos, boxes

    def _warps(
        self, photos: Array, subjects: Boxes, places: Array, sizes: Array, rng: np.random.Generator
    ) -> Array:
        """Draw the (n, 2, 3) matrices from each photo to its crop."""
        augment, count, room = self._config.augment, len(photos), geometry.sizes(places)
        scales = sizes / geometry.sizes(subjects).max(axis=1).clip(1)
        filling = LEAST_FILLED * (room / self._shapes[photos]).prod(axis=1)
        scales = np.maximum(scales, np.sqrt(filling).clip(0, MOST_ENLARGED))
        stretches = np.exp(augment.stretch * rng.uniform(-0.5, 0.5, (count, 1)) * (1, -1))
        stretches[:, 0] *= rng.choice([1, -1] if augment.mirror else [1], count)
        tilts = augment.tilts(count, rng, np.where(rng.random(count) < TILTED, 1, 0.25))
        linear = tilts * (scales[:, None] * stretches)[:, None]
        shown = geometry.sizes(subjects) * scales[:, None]
        # The subject is anywhere in the crop, and is now and then cut by its edge.
        play = np.maximum(room - 0.8 * shown, 0.3 * shown) / 2
        centres = (
            geometry.centres(subjects) + rng.uniform(-1, 1, (count, 2)) * play / scales[:, None]
        )
        half, shapes = room / scales[:, None] / 2, self._shapes[photos]
        inside = np.clip(centres, np.minimum(half, shapes - half), np.maximum(half, shapes - half))
        shifts = room / 2 - (linear @ inside[:, :, None])[:, :, 0]
        return np.dstack([linear, shifts])

    def _objects_in(self, photos: Array, warps: Array, room: Array) -> tuple[Array, Boxes, Array]:
        """Return the objects that the crops show: each one's crop, its box there, and its class."""
        counts = np.diff(self._starts)[photos]
        crops = np.repeat(np.arange(len(photos)), counts)
        rows = np.arange(len(crops)) + (self._starts[photos] - counts.cumsum() + counts)[crops]
        whole = _warped_boxes(self._boxes[rows], warps[crops])
        boxes = whole.clip(0, np.tile(room[crops], 2))
        shown = geometry.areas(boxes) / geometry.areas(whole).clip(1e-9)
        classes = np.where(shown < LEAST_SHOWN, IGNORED, self._classes[rows])
        # What is in a far larger object is background, such as the eye of a huge face.
        huge = geometry.sizes(whole).max(axis=1) > 2 * self._config.mosaic
        kept = (shown > 0) & ~(huge & (self._classes[rows] != IGNORED) & (classes == IGNORED))
        return crops[kept], boxes[kept], classes[kept]


def _warped(halves: list[Pixels], warp: Array, size: tuple[int, int]) -> Pixels:
    """Cut a crop from the halving that suits its scale. `warp` is for the corners of pixels."""
    (a, b, x), (c, d, y) = warp.tolist()
    octave = max(int(0.3 - np.log2(abs(a * d - b * c)) / 2), 0)
    step = 2 ** (octave := min(octave, len(halves) - 1))
    a, b, c, d = a * step, b * step, c * step, d * step
    matrix = np.array([[a, b, x + (a + b - 1) / 2], [c, d, y + (c + d - 1) / 2]])
    crop = cv2.warpAffine(halves[octave], matrix, size, borderValue=(MEAN,) * 3)
    return np.asarray(crop, np.uint8)


def _warped_boxes(boxes: Boxes, warps: Array) -> Boxes:
    """A tilted box grows as the box around an ellipse does."""
    linear = warps[:, :, :2]
    centres = np.einsum("nij,nj->ni", linear, geometry.centres(boxes)) + warps[:, :, 2]
    sides = np.sqrt(np.einsum("nij,nj->ni", linear**2, geometry.sizes(boxes) ** 2))
    return geometry.around(centres, sides)


def _covered(crop: Pixels, box: Array, rng: np.random.Generator) -> Pixels:
    """Hide up to a third of the box, from one of its edges, under another part of the crop."""
    size, sides = np.array(crop.shape[1::-1]), box[2:] - box[:2]
    patch = sides * rng.permutation([rng.uniform(0.3, 0.6), rng.uniform(0.4, 1.2)])
    centre = (box[:2] + box[2:]) / 2 + sides * rng.uniform(0.25, 0.5, 2) * rng.choice([-1, 1], 2)
    x1, y1, x2, y2 = geometry.clip(geometry.around(centre, patch), *size).astype(int)
    x, y = (rng.random(2) * (size - (x2 - x1, y2 - y1))).astype(int)
    crop[y1:y2, x1:x2] = crop[y : y + y2 - y1, x : x + x2 - x1][::-1]
    return crop
