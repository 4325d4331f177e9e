"""The second stage: it cuts out each region of interest (RoI), and asks a network what is there."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from detector.core import boxes as geometry
from detector.core.archive import require
from detector.core.arrays import Array, Boxes, Pixels
from detector.core.boxes import ORIENTATIONS
from detector.core.candidates import Candidates
from detector.features.pyramid import halved
from detector.learn.calibration import softmax
from detector.models.network.backbone import Backbone
from detector.models.network.graph import Compiled, Graph, Program
from detector.models.network.perceptron import BOX, BOX_UNIT, CLASSES, OBJECT, Perceptron

MAX_CORRECTION = 0.7  # of a box's side, and of its logarithm
# Test-time augmentation stops early for a proposal whose log odds are under HOPELESS. It also stops
# if they are over SURE, its class is as sure as SURE_CLASS, and its box has moved less than STILL.
HOPELESS, SURE, SURE_CLASS, STILL = -2.0, 1.5, 0.99, 0.1
_CROPS_AT_ONCE = 16  # more would not stay in cache
_BOXES_AT_ONCE = 512

Blend = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class RoiFeatures(Compiled):
    """It resizes a box and its context to a fixed size, and pools the backbone's maps of that."""

    backbone: Backbone
    width: int
    height: int
    context: float
    """How many times wider and higher the crop is than the box."""
    pools: tuple[int, ...]
    """For each map, the side of the squares that are averaged."""
    squeeze: bool = True
    """If False, a box keeps its height and takes the crop's shape, so nothing is distorted."""

    def __post_init__(self) -> None:
        require(0 < min(self.width, self.height) <= max(self.width, self.height) <= 512, "crop")
        require(1 <= self.context <= 8 and min(self.pools) > 0, "context and pools")
        for tap, pool in zip(self.backbone.taps, self.pools, strict=True):
            require(
                self.width % (tap.stride * pool) == self.height % (tap.stride * pool) == 0, "pools"
            )

    @cached_property
    def shapes(self) -> list[tuple[int, int, int]]:
        """The channels, rows and columns of each pooled map."""
        steps = [
            (tap.channels, tap.stride * pool)
            for tap, pool in zip(self.backbone.taps, self.pools, strict=True)
        ]
        return [(channels, self.height // step, self.width // step) for channels, step in steps]

    @property
    def length(self) -> int:
        return int(np.prod(self.shapes, axis=1).sum())

    def framed(self, boxes: Boxes) -> Boxes:
        """Return the boxes in the shape in which they are cut out."""
        if self.squeeze:
            return boxes
        heights = geometry.sizes(boxes)[:, 1:]
        return geometry.around(geometry.centres(boxes), heights * (self.width / self.height, 1))

    def crops(self, pixels: Pixels, boxes: Boxes, turns: Array) -> Array:
        """Cut (n, height, width, 3) crops. `turns` is one 2x2 matrix, or one for each box."""
        size, halves = np.array([self.width, self.height]), [pixels]
        steps = (geometry.sizes(boxes) * self.context / size)[:, :, None] * turns
        octaves = np.log2(np.abs(steps).sum(axis=2).prod(axis=1).clip(1e-9)) / 2 + 0.3
        octaves = octaves.clip(0, np.log2(min(pixels.shape[:2]))).astype(int)
        shrink = 0.5 ** octaves[:, None]
        origins = (geometry.centres(boxes) - steps @ ((size - 1) / 2)) * shrink - 0.5
        warps = np.dstack([steps * shrink[:, :, None], origins])
        crops = np.empty((len(boxes), self.height, self.width, 3), np.uint8)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        for crop, warp, octave in zip(crops, warps, octaves.tolist(), strict=True):
            source, border = halved(halves, octave), self.backbone.mean
            cv2.warpAffine(source, warp, size.tolist(), crop, flags, cv2.BORDER_CONSTANT, border)
        return crops

    def __call__(self, crops: Array) -> Array:
        """Return the crops' features, as (n, length)."""
        return _in_batches(self._program, crops, self.length)

    def vectors(self, graph: Graph) -> str:
        pooled = [
            graph.add("AveragePool", x, kernel_shape=[pool] * 2, strides=[pool] * 2)
            if pool > 1
            else x
            for x, pool in zip(graph.maps(self.backbone), self.pools, strict=True)
        ]
        return graph.add("Concat", *(graph.add("Flatten", x) for x in pooled), axis=1)

    @cached_property
    def _program(self) -> Program:
        graph = Graph()
        return graph.compile([self.vectors(graph)])


@dataclass(frozen=True, eq=False)
class RoiHead(Compiled):
    """It gives each proposal new log odds, a class and a better box."""

    features: RoiFeatures
    head: Perceptron
    """It has a variant for each of `ORIENTATIONS`. So it learns from turned copies, and can still
    tell an arrow that points up from one that points down."""
    labels: tuple[str, ...]
    reject_below: float = -np.inf
    """Proposals with lower log odds are not rescored. All others are, however many."""
    orientations: tuple[int, ...] = (0,)
    """Test-time augmentation: the rows of `ORIENTATIONS` whose outputs are averaged."""
    blend: Blend = (1.0, 0.0, 0.0)
    """The final log odds are its own times the first, the proposal's times the second, plus the
    third. The chance of the class then lowers them."""
    skipped_odds: float | None = None
    """Its own log odds for a proposal that it does not rescore. With None, those are dropped."""
    size_penalty: tuple[float, float] = (1.0, 0.0)
    """For each octave under the first, a height, the log odds fall by the second; at most twice."""

    def __post_init__(self) -> None:
        turns, (height, penalty) = self.orientations, self.size_penalty
        require(len(self.head.hidden) == self.features.length, "the head's size")
        require(self.head.classes == len(self.labels) > 0, "one name for each class")
        require(np.isfinite([*self.blend, self.skipped_odds or 0]).all(), "the blend of scores")
        require(0 < len(turns) <= 8 and {*turns} <= {*range(len(ORIENTATIONS))}, "orientations")
        require(height > 0 and abs(penalty) < 99, "the size penalty")

    def refine(self, pixels: Pixels, found: Candidates) -> Candidates:
        """Rescore proposals, which must come best first."""
        seen = found[found.scores > self.reject_below]
        outputs = self.outputs(pixels, seen.boxes)
        if self.skipped_odds is None:
            return self.rescored(seen, outputs)
        others = np.zeros((len(found) - len(seen), outputs.shape[1]))
        others[:, OBJECT], others[:, BOX] = self.skipped_odds, found.boxes[len(seen) :]
        return self.rescored(found, np.vstack([outputs, others]))

    def outputs(self, pixels: Pixels, boxes: Boxes) -> Array:
        """Return the head's mean outputs for each box, with the new box in place of its correction.

        Each further orientation is cut around the mean box so far, unless the answer is settled.
        """
        means, rows = np.zeros((len(boxes), len(self.head.output_bias))), np.arange(len(boxes))
        means[:, BOX] = boxes
        for count, turn in enumerate(self.orientations, 1):
            if not len(rows):
                break
            before = means[rows, BOX]
            for part in np.split(rows, range(_BOXES_AT_ONCE, len(rows), _BOXES_AT_ONCE)):
                means[part] += (self._once(pixels, means[part, BOX], turn) - means[part]) / count
            if count < len(self.orientations):
                rows = rows[_unsettled(means[rows], before)]
        return means

    def rescored(self, found: Candidates, outputs: Array) -> Candidates:
        """Give proposals the boxes, log odds and labels that follow from these `outputs`."""
        (own, earlier, offset), (height, penalty) = self.blend, self.size_penalty
        odds = own * outputs[:, OBJECT] + earlier * found.scores + offset
        heights = geometry.sizes(outputs[:, BOX])[:, 1].clip(1e-9)
        odds -= penalty * np.log2(height / heights).clip(0, 2)
        chances = softmax(outputs[:, CLASSES])
        sure = chances.max(axis=1)
        odds = np.log(sure) - np.logaddexp(-odds, np.log(1 - sure + 1e-12))  # of both being right
        return found.changed(outputs[:, BOX], odds, np.array(self.labels)[chances.argmax(axis=1)])

    def describe(self) -> str:
        features, turns = self.features, len(self.orientations)
        return (
            f"{features.backbone.name} on {features.width}x{features.height} px crops, "
            f"{len(self.head.hidden_bias)} hidden units"
        ) + f", up to {turns} orientations" * (turns > 1)

    def _once(self, pixels: Pixels, boxes: Boxes, turn: int) -> Array:
        boxes = self.features.framed(boxes)
        head, crops = self.head, self.features.crops(pixels, boxes, ORIENTATIONS[turn])
        outputs = head.outputs(_in_batches(self._program, crops, len(head.hidden_bias)), turn)
        moves = (outputs[:, BOX] * BOX_UNIT).clip(-MAX_CORRECTION, MAX_CORRECTION)
        outputs[:, BOX] = geometry.moved(boxes, geometry.turned(moves, ORIENTATIONS[turn]))
        return outputs

    @cached_property
    def _program(self) -> Program:
        graph, head = Graph(), self.head
        sums = graph.add("Gemm", self.features.vectors(graph), head.hidden, head.hidden_bias)
        return graph.compile([graph.add("Relu", sums)])


def _unsettled(outputs: Array, before: Boxes) -> Array:
    settled = (outputs[:, OBJECT] > SURE) & (softmax(outputs[:, CLASSES]).max(axis=1) > SURE_CLASS)
    settled &= np.abs(geometry.moves(before, outputs[:, BOX])).max(axis=1) < STILL
    return np.asarray((outputs[:, OBJECT] > HOPELESS) & ~settled)


def _in_batches(program: Program, crops: Array, outputs: int) -> Array:
    results = np.empty((len(crops), outputs), np.float32)
    for first in range(0, len(crops), _CROPS_AT_ONCE):
        rows = slice(first, first + _CROPS_AT_ONCE)
        results[rows] = program(crops[rows])[0]
    return results
