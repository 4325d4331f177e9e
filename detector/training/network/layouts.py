"""Decides what each crop of a mosaic shows, and at what scale.

Most crops are cut closely around an object. A mosaic therefore teaches several times as much as a
plain crop that takes the same time.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Boxes
from detector.core.sample import Sample
from detector.models.network.single_stage import LAST_LARGEST, LATER_SMALLEST, NEXT_PASS
from detector.training.network.photos import IGNORED, Photos
from detector.training.network.plan import Plan

# For `NaturalSizes`. A pair of values is for enough photos, and for few.
JITTER = 0.3, 0.5  # octaves either way
TURNED = 0.0, 0.7  # the share of shards in any orientation; the others are only mirrored
ROOM = 1.4, 1.0  # a crop is at least this many times as wide as its object
LEAST_CROP = 100  # pixels
WHOLE = 0.25  # the share of mosaics that are a single crop, which shows more context
ANYWHERE = 0.1  # the share of crops that are not cut around an object
ANY_SIZE = 0.1  # the share that show it at any size that a later pass may meet
RARE = 0.7  # with 1 every class is drawn equally often, and with 0 every object
KEPT_SHARPNESS = 1.3  # a photo is kept this many times as large as the detector will see it

# For `EverySize`. A mosaic has one of these layouts: its share, its rows, the least and the
# greatest size in anchors of what a crop is cut around, and the share of its crops in which that is
# a hard negative. The coarsest level sees large things only in the first, so that needs the most.
LAYOUTS = (0.3, 1, 1.3, 5.2, 0.48), (0.4, 2, 0.7, 2.9, 0.25), (0.3, 3, 0.6, 1.5, 0.15)
BACKGROUNDS = 0.08  # the share of crops that are cut anywhere
MOST_ENLARGED = 1.4  # an object is shown at most this many times as large as it was photographed
LEAST_FILLED = 0.8  # a photo is enlarged to this share of its crop, as grey teaches nothing
STORED_SIZE = 0.7  # of a mosaic: a photo whose objects are all larger is shrunk, to save memory
STORED_SIDE = 4  # mosaics: the same for the mean side of a photo with no objects


class Crops(NamedTuple):
    """The crops of a shard, as parallel arrays."""

    mosaics: Array
    places: Array
    """Each one's box in its mosaic."""
    photos: Array
    subjects: Boxes
    """The box in its photo that it is cut around."""
    scales: Array


class Layout(Protocol):
    turned: float
    """The share of shards that may have any orientation."""
    covered: float
    """The share of crops in which a patch hides part of the subject."""

    def draw(self, rng: np.random.Generator) -> Crops: ...


class NaturalSizes:
    """It shows objects about as large as the detector will see them, and favours rare classes."""

    covered = 0.0

    @staticmethod
    def stored_scale(plan: Plan, sample: Sample, area: float) -> float:
        scale = KEPT_SHARPNESS * plan.scale_for(area)
        return scale if scale < 0.9 else 1.0

    def __init__(self, photos: Photos, plan: Plan, balance: float, favours: Array) -> None:
        """`favours` are factors on how often each photo is drawn."""
        self._photos, self._plan, self._largest = photos, plan, plan.largest * plan.anchor
        self.turned, self._jitter, room = (
            float(np.interp(plan.scarcity, (0, 1), pair)) for pair in (TURNED, JITTER, ROOM)
        )
        stored = np.array([photo.scale for photo in photos.each])
        areas = photos.sizes.prod(axis=1) / stored**2
        self._scales = np.array(list(map(plan.scale_for, areas))) / stored
        self._sides = geometry.sizes(photos.boxes).max(axis=1).clip(1)
        first = self._sides * self._scales[photos.owners]
        passes = np.ceil(np.log(first / self._largest / 1.1) / np.log(NEXT_PASS)).clip(0)
        self._shown = first / NEXT_PASS**passes
        used = photos.classes != IGNORED
        counts = np.bincount(photos.classes[used], minlength=len(plan.labels)).clip(1)
        weights = photos.weights(balance) * counts[photos.classes] ** -RARE * favours[photos.owners]
        rows = (plan.mosaic / np.maximum(self._shown * room, LEAST_CROP)).astype(int).clip(1)
        self._kinds = [
            (count, np.flatnonzero(rows == count), np.cumsum(weights[rows == count]))
            for count in np.unique(rows[used]).tolist()
        ]
        """For each number of rows in a mosaic: the objects that fit, and their summed weights."""
        self._shares = np.array([ends[-1] / count**2 for count, _, ends in self._kinds])

    def draw(self, rng: np.random.Generator) -> Crops:
        plan, photos, table, chosen = self._plan, self._photos, [], []
        kinds = rng.choice(len(self._kinds), plan.mosaics, p=self._shares / self._shares.sum())
        for mosaic, (count, objects, ends) in enumerate(self._kinds[n] for n in kinds):
            count = 1 if rng.random() < WHOLE else count
            table += [(mosaic, *place) for place in _places(plan.mosaic, count, count, rng)]
            chosen.append(objects[np.searchsorted(ends, rng.random(count**2) * ends[-1], "right")])
        crops, rows = np.array(table), np.concatenate(chosen)
        owners, subjects, kind = photos.owners[rows], photos.boxes[rows], rng.random(len(rows))
        most = np.minimum(self._largest, 1.3 * geometry.sizes(crops[:, 1:]).min(axis=1))
        any_size = most * (LATER_SMALLEST * self._largest / most) ** rng.random(len(rows))
        scales = np.where(kind > 1 - ANY_SIZE, any_size, self._shown[rows]) / self._sides[rows]

        anywhere = kind < ANYWHERE
        owners[anywhere] = others = rng.integers(len(photos), size=anywhere.sum())
        sizes, natural = photos.sizes[others], self._scales[others]
        later = sizes.max(axis=1) * natural > LAST_LARGEST * self._largest
        later &= rng.random(len(others)) < 0.15
        scales[anywhere] = natural / np.where(later, NEXT_PASS, 1)
        subjects[anywhere] = geometry.around(rng.random(sizes.shape) * sizes, np.ones(2))
        scales *= 2 ** (self._jitter * rng.uniform(-1, 1, len(rows)))
        return Crops(crops[:, 0], crops[:, 1:], owners, subjects, scales)


