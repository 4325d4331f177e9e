"""The two-stage detector: a network proposes boxes, and an RoI head rescores and corrects them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from detector.core import boxes as geometry
from detector.core.archive import require
from detector.core.arrays import Array, Boxes, Grid, Pixels
from detector.core.candidates import Candidates
from detector.core.detections import UNNAMED, Detections
from detector.core.parallel import map_in_threads
from detector.features.pyramid import LEAST_INSIDE, TILE_PIXELS, Region, merged, regions_of, rescale
from detector.media.image_files import require_within_limit
from detector.models.base import NO_LIMITS, Detector, SearchLimits, as_detections
from detector.models.network.proposals import ProposalNetwork
from detector.models.network.roi_head import RoiHead
from detector.models.network.single_stage import SIZE_SLACK, default_min_size
from detector.models.nms import Nms, suppress, visible

PROPOSAL_IOU = 0.5  # of the suppression between the stages; higher gives the RoI head more to do
TALLEST = 2.5  # the most that an object may be taller than the anchor that finds it
CONTEXT = 10  # the cells to each side that a cell's features depend on


class Tile(NamedTuple):
    """A part of one level of the pyramid."""

    level: Pixels
    scale: float
    region: Region
    """The tile has the cells whose centres lie here, in the level's pixels."""


