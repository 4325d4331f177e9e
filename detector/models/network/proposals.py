"""The first stage of the two-stage detector: a region proposal network (RPN).

It is a hidden layer on the maps of a backbone, and gives each cell a score and a box. Each cell
reads 3x3 entries of each map, spread over the object. A map that is coarser than the cells is read
at its own entries, and the result is interpolated, which gives the same sums for less work. A very
wide map is read only at the centre.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from detector.core.archive import require, require_weights
from detector.core.arrays import Array, Boxes, Grid, Pixels
from detector.core.boxes import around
from detector.learn.box_regression import regress_boxes
from detector.models.network.backbone import Backbone, Conv, Tap
from detector.models.network.graph import Compiled, Graph, Program

WIDE_MAP = 512  # channels


def side_for(tap: Tap) -> int:
    return 1 if tap.channels > WIDE_MAP else 3


def dilation_for(tap: Tap, spacing: float) -> int:
    return max(round(spacing / tap.stride), 1)


def features_for(backbone: Backbone) -> int:
    return sum(side_for(tap) ** 2 * tap.channels for tap in backbone.taps)


@dataclass(frozen=True, eq=False)
class DenseFeatures(Compiled):
    """The hidden layer, at every cell of an image."""

    cell: int
    """The side of a cell, in pixels."""
    backbone: Backbone
    spacing: float
    """Pixels between the entries that a cell reads."""
    weights: Array
    """(features, channels): by map, then row, column and channel."""
    bias: Array

    def __post_init__(self) -> None:
        require(1 <= self.cell <= 64, "cell must be 1 to 64 px")
        require(self.weights.shape == (features_for(self.backbone), len(self.bias)), "features")
        require_weights(self.weights, self.bias)
        require(self.bias.ndim == 1, "the hidden layer's bias")
        strides = [tap.stride for tap in self.backbone.taps]
        require(all(max(self.cell, s) % min(self.cell, s) == 0 for s in strides), "strides")
        require(0 < self.spacing <= 32 * min(strides) and max(strides) <= 64, "spacing")

    @property
    def alignment(self) -> int:
        """Crops that start at a multiple of this many pixels give the whole image's cells."""
        return max(self.cell, *(tap.stride for tap in self.backbone.taps))

    def __call__(self, image: Pixels) -> Grid:
        return np.asarray(self._hidden(self._padded(image))[0][0])

    def _padded(self, image: Pixels) -> Array:
        bottom, right = (-side % self.alignment for side in image.shape[:2])
        padded = cv2.copyMakeBorder(
            image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=self.backbone.mean
        )
        return np.asarray(padded)[None]

    @cached_property
    def _hidden(self) -> Program:
        graph, start, total, stride = Graph(), len(self.weights), "", 0
        maps = graph.maps(self.backbone)
        for tap, values in reversed(list(zip(self.backbone.taps, maps, strict=True))):
            side = side_for(tap)
            end, start = start, start - side**2 * tap.channels
            weights = (
                self.weights[start:end].reshape(side, side, tap.channels, -1).transpose(3, 2, 0, 1)
            )
            layer = Conv(
                weights,
                self.bias * (start == 0),
                max(self.cell // tap.stride, 1),
                dilation=dilation_for(tap, self.spacing),
            )
            part, own = graph.conv(values, layer), max(tap.stride, self.cell)
            total = graph.add("Add", _finer(graph, total, stride // own), part) if total else part
            stride = own
        hidden = graph.add("Relu", _finer(graph, total, stride // self.cell))
        return graph.compile([graph.channels_last(hidden)])


@dataclass(frozen=True, eq=False)
class ProposalNetwork:
    """It gives each cell the log odds that an object is centred there, and that object's box."""

    features: DenseFeatures
    anchor: tuple[float, float]
    """The width and height, in cells, of the box that each cell corrects."""
    score_weights: Array
    score_bias: float
    reject_below: float
    """The rejection threshold: cells with lower log odds propose nothing."""
    box_weights: Array
    box_bias: Array
    box_limit: float
    """These three are the arguments of `regress_boxes`."""

    def __post_init__(self) -> None:
        units = len(self.features.bias)
        arrays = (self.score_weights, self.box_weights, self.box_bias)
        require_weights(*arrays)
        require([a.shape for a in arrays] == [(units,), (4, units), (4,)], "the outputs' sizes")
        require(0.5 < min(self.anchor) <= max(self.anchor) <= 256, "the anchor's size")
        require(np.isfinite(self.score_bias) and 0 < self.box_limit < 10, "the bias or the limit")

    def scores(self, hidden: Grid) -> Array:
        """Return the log odds of each cell, as (rows, cols)."""
        odds = np.einsum("yxc,c->yx", hidden, self.score_weights).astype(float)
        return np.asarray(odds + self.score_bias)

    def anchors(self, cells: Array, step: float) -> Boxes:
        """Return the anchor boxes of these cells, which are `step` pixels wide."""
        return around((cells + 0.5) * step, np.multiply(self.anchor, step))

    def corrected(self, anchors: Boxes, hidden: Array) -> Boxes:
        """Move each anchor onto its object, given its cell's row of the hidden layer."""
        boxes = anchors.copy()
        regress_boxes(hidden, self.box_weights, self.box_bias, self.box_limit, boxes)
        return boxes


def _finer(graph: Graph, x: str, factor: int) -> str:
    if factor == 1:
        return x
    scales = np.array([1, 1, factor, factor], np.float32)
    return graph.add(
        "Resize", x, "", scales, mode="linear", coordinate_transformation_mode="asymmetric"
    )
