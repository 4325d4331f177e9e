"""An image stage that cuts each candidate out, and asks a network what it is and where it ends."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from detector.core import boxes as geometry
from detector.core.archive import require
from detector.core.arrays import Array, Boxes, Pixels
from detector.core.candidates import Candidates
from detector.features.pyramid import halved
from detector.learn.calibration import softmax
from detector.learn.perceptron import BOX, BOX_UNIT, CLASSES, OBJECT, Perceptron
from detector.learn.scanner import Portrait
from detector.model.stages import Evidence, ImageStage
from detector.network.graph import Compiled, Graph, Program
from detector.network.layers import Network

MAX_CORRECTION = 0.7  # of a box's side, and of its logarithm
# A candidate gets no further pass under the first of these log odds, nor over the second if its
# class is this sure and its box has moved less than this.
HOPELESS, SURE, SURE_CLASS, STILL = -2.0, 1.5, 0.99, 0.1
_CROPS_AT_ONCE = 16  # more would not stay in cache
_BOXES_AT_ONCE = 512

TURNS = np.array(
    [
        turn @ mirror
        for mirror in (np.eye(2), np.diag([-1, 1]))
        for turn in (np.eye(2), [[0, -1], [1, 0]], -np.eye(2), [[0, 1], [-1, 0]])
    ]
)
"""Quarter turns, then their mirror images. Each maps a crop to its box, both from -1 to 1."""
MIRRORED = 4  # the row of `TURNS`

Blend = tuple[float, float, float]


def turned(moves: Array, turns: Array) -> Array:
    """Corrections of boxes, from those seen in crops that were cut with these matrices."""
    return np.hstack([turns @ moves[:, :2, None], np.abs(turns) @ moves[:, 2:, None]])[:, :, 0]


@dataclass(frozen=True, eq=False)
class CropFeatures(Compiled):
    """A box and its context, squeezed to a fixed size, as a vector of pooled maps."""

    network: Network
    width: int
    height: int
    context: float
    """The crop's side, in the box's."""
    pools: tuple[int, ...]
    """For each map, the side of the squares that are averaged."""
    squeeze: bool = True
    """Without it, a box first takes the crop's shape, and keeps its height."""

    def __post_init__(self) -> None:
        require(0 < min(self.width, self.height) <= max(self.width, self.height) <= 512, "crop")
        require(1 <= self.context <= 8 and min(self.pools) > 0, "context and pools")
        for tap, pool in zip(self.network.taps, self.pools, strict=True):
            require(
                self.width % (tap.stride * pool) == self.height % (tap.stride * pool) == 0, "pools"
            )

    @cached_property
    def shapes(self) -> list[tuple[int, int, int]]:
        """Of the vector's parts: channels, rows and columns."""
        steps = [
            (tap.channels, tap.stride * pool)
            for tap, pool in zip(self.network.taps, self.pools, strict=True)
        ]
        return [(channels, self.height // step, self.width // step) for channels, step in steps]

    @property
    def length(self) -> int:
        return int(np.prod(self.shapes, axis=1).sum())

    def framed(self, boxes: Boxes) -> Boxes:
        """The boxes as they are cut out."""
        if self.squeeze:
            return boxes
        heights = geometry.sizes(boxes)[:, 1:]
        return geometry.around(geometry.centres(boxes), heights * (self.width / self.height, 1))

    def crops(self, pixels: Pixels, boxes: Boxes, turns: Array) -> Array:
        """(n, height, width, 3). `turns` is a matrix like those of `TURNS`, or one for each box."""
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
            cv2.warpAffine(
                halved(halves, octave),
                warp,
                (self.width, self.height),
                crop,
                flags,
                cv2.BORDER_CONSTANT,
                self.network.mean,
            )
        return crops

    def __call__(self, crops: Array) -> Array:
        """(n, length)."""
        return _in_batches(self._program, crops, self.length)

    def vectors(self, graph: Graph) -> str:
        pooled = [
            graph.add("AveragePool", x, kernel_shape=[pool] * 2, strides=[pool] * 2)
            if pool > 1
            else x
            for x, pool in zip(graph.maps(self.network), self.pools, strict=True)
        ]
        return graph.add("Concat", *(graph.add("Flatten", x) for x in pooled), axis=1)

    @cached_property
    def _program(self) -> Program:
        graph = Graph()
        return graph.compile([self.vectors(graph)])


@dataclass(frozen=True, eq=False)
class SecondLook(Compiled, ImageStage):
    features: CropFeatures
    head: Perceptron
    """It has a variant for each of `TURNS`. So it learns from turned copies, and can still tell an
    arrow that points up from one that points down."""
    labels: tuple[str, ...]
    floor: float = -np.inf
    """Candidates with lower log odds are not rescored. All others are, however many."""
    passes: tuple[int, ...] = (0,)
    """Rows of `TURNS`. Each pass looks at the mean box of those before, if that is in doubt."""
    blend: Blend = (1.0, 0.0, 0.0)
    """The log odds that it gives are its own and the candidate's, times the first two, plus the
    last. The chance of the class then lowers them."""
    flipped: bool = False
    unseen: float | None = None
    """What stands for its own log odds of a candidate that it does not look at. With None, such a
    candidate is dropped."""
    doubt: tuple[float, float] = (1.0, 0.0)
    """For each octave under this height, up to two, the log odds fall by this much."""

    def __post_init__(self) -> None:
        require(len(self.head.hidden) == self.features.length, "the head's size")
        require(self.head.classes == len(self.labels) > 0, "one name for each class")
        require(np.isfinite(self.blend).all() and not np.isnan(self.floor), "settings")
        require(0 < len(self.passes) <= 8 and {*self.passes} <= {*range(len(TURNS))}, "passes")
        require(
            np.isfinite(self.unseen or 0) and self.doubt[0] > 0 and abs(self.doubt[1]) < 99, "doubt"
        )

    def refine(self, pixels: Pixels, found: Candidates) -> Candidates:
        seen = self.worth_a_look(found)
        outputs = self.outputs(pixels, seen.boxes)
        if self.unseen is None:
            return self.judged(seen, outputs)
        others = np.zeros((len(found) - len(seen), outputs.shape[1]))
        others[:, OBJECT], others[:, BOX] = self.unseen, found.boxes[len(seen) :]
        return self.judged(found, np.vstack([outputs, others]))

    def worth_a_look(self, found: Candidates) -> Candidates:
        return found[found.scores > self.floor]

    def outputs(self, pixels: Pixels, boxes: Boxes) -> Array:
        """The head's for each box, over all passes, with the box in place of its correction."""
        means, rows = np.zeros((len(boxes), len(self.head.output_bias))), np.arange(len(boxes))
        means[:, BOX] = boxes
        for count, turn in enumerate(self.passes, 1):
            if not len(rows):
                break
            before = means[rows, BOX]
            for part in np.split(rows, range(_BOXES_AT_ONCE, len(rows), _BOXES_AT_ONCE)):
                means[part] += (self._pass(pixels, means[part, BOX], turn) - means[part]) / count
            if count == len(self.passes):
                break
            rows = rows[_in_doubt(means[rows], before)]
        return means

    def judged(self, found: Candidates, outputs: Array) -> Candidates:
        own, earlier, offset = self.blend
        odds = own * outputs[:, OBJECT] + earlier * found.scores + offset
        heights = geometry.sizes(outputs[:, BOX])[:, 1].clip(1e-9)
        odds -= self.doubt[1] * np.log2(self.doubt[0] / heights).clip(0, 2)
        chances = softmax(outputs[:, CLASSES])
        sure = chances.max(axis=1)
        odds = np.log(sure) - np.logaddexp(-odds, np.log(1 - sure + 1e-12))  # of both being right
        return found.changed(outputs[:, BOX], odds, np.array(self.labels)[chances.argmax(axis=1)])

    def labels_from(self, labels: tuple[str, ...]) -> tuple[str, ...]:
        return self.labels

    def mirrored(self) -> Self:
        return replace(self, flipped=not self.flipped)

    def without_rejection(self) -> Self:
        return replace(self, floor=-np.inf)

    def describe(self) -> str:
        features = self.features
        return (
            f"a second look: {features.network.name} on {features.width}x{features.height} px "
            f"crops, {len(self.head.hidden_bias)} hidden units"
            + f", up to {len(self.passes)} passes"
            * (len(self.passes) > 1)
        )

    def evidence(self, pixels: Pixels, box: Array) -> Evidence:
        """Of one upright pass. With the units that are active, the head is linear."""
        boxes = self.features.framed(box[None])
        head, (X,) = self.head, self.features(self.features.crops(pixels, boxes, self._turn(0)))
        units = head.units(X)
        parts = X * (head.hidden @ (head.output_for(0)[:, OBJECT] * (units > 0)))
        cells, score = self._in_cells(parts), float(head.outputs(units, 0)[OBJECT])
        window = geometry.scaled(boxes, self.features.context)[0]
        return Evidence(window, cells, score - cells.sum(), score)

    def portraits(self) -> list[Portrait]:
        """How much each part of a crop can move each kind of output."""
        hidden, output = self.head.hidden**2, self.head.output_for(0) ** 2
        kinds = {"whether it is one": slice(1), "its box": BOX}
        kinds |= {"its class": CLASSES} if len(self.labels) > 1 else {}
        return [
            Portrait(title, self._in_cells(hidden @ output[:, kind].sum(axis=1))[:, :, None], False)
            for title, kind in kinds.items()
        ]

    def _in_cells(self, values: Array) -> Array:
        """Sums of a value for each feature. A map that is pooled whole has no place, and is left
        out."""
        shapes = self.features.shapes
        cells = np.zeros(np.lcm.reduce(shapes)[1:])
        parts = np.split(values, np.prod(shapes, axis=1).cumsum())
        for shape, part in zip(shapes, parts, strict=False):
            if shape[1:] != (1, 1):
                share = np.ones(np.floor_divide(cells.shape, shape[1:]))
                cells += np.kron(part.reshape(shape).sum(axis=0, dtype=float), share / share.size)
        return cells[:, ::-1] if self.flipped else cells

    def _pass(self, pixels: Pixels, boxes: Boxes, turn: int) -> Array:
        boxes = self.features.framed(boxes)
        head, crops = self.head, self.features.crops(pixels, boxes, self._turn(turn))
        units = _in_batches(self._program, crops, len(head.hidden_bias))
        outputs = head.outputs(units, turn)
        moves = (outputs[:, BOX] * BOX_UNIT).clip(-MAX_CORRECTION, MAX_CORRECTION)
        outputs[:, BOX] = geometry.moved(boxes, turned(moves, self._turn(turn)))
        return outputs

    def _turn(self, row: int) -> Array:
        return np.asarray(TURNS[MIRRORED] @ TURNS[row] if self.flipped else TURNS[row])

    @cached_property
    def _program(self) -> Program:
        graph, head = Graph(), self.head
        sums = graph.add("Gemm", self.features.vectors(graph), head.hidden, head.hidden_bias)
        return graph.compile([graph.add("Relu", sums)])


def _in_doubt(outputs: Array, before: Boxes) -> Array:
    settled = (outputs[:, OBJECT] > SURE) & (softmax(outputs[:, CLASSES]).max(axis=1) > SURE_CLASS)
    settled &= np.abs(geometry.moves(before, outputs[:, BOX])).max(axis=1) < STILL
    return np.asarray((outputs[:, OBJECT] > HOPELESS) & ~settled)


def _in_batches(program: Program, crops: Array, outputs: int) -> Array:
    results = np.empty((len(crops), outputs), np.float32)
    for first in range(0, len(crops), _CROPS_AT_ONCE):
        rows = slice(first, first + _CROPS_AT_ONCE)
        results[rows] = program(crops[rows])[0]
    return results