class Subjects:
    """Boxes that crops are cut around. Each is drawn in proportion to its weight."""

    def __init__(self, photos: Array, boxes: Boxes, weights: Array) -> None:
        sides = geometry.sizes(boxes).max(axis=1).clip(1)
        order = np.argsort(-sides, kind="stable")
        order = order[weights[order] > 0]
        self._photos, self._boxes = photos[order], boxes[order]
        self._sides, self._ends = sides[order], weights[order].cumsum()

    def __len__(self) -> int:
        return len(self._photos)

    def draw(self, sizes: Array, rng: np.random.Generator) -> tuple[Array, Boxes]:
        """Draw a photo and a box that is large enough to be shown at each of these sizes."""
        able = np.searchsorted(-self._sides, -sizes / MOST_ENLARGED).clip(len(self) // 10 + 1)
        rows = np.searchsorted(self._ends, rng.random(len(sizes)) * self._ends[able - 1])
        return self._photos[rows], self._boxes[rows]


class EverySize:
    """It shows objects and hard negatives at all the sizes that one pass answers for."""

    turned, covered = 0.0, 0.1

    @staticmethod
    def stored_scale(plan: Plan, sample: Sample, area: float) -> float:
        if len(sides := geometry.sizes(sample.boxes[~sample.ignore])):
            scale = STORED_SIZE * plan.mosaic / max(np.percentile(sides.max(axis=1), 20), 1)
        else:
            scale = STORED_SIDE * plan.mosaic / area**0.5
        return float(scale) if scale < 0.9 else 1.0

    def __init__(self, photos: Photos, plan: Plan, balance: float, hard: Subjects | None) -> None:
        self._photos, self._plan, self._hard_negatives = photos, plan, hard
        self._objects = Subjects(photos.owners, photos.boxes, photos.weights(balance))
        widths, heights = geometry.sizes(photos.boxes[photos.classes != IGNORED]).T
        self._aspect = np.clip(np.median(widths / heights), 0.25, 1)

    def draw(self, rng: np.random.Generator) -> Crops:
        plan, crops = self._plan, []
        chosen = rng.choice(len(LAYOUTS), plan.mosaics, p=[layout[0] for layout in LAYOUTS])
        for mosaic, (_, rows, *rest) in enumerate(LAYOUTS[n] for n in chosen):
            cols = max(int(rows * self._aspect**-0.4 + rng.random()), 1)
            crops += [(mosaic, *place, *rest) for place in _places(plan.mosaic, rows, cols, rng)]
        table = np.array(crops)
        sizes = plan.anchor * np.exp(rng.uniform(*np.log(table[:, 5:7].T)))
        photos, subjects = self._subjects(sizes, table[:, 7], rng)
        places = table[:, 1:5].astype(int)
        scales = sizes / geometry.sizes(subjects).max(axis=1).clip(1)
        filling = LEAST_FILLED * (geometry.sizes(places) / self._photos.sizes[photos]).prod(axis=1)
        scales = np.maximum(scales, np.sqrt(filling).clip(0, MOST_ENLARGED))
        return Crops(table[:, 0].astype(int), places, photos, subjects, scales)

    def _subjects(
        self, sizes: Array, hard_shares: Array, rng: np.random.Generator
    ) -> tuple[Array, Boxes]:
        """Draw each crop's photo, and the box in it: an object, a hard negative or any place."""
        (photos, boxes), kind = self._objects.draw(sizes, rng), rng.random(len(sizes))
        anywhere = kind < BACKGROUNDS + hard_shares
        photos[anywhere] = rng.integers(len(self._photos), size=anywhere.sum())
        shapes = self._photos.sizes[photos]
        widest = np.maximum(shapes.min(axis=1) * sizes / self._plan.mosaic * 1.5, sizes)
        sides = sizes * (widest / sizes) ** rng.uniform(-0.1, 1, len(sizes))
        places = geometry.around(rng.random(shapes.shape) * shapes, sides[:, None])
        boxes[anywhere] = places[anywhere]
        if self._hard_negatives:
            hard = kind < hard_shares
            photos[hard], boxes[hard] = self._hard_negatives.draw(sizes[hard], rng)
        return photos, boxes


def _places(side: int, rows: int, cols: int, rng: np.random.Generator) -> list[Sequence[int]]:
    """Cut a square into boxes of about one size. Each row has cuts of its own."""

    def cuts(count: int) -> list[tuple[int, int]]:
        inner = (np.arange(1, count) + rng.uniform(-0.2, 0.2, count - 1)) / count
        return list(pairwise([0, *(inner * side).astype(int), side]))

    return [(x1, y1, x2, y2) for y1, y2 in cuts(rows) for x1, x2 in cuts(cols)]