@dataclass(frozen=True, eq=False, kw_only=True)
class TwoStageDetector(Detector):
    """Model files of format 2 hold this kind. Nothing trains it any more."""

    proposals: ProposalNetwork
    roi_head: RoiHead
    nms: Nms = field(default_factory=Nms)
    amodal: bool = False
    """A proposal keeps the whole box of an object that the image's edge cuts."""
    min_size_factors: tuple[float, float] = (1.0, 1.0)
    """The least and the greatest factor by which a picture's size may change `min_size`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        least, most = self.min_size_factors
        require(0.1 <= least <= 1 <= most <= 100, "the factors on min_size")

    @property
    def labels(self) -> tuple[str, ...]:
        return self.roi_head.labels

    def find(self, pixels: Pixels, limits: SearchLimits, threads: int) -> Detections:
        found = self.propose(pixels, limits, threads)
        found = self.roi_head.refine(pixels, found)
        found = self.nms(found, pixels.shape[1::-1], self.labels)
        fits = geometry.sizes(found.boxes)[:, 1] <= limits.max_size
        return as_detections(found[fits & limits.in_regions(found.boxes)])

    def propose(
        self, pixels: Pixels, limits: SearchLimits = NO_LIMITS, threads: int = 1
    ) -> Candidates:
        """Run the first stage. Return the best proposal for each object, best first."""
        if limits.regions is not None:
            limits = replace(limits, regions=limits.regions / (1, 1, 1, 1, TALLEST, 1))
        parts = map_in_threads(partial(self._in_tile, limits), self.tiles(pixels, limits), threads)
        found = Candidates.joined(parts)
        if limits.min_size:
            found = found[geometry.sizes(found.boxes)[:, 1] >= SIZE_SLACK * limits.min_size]
        found = found if self.amodal else visible(found, pixels.shape[1::-1])
        kept, boxes = suppress(found.boxes, found.scores, 1.0, self.nms.vote, PROPOSAL_IOU)
        return found[kept].changed(boxes=boxes)

    def tiles(self, pixels: Pixels, limits: SearchLimits) -> Iterator[Tile]:
        """Yield the pyramid, which has one level per octave, a tile at a time."""
        (height, width), (wide, tall) = pixels.shape[:2], self.proposals.anchor
        step = (limits.min_size or self.min_size_in(width, height, limits.max_size)) / tall
        scale, regions = self._cell / step, regions_of(limits.regions, tall, tall)
        require_within_limit(width * scale, height * scale, "Upsampled for this --min-size, it")
        fitting = min(width / wide, height / tall) / LEAST_INSIDE
        last = min(fitting, limits.max_size / tall, max((r.most for r in regions), default=0))
        level, factor, has_a_cell = pixels, scale, step <= min(width, height)
        while has_a_cell and step <= last * (1 + 1e-9):
            level = rescale(level, factor)
            for region in merged(r for r in regions if r.least <= step <= r.most):
                for part in region.scaled(scale).tiles(level.shape[1::-1], (TILE_PIXELS,) * 2):
                    yield Tile(level, scale, part)
            step, scale, factor = 2 * step, scale / 2, 0.5

    def hidden_layer(self, tile: Tile) -> tuple[Grid, Array]:
        """Return the first stage's features in a tile, and the x and y of their first cell."""
        features, size = self.proposals.features, np.array(tile.level.shape[1::-1])
        low, high = np.clip(np.reshape(tile.region[:4], (2, 2)), 0, size)
        margin = (CONTEXT + 0.5) * self._cell
        corner = np.maximum(low - margin, 0).astype(int) // features.alignment * features.alignment
        first, end = np.ceil(np.array([low, high]) / self._cell - 0.5).astype(int)
        if (first >= end).any():
            return np.zeros((0, 0, len(features.bias)), np.float32), first
        (left, top), (right, bottom) = corner, (high + margin).astype(int)
        hidden = features(np.ascontiguousarray(tile.level[top:bottom, left:right]))
        (x1, y1), (x2, y2) = first - corner // self._cell, end - corner // self._cell
        return hidden[y1:y2, x1:x2], first

    def min_size_in(self, width: int, height: int, max_size: float = math.inf) -> float:
        return default_min_size(self.min_size, self.min_size_factors, width * height, max_size)

    def upsampling(self, min_size: float | None = None) -> float:
        return self._cell * self.proposals.anchor[1] / (min_size or self.min_size)

    @property
    def _cell(self) -> int:
        return self.proposals.features.cell

    def _in_tile(self, limits: SearchLimits, tile: Tile) -> Candidates:
        network, step = self.proposals, self._cell / tile.scale
        hidden, first = self.hidden_layer(tile)
        scores = network.scores(hidden)
        y, x = (scores > network.reject_below).nonzero()
        cells = np.column_stack([x, y]) + first
        anchors = network.anchors(cells, step)
        boxes = network.corrected(anchors, hidden[y, x])
        found = Candidates.at(cells, boxes, scores[y, x], UNNAMED, 0, 0)
        if limits.regions is None:
            return found
        return found[limits.in_regions(anchors, network.anchor[1] * step)]

    def rescore(self, pixels: Pixels, boxes: Boxes) -> Candidates:
        """Each box takes the place of the best proposal close to it, and goes to the RoI head."""
        odds = np.array([self._best_score_near(pixels, box) for box in boxes])
        found = Candidates.at(np.zeros((len(boxes), 2)), boxes, odds, UNNAMED, 0, 0)
        return self.roi_head.rescored(found, self.roi_head.outputs(pixels, boxes)).changed(boxes)

    def design(self) -> list[str]:
        return [
            f"Proposals: {self.proposals.features.backbone.name}, {self._cell} px cells",
            f"RoI head: {self.roi_head.describe()}",
        ]

    def _best_score_near(self, pixels: Pixels, box: Array) -> float:
        """Look at the cells around a box's centre, on the level that suits its size."""
        sides, size = np.array(self.proposals.anchor), np.array(pixels.shape[1::-1])
        step = np.exp(np.average(np.log((box[2:] - box[:2]) / sides), weights=sides**2))
        octave = math.floor(math.log2(step * self.upsampling() / self._cell) + 0.1)
        scale, centre = self.upsampling() / 2**octave, (box[:2] + box[2:]) / 2
        corner = np.clip(centre - (CONTEXT + 0.6) * step, 0, size - 1).astype(int)
        end = np.clip(centre + (CONTEXT + 0.6) * step, corner + 1, size).astype(int)
        crop = rescale(pixels[corner[1] : end[1], corner[0] : end[0]], scale)
        scores = self.proposals.scores(self.proposals.features(np.ascontiguousarray(crop)))
        shifts = np.outer(2 ** np.array([0, -0.125, 0.125]), [-step, 0, step])[:, :, None]
        cells = ((centre - corner + shifts) * scale / self._cell).astype(int)
        x, y = cells.clip(0, np.subtract(scores.shape[::-1], 1)).transpose(2, 0, 1)
        return float(scores[y[:, :, None], x[:, None]].max())
