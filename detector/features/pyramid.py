"""Feature grids at many scales.

The image is resized only at a few *anchor* scales per octave. Each anchor is prepared once, and
the levels between it and the next are read from it. Large anchors are cut into tiles; a window
belongs to the tile that holds its object's centre, so tiles give the windows of the whole.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from detector.core.archive import require
from detector.core.arrays import Array, Boxes, Grid, Pixels
from detector.core.jit import small_bare_kernel
from detector.features.extractor import Extractor, Lattice

TILE_PIXELS = 1000  # The side of a tile. The levels of a larger one would not stay in cache.
LEAST_INSIDE = 0.7  # The pyramid ends where less than this share of an object's side would fit.
TILE_WINDOWS = 20  # The fewest windows per side of a tile, so that shared margins do not dominate.

Box = tuple[float, float, float, float]


class Region(NamedTuple):
    """A box for the centres of objects, searched at `least` to `most` pixels per cell."""

    x1: float = -math.inf
    y1: float = -math.inf
    x2: float = math.inf
    y2: float = math.inf
    least: float = 0.0
    most: float = math.inf

    def scaled(self, factor: float) -> "Region":
        return Region(*(value * factor for value in self))

    def widened(self, by: float) -> "Region":
        return Region(self.x1 - by, self.y1 - by, self.x2 + by, self.y2 + by, *self[4:])

    def touches(self, other: "Region") -> bool:
        across = self.x1 < other.x2 and other.x1 < self.x2
        return across and self.y1 < other.y2 and other.y1 < self.y2

    def tiles(self, size: Sequence[int], most: Sequence[float]) -> Iterator["Region"]:
        """Cut the region into equal tiles, with at most `most` pixels per side inside `size`."""
        spans = []
        for low, high, limit, side in zip(self[:2], self[2:4], size, most, strict=True):
            start, end = min(max(low, 0), limit), min(max(high, 0), limit)
            count = math.ceil((end - start) / side)
            cuts = [round(start + (end - start) * n / count) for n in range(1, count)]
            spans.append(list(pairwise([low, *cuts, high])))
        return (Region(x1, y1, x2, y2, *self[4:]) for y1, y2 in spans[1] for x1, x2 in spans[0])


def regions_of(rows: Array | None, tallest: float, shortest: float) -> list[Region]:
    """Turn rows of a box and two heights into regions, for objects this many cells high."""
    if rows is None:
        return [Region()]
    return [Region(*row) for row in (rows / (1, 1, 1, 1, tallest, shortest)).tolist()]


def merged(regions: Iterable[Region]) -> list[Region]:
    """Return regions that cover these, and whose boxes do not overlap."""
    apart: list[Region] = []
    for region in regions:
        while touching := [other for other in apart if region.touches(other)]:
            apart = [other for other in apart if not region.touches(other)]
            x1, y1, x2, y2, least, most = zip(region, *touching, strict=True)
            region = Region(min(x1), min(y1), max(x2), max(y2), min(least), max(most))
        apart.append(region)
    return apart


@dataclass(slots=True)  # not frozen: a scan makes many, and that is slower
class Level:
    """One grid of a pyramid, and its position in the image. Only it turns cells into pixels."""

    grid: Grid
    x: float
    y: float
    step: float
    centres: Box
    """The level answers for the objects whose centres lie in this box, in cells."""
    shared: dict[str, Array] = field(default_factory=dict)
    """A cache that the templates which scan this level share."""

    def to_pixels(self, cells: Array, box: Box) -> Boxes:
        """Move `box`, which is in cells, to each x and y of `cells`. Return boxes in pixels."""
        boxes = np.empty((len(cells), 4))
        _place(np.ascontiguousarray(cells, np.intp), box, self.x, self.y, self.step, boxes)
        return boxes


@small_bare_kernel
def _place(cells: Array, box: Box, x: float, y: float, step: float, boxes: Boxes) -> None:
    for i in range(len(cells)):
        for edge in range(4):
            boxes[i, edge] = (cells[i, edge % 2] + box[edge]) * step + (y if edge % 2 else x)


@dataclass(frozen=True, slots=True)
class Footprint:
    """How far windows reach from their objects' centres, and the smallest object, in cells."""

    reach_x: float
    reach_y: float
    width: float
    height: float


class PendingLevel(NamedTuple):
    """A level whose features are yet to be computed, by whichever thread takes it."""

    extractor: Extractor
    prepared: Array
    lattice: Lattice
    position: tuple[float, float, float]
    """The level's `x`, `y` and `step`."""
    centres: Box

    def compute(self) -> Level:
        return Level(self.extractor.grid(self.prepared, self.lattice), *self.position, self.centres)


def rescale(image: Pixels, scale: float) -> Pixels:
    """Resize `image` so that every coordinate is multiplied by exactly `scale`."""
    while scale != 1 and min(image.shape[:2]) * max(scale, 0.5) >= 1:
        factor = 0.5 if scale <= 0.5 else scale  # halving first keeps aliasing out
        resized = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_LINEAR)
        image, scale = np.asarray(resized, np.uint8), scale / factor
    return image


