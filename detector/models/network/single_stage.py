"""The single-stage detector: one network gives every cell a box and a score, and NMS follows.

A pass over the picture finds objects of about three octaves of size. Larger ones are found by
another pass over a third of its size, which takes a ninth of the work.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from detector.core import boxes as geometry
from detector.core.archive import require
from detector.core.arrays import Array, Boxes, Pixels
from detector.core.candidates import Candidates
from detector.core.detections import Detections
from detector.core.parallel import map_in_threads
from detector.features.pyramid import Region, merged, regions_of, rescale
from detector.media.image_files import require_within_limit
from detector.models.base import Detector, SearchLimits, as_detections
from detector.models.network.cells import boxes_over, grids_of
from detector.models.network.fpn import FloatNetwork
from detector.models.network.int8 import Int8Network
from detector.models.nms import Nms

# These are an object's longer side in a pass, over the largest that a pass answers for.
LAST_LARGEST = 5.6 / 4.6  # a pass in which nothing can be larger is the last, and has no bound
LATER_SMALLEST = 1.25 / 4.6  # that a pass after the first answers for, so that passes overlap
NEXT_PASS = 3  # times smaller
LEAST_SHOWN = 0.65  # a picture may cut an object to this share of its longer side
TILE_SIDE = 2500  # pixels; smaller tiles need less memory, but repeat more of their margins
RESCORED_SIZE, RESCORED_CONTEXT = 1.8, 2.0  # `rescore` shows a box at this size, with this around
ANY_BOX = -math.inf, -math.inf, math.inf, math.inf, 0.0, math.inf  # as `boxes_over` takes limits
NO_PRIOR = np.zeros((2, 1))
SIZE_SLACK = 0.85  # a box is kept from this share of `min_size`, as its height is rough
USUAL_AREA = 640 * 480


def default_min_size(
    usual: float, factors: tuple[float, float], area: float, max_size: float
) -> float:
    """Return the `min_size` for a picture of this area, where `usual` is that for 640x480.

    It doubles as the sides grow fourfold, so that the work grows only as they do. It stays an
    octave under `max_size`, and within the least and the greatest of `factors`.
    """
    factor = min((area / USUAL_AREA) ** 0.25, max_size / (2 * usual))
    return usual * float(min(max(factor, factors[0]), factors[1]))


class Tile(NamedTuple):
    """A part of one pass, with the margin that its cells depend on."""

    pixels: Pixels
    corner: tuple[int, int]
    """This and the rest are in the pass's pixels."""
    scale: float
    region: Region
    """The tile answers for the cells whose centres lie here."""
    sides: tuple[float, float]
    """It answers for objects whose longer side lies between these."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SingleStageDetector(Detector):
    """The bundled `person` and `face` are of this kind, and so are `best` and `finetune`."""

    network: Int8Network | FloatNetwork
    names: tuple[str, ...]
    anchor: float
    """The side in pixels of the square that a cell of the finest level corrects. Each coarser level
    doubles it."""
    base_size: float
    """A picture is resized so that an object of `min_size` is this many pixels high."""
    largest: float = 4.6
    """A pass answers for objects whose longer side is up to this many anchors."""
    reject_below: float = -6.0
    """The rejection threshold: cells with lower log odds give no box."""
    size_penalty: float = 0.0
    """A box loses these log odds for each octave by which it is under the anchor. A network gives
    too large a box to what is smaller than all that it has learned."""
    large_penalty: float = 0.0
    """A box loses up to these log odds as it grows from two anchors to four. Photos have more large
    things that only look like objects than training shows."""
    nms: Nms = field(default_factory=Nms)
    min_size_factors: tuple[float, float] = (1.0, 1.0)
    """The least and the greatest factor by which a picture's size may change `min_size`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        least, most = self.min_size_factors
        require(0.1 <= least <= 1 <= most <= 100, "the factors on min_size")
        require(0 <= self.size_penalty < 100 and 0 <= self.large_penalty < 100, "its penalties")
        require(len(self.names) == self.network.classes, "one name for each class")
        require(4 <= self.anchor <= 512 and 4 <= self.base_size <= 512, "the anchor's size")
        require(2 <= self.largest <= 64, "the largest object of a pass")

    @property
    def labels(self) -> tuple[str, ...]:
        return self.names

    def find(self, pixels: Pixels, limits: SearchLimits, threads: int) -> Detections:
        size = pixels.shape[1::-1]
        found = self.nms(self.unsuppressed(pixels, limits, threads), size, self.names)
        if limits.regions is not None:
            found = found[limits.in_regions(found.boxes, geometry.sizes(found.boxes)[:, 1])]
        return as_detections(found)

    def unsuppressed(self, pixels: Pixels, limits: SearchLimits, threads: int = 1) -> Candidates:
        """Return the box of every cell that is over the rejection threshold."""
        tiles = list(self.tiles(pixels, limits))
        # Threads take a tile each. If there are too few tiles for that, they share each one.
        shared = sum(tile.scale == tiles[0].scale for tile in tiles) < threads
        run = partial(self._in_tile, threads if shared else 1)
        found = Candidates.joined(map_in_threads(run, tiles, 1 if shared else threads))
        if not limits.min_size and limits.max_size == math.inf:
            return found
        heights, least = geometry.sizes(found.boxes)[:, 1], SIZE_SLACK * (limits.min_size or 0)
        return found[(least <= heights) & (heights <= limits.max_size)]

    def rescore(self, pixels: Pixels, boxes: Boxes) -> Candidates:
        """Each box gets the score of the best cell whose own box is like it."""
        odds, classes = np.zeros(len(boxes)), np.zeros(len(boxes), int)
        for row, box in enumerate(boxes):
            crop, _, inside = self.around(pixels, box)
            odds[row], classes[row] = self.best_cell(crop, inside)[1:]
        found = Candidates.at(np.zeros((len(boxes), 2)), boxes, odds, "", 0, 0)
        return found.changed(labels=self._names[classes])

    def around(self, pixels: Pixels, box: Array) -> tuple[Pixels, Array, Array]:
        """Cut out a box with its context, at the size that suits the network best.

        It returns the crop, the crop's box in the picture, and the given box in the crop.
        """
        side, size = (box[2:] - box[:2]).max(), pixels.shape[1::-1]
        wide = geometry.clip(box + np.array([-1, -1, 1, 1]) * side * RESCORED_CONTEXT / 2, *size)
        x1, y1, x2, y2 = edges = np.append(np.floor(wide[:2]), np.ceil(wide[2:])).astype(int)
        crop = rescale(pixels[y1:y2, x1:x2], RESCORED_SIZE * self.anchor / side)
        return crop, edges, (box - (x1, y1) * 2) * (max(crop.shape[:2]) / max(x2 - x1, y2 - y1))

    def best_cell(self, crop: Pixels, box: Array) -> tuple[int, float, int]:
        """Return the cell that answers best for a box, its log odds, and its class."""
        boxes, odds, indices = self._decoded(crop, 1, -math.inf, ANY_BOX, NO_PRIOR)
        iou = geometry.iou(geometry.clip(boxes, *crop.shape[1::-1]), box[None])[:, 0]
        odds += 20 * np.minimum(iou - 0.5, 0)  # a poor fit is another object
        cell, label = indices[odds.argmax(), :2].tolist()
        return cell, float(odds.max()), label

    def min_size_in(self, width: int, height: int, max_size: float = math.inf) -> float:
        return default_min_size(self.min_size, self.min_size_factors, width * height, max_size)

    def upsampling(self, min_size: float | None = None) -> float:
        return self.base_size / (min_size or self.min_size)

    def design(self) -> list[str]:
        strides = ", ".join(map(str, self.network.strides))
        name = self.network.name if isinstance(self.network, FloatNetwork) else ""
        kind = "Single-stage network" + f" on {name}" * bool(name)
        return [f"{kind}: {self.network.size:,} weights; cells of {strides} px"]

    def tiles(self, pixels: Pixels, limits: SearchLimits) -> Iterator[Tile]:
        """Yield each pass, a tile at a time."""
        height, width = pixels.shape[:2]
        scale = self.upsampling(limits.min_size or self.min_size_in(width, height, limits.max_size))
        require_within_limit(width * scale, height * scale, "Upsampled for this --min-size, it")
        factor, smallest, reach, grid = scale, 0.0, self.network.reach, self.network.strides[-1]
        largest = self.largest * self.anchor
        while min(width, height) * scale >= LEAST_SHOWN * max(smallest, self.base_size):
            pixels, size = (shrunk := rescale(pixels, factor)), shrunk.shape[1::-1]
            longest = min(max(width, height), 3 * limits.max_size) * scale
            last = longest <= LAST_LARGEST * largest
            sides = smallest, math.inf if last else largest
            regions = (each.scaled(scale) for each in regions_of(limits.regions, 1, 1))
            for part in self._parts([each for each in regions if each.least <= sides[1]], size):
                left, top = (int(max(edge - reach, 0)) // grid * grid for edge in part[:2])
                right, bottom = (int(min(part[2 + k] + reach + 1, size[k])) for k in (0, 1))
                yield Tile(pixels[top:bottom, left:right], (left, top), scale, part, sides)
            if last:
                break
            scale, factor, smallest = scale / NEXT_PASS, 1 / NEXT_PASS, LATER_SMALLEST * largest

    def _parts(self, regions: list[Region], size: Sequence[int]) -> Iterator[Region]:
        """Yield the parts of a pass that hold these regions. Those whose margins would overlap are
        merged, so that many regions never cost more than the whole picture."""
        # The cell that finds an object is at most two coarse cells from its centre.
        reach, near = self.network.reach, 2 * self.network.strides[-1]
        for region in merged(each.widened(near + reach) for each in regions):
            yield from region.widened(-reach).tiles(size, (TILE_SIDE, TILE_SIDE))

    def _in_tile(self, threads: int, tile: Tile) -> Candidates:
        corner = tile.corner * 2
        region = (edge - start for edge, start in zip(tile.region, corner, strict=False))
        limits, prior = (*region, *tile.sides), self.priors[tile.sides[0] > 0]
        boxes, odds, indices = self._decoded(tile.pixels, threads, self.reject_below, limits, prior)
        return Candidates((boxes + corner) / tile.scale, odds, self._names[indices[:, 1]], indices)

    def _decoded(
        self, pixels: Pixels, threads: int, least: float, limits: Sequence[float], prior: Array
    ) -> tuple[Boxes, Array, Array]:
        outputs, size = self.network(pixels, threads), pixels.shape[1::-1]
        grids, anchor = grids_of(size, self.network.strides), float(self.anchor)
        return boxes_over(outputs, grids, anchor, float(least), np.array(limits), prior)

    @cached_property
    def priors(self) -> tuple[Array, Array]:
        """The penalties as curves: for the first pass, and for later ones, where all is large."""
        small, large = -self.size_penalty, -self.large_penalty
        first = np.array([(-4, 0, 1, 2), (4 * small, 0, 0, large)], float)
        return first, np.array([[0], [large]], float)

    @cached_property
    def _names(self) -> Array:
        return np.array(self.names)