def halved(halves: list[Pixels], octaves: int) -> Pixels:
    """Return the first of `halves` halved `octaves` times. The list caches each size."""
    while len(halves) <= octaves:
        halves.append(rescale(halves[-1], 0.5))
    return halves[octaves]


@dataclass(frozen=True)
class Pyramid:
    """The settings of a feature pyramid, which lays out the levels for an image."""

    extractor: Extractor
    levels_per_octave: int = 8
    anchors_per_octave: int = 1
    overhang: float = 0.2
    """The share of an object's width or height that may lie outside the image."""

    def __post_init__(self) -> None:
        require(isinstance(self.extractor, Extractor), "a pyramid needs an extractor")
        levels, anchors = self.levels_per_octave, self.anchors_per_octave
        require(1 <= anchors <= levels <= 64, "levels per octave")
        require(levels % anchors == 0, "anchors must divide levels")
        require(0 <= self.overhang <= 0.5, "overhang must be 0 to 0.5")

    def levels(
        self,
        image: Pixels,
        footprint: Footprint,
        first_step: float,
        last_step: float = math.inf,
        regions: Sequence[Region] = (Region(),),
    ) -> Iterator[PendingLevel]:
        """Yield levels from `first_step` to `last_step` pixels per cell, while an object fits."""
        height, width = image.shape[:2]
        inside = 1 - 2 * self.overhang
        fit = min(width / footprint.width, height / footprint.height) / max(inside, LEAST_INSIDE)
        reached = max((region.most for region in regions), default=0)
        octaves = math.log2(max(min(fit, last_step, reached) / first_step, 0.5))
        count = math.floor(octaves * self.levels_per_octave + 1e-9) + 1
        shared = self.levels_per_octave // self.anchors_per_octave
        most = [
            max(TILE_PIXELS, TILE_WINDOWS * 2 * reach * self.extractor.cell)
            for reach in (footprint.reach_x, footprint.reach_y)
        ]
        bases: dict[int, tuple[Pixels, float]] = {}
        for number, first in enumerate(range(0, count, shared)):
            octave, phase = divmod(number, self.anchors_per_octave)
            if octave:
                anchor, scale = rescale(bases[phase][0], 0.5), bases[phase][1] / 2
            else:
                scale = self.extractor.cell / first_step * 2 ** (-phase / self.anchors_per_octave)
                anchor = rescale(image, scale)
            bases[phase] = anchor, scale
            ratios = [2 ** (k / self.levels_per_octave) for k in range(min(shared, count - first))]
            low, high = (ratio * self.extractor.cell / scale for ratio in (1, ratios[-1]))
            for region in merged(r for r in regions if r.least <= high and r.most >= low):
                for tile in region.scaled(scale).tiles(anchor.shape[1::-1], most):
                    yield from self._levels_of(anchor, scale, ratios, tile, footprint)

    def _levels_of(
        self,
        anchor: Pixels,
        scale: float,
        ratios: list[float],
        region: Region,
        footprint: Footprint,
    ) -> Iterator[PendingLevel]:
        """Prepare one tile of an anchor, and yield its level for each of `ratios`."""
        cell, pool = self.extractor.cell, self.extractor.pool
        height, width = anchor.shape[:2]
        x1, y1, x2, y2, least, most = region
        ratios = [ratio for ratio in ratios if least <= cell * ratio <= most]
        if not ratios:
            return
        spare_x = (footprint.reach_x + self.extractor.context) * cell * ratios[-1]
        spare_y = (footprint.reach_y + self.extractor.context) * cell * ratios[-1]
        left, top = (int(max(edge, 0)) // pool * pool for edge in (x1 - spare_x, y1 - spare_y))
        crop = anchor[top : int(min(y2 + spare_y, height)), left : int(min(x2 + spare_x, width))]
        if not crop.size:
            return
        prepared = self.extractor.prepare(np.ascontiguousarray(crop))
        inset_x, inset_y = ((0.5 - self.overhang) * s for s in (footprint.width, footprint.height))
        for ratio in ratios:
            step = cell * ratio
            low_x, high_x = max(x1 / step, inset_x), min(x2 / step, width / step - inset_x)
            low_y, high_y = max(y1 / step, inset_y), min(y2 / step, height / step - inset_y)
            if low_x >= high_x or low_y >= high_y:
                continue
            col, row = math.ceil(low_x - footprint.reach_x), math.ceil(low_y - footprint.reach_y)
            cols = math.floor(high_x + footprint.reach_x) - col
            rows = math.floor(high_y + footprint.reach_y) - row
            yield PendingLevel(
                self.extractor,
                prepared,
                Lattice(col * step - left, row * step - top, step, rows, cols),
                (col * step / scale, row * step / scale, step / scale),
                (low_x - col, low_y - row, high_x - col, high_y - row),
            )
