"""The network of the single-stage detector: a feature pyramid (FPN) that computes in bytes.

Each level halves the map of the one before. Going back down, each adds what the coarser level has
seen, and gives every cell a box and a score for each class. All convolutions are dense, because a
CPU multiplies those several times as fast as depthwise ones.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from detector.core.archive import require, require_weights
from detector.core.arrays import Array, Pixels
from detector.models.network.backbone import MAX_LAYERS, MAX_MEGABYTES, Conv
from detector.models.network.graph import Compiled, Graph, Program

MEAN = 112  # is taken from each pixel, so it is also the grey that lies outside a picture
LARGEST_WEIGHT = 63  # with 8 bits, AVX2's sums of two products would saturate
BOX, SCORES = slice(0, 4), slice(4, None)
"""The columns of a cell's output: the offsets from its anchor, then each class's log odds."""


@dataclass(frozen=True, eq=False)
class Int8Conv:
    """A convolution and its ReLU, from bytes to bytes. It is padded with zeros."""

    weights: Array = field(repr=False)
    """The filters, as (outputs, inputs, side, side) whole numbers."""
    scales: Array
    """What a weight of 1 stands for, in each filter."""
    bias: Array
    step: float
    """What an output of 1 stands for."""
    stride: int = 1

    def __post_init__(self) -> None:
        outputs, _, rows, cols = self.weights.shape
        require_weights(self.scales, self.bias)
        require(self.weights.dtype == np.int8, "weights must be int8")
        require(np.abs(self.weights, dtype=np.int16).max() <= LARGEST_WEIGHT, "weights of 7 bits")
        require(self.bias.shape == self.scales.shape == (outputs,), "a layer's shape")
        require(rows == cols and rows % 2 and rows < 16 and 1 <= self.stride <= 8, "its filters")
        require(self.scales.min() > 0 and 0 < self.step < math.inf, "a layer's scales")

    @staticmethod
    def of(layer: Conv, largest: float) -> "Int8Conv":
        """Round a layer whose outputs reach `largest`."""
        scales = np.abs(layer.weights).max(axis=(1, 2, 3)) / LARGEST_WEIGHT
        scales = scales.clip(1e-3 * scales.max() + 1e-12)  # keeps a dead filter's bias in 32 bits
        weights = np.rint(layer.weights / scales[:, None, None, None]).astype(np.int8)
        return Int8Conv(weights, scales, layer.bias, max(largest, 1e-3) / 255, layer.stride)


@dataclass(frozen=True, eq=False)
class Level:
    """One level of the feature pyramid."""

    stage: tuple[Int8Conv, ...]
    """These layers make its map from that of the finer level, or from the picture."""
    lateral: Int8Conv | None
    """It turns the coarser level's features into this map's channels. The coarsest has none."""
    neck: Int8Conv
    """It makes the level's features from the sum of those two."""
    head: Array
    """(features, outputs)."""
    head_bias: Array

    def __post_init__(self) -> None:
        require_weights(self.head, self.head_bias)
        require(self.head.shape == (len(self.neck.bias), *self.head_bias.shape), "a head's shape")
        require(self.stage and all(x.stride == 1 for x in self.layers[len(self.stage) :]), "necks")

    @property
    def layers(self) -> tuple[Int8Conv, ...]:
        return (*self.stage, self.neck, *filter(None, [self.lateral]))


@dataclass(frozen=True, eq=False)
class Int8Network(Compiled):
    """It gives a picture's cells their outputs: by level from the finest, then by row."""

    levels: tuple[Level, ...]

    def __post_init__(self) -> None:
        levels, layers = self.levels, [x for level in self.levels for x in level.layers]
        require(0 < len(layers) <= MAX_LAYERS and self.strides[-1] <= 128, "a network's depth")
        require(self.size <= MAX_MEGABYTES << 18, "a network has too many weights")
        require(self.strides == tuple(self.strides[0] << n for n in range(len(levels))), "strides")
        require({x.head.shape[1] for x in levels} == {4 + max(self.classes, 1)}, "heads' outputs")
        channels = 3
        for level, coarser in zip(levels, (*levels[1:], None), strict=True):
            for layer in level.stage:
                require(layer.weights.shape[1] == channels, "layers' channels")
                channels = len(layer.bias)
            wanted = coarser and (channels, len(coarser.neck.bias), 1, 1)
            require((level.lateral and level.lateral.weights.shape) == wanted, "a lateral layer")
            require(level.neck.weights.shape[1] == channels, "a neck's channels")

    @cached_property
    def strides(self) -> tuple[int, ...]:
        """The pixels per cell on each level. Cell i is centred on pixel i * stride."""
        each = [math.prod(layer.stride for layer in level.stage) for level in self.levels]
        return tuple(math.prod(each[: n + 1]) for n in range(len(each)))

    @property
    def classes(self) -> int:
        return int(self.levels[0].head.shape[1]) - 4

    @property
    def size(self) -> int:
        """The number of its convolutions' weights."""
        return sum(layer.weights.size for level in self.levels for layer in level.layers)

    @cached_property
    def reach(self) -> int:
        """No cell depends on a pixel that is farther from it than this."""
        reach, stride = 0, 1
        for level in self.levels:
            for layer in level.stage:
                reach += layer.weights.shape[2] // 2 * stride
                stride *= layer.stride
            reach += (level.neck.weights.shape[2] // 2 + bool(level.lateral)) * stride
        return reach

    def __call__(self, pixels: Pixels, threads: int = 1) -> Array:
        """Return (cells, 4 + classes) outputs."""
        if extra := -pixels.shape[1] % self.levels[0].stage[0].stride:
            wider = cv2.copyMakeBorder(
                pixels, 0, 0, 0, extra, cv2.BORDER_CONSTANT, None, (MEAN,) * 3
            )
            pixels = np.asarray(wider, np.uint8)
        return self._program(pixels[None], threads)[0]

    @cached_property
    def _program(self) -> Program:
        graph, rows = Graph(), []
        for level, x in zip(self.levels, self._necks(graph), strict=True):
            x = graph.add("Reshape", x, np.array([-1, len(level.head)]))
            rows.append(graph.add("Gemm", x, level.head, level.head_bias))
        return graph.compile([graph.add("Concat", *rows, axis=0)])

    def _necks(self, graph: Graph) -> list[str]:
        stem, maps = self.levels[0].stage[0], list[_Bytes]()
        x = _Bytes.of_picture(graph, stem)
        for level in self.levels:
            for layer in level.stage[not maps :]:
                x = x.through(layer)
            maps.append(x)
        necks = [maps[-1].through(self.levels[-1].neck)]
        for level, x in zip(self.levels[-2::-1], maps[-2::-1], strict=True):
            assert level.lateral
            necks.append(x.plus_coarser(necks[-1].through(level.lateral)).through(level.neck))
        return [x.channels_last().values() for x in necks[::-1]]


@dataclass(frozen=True)
class _Bytes:
    """A map of bytes in a graph. onnxruntime fuses each operator with the conversions around it."""

    graph: Graph
    name: str
    step: float
    zero: int = 0

    def values(self) -> str:
        scale, zero = np.array(self.step, np.float32), np.array(self.zero, np.uint8)
        return self.graph.add("DequantizeLinear", self.name, scale, zero)

    @staticmethod
    def of_picture(graph: Graph, stem: Int8Conv) -> "_Bytes":
        """Run the first layer. It is nearly twice as fast if a stride's pixels along a row count as
        the channels of one, so a picture's width must be a multiple of that stride."""
        (outputs, _, side, _), stride = stem.weights.shape, stem.stride
        left, right = -(-(side // 2) // stride), side // 2 // stride
        wide = np.zeros((outputs, side, (left + 1 + right) * stride, 3), np.int8)
        wide[:, :, left * stride - side // 2 :][:, :, :side] = stem.weights.transpose(0, 2, 3, 1)
        filters = wide.reshape(outputs, side, -1, 3 * stride).transpose(0, 3, 1, 2).copy()
        rows = graph.add("Reshape", "images", np.array([0, 0, -1, 3 * stride]))
        x = _Bytes(graph, graph.add("Transpose", rows, perm=[0, 3, 1, 2]), 1, MEAN)
        return x._convolved(stem, filters, [stride, 1], [side // 2, left, side // 2, right])

    def through(self, layer: Int8Conv) -> "_Bytes":
        pads = [layer.weights.shape[2] // 2] * 4
        return self._convolved(layer, layer.weights, [layer.stride] * 2, pads)

    def _convolved(
        self, layer: Int8Conv, filters: Array, strides: list[int], pads: list[int]
    ) -> "_Bytes":
        add, sums = self.graph.add, layer.scales * np.float32(self.step)
        bias = np.rint(layer.bias / sums).clip(-(2**30), 2**30).astype(np.int32)
        weights, offsets = (
            add("DequantizeLinear", whole, scales, np.zeros(len(bias), whole.dtype), axis=0)
            for whole, scales in ((filters, layer.scales), (bias, sums))
        )
        x = add("Conv", self.values(), weights, offsets, strides=strides, pads=pads)
        return self._rounded(x, layer.step)

    def plus_coarser(self, other: "_Bytes") -> "_Bytes":
        """Add a map of half the size. Gathering is several times as fast here as `Resize`."""
        add, x, fine = self.graph.add, other.channels_last().name, self.channels_last()
        for axis in 2, 1:
            side = add("Gather", add("Shape", fine.name), np.array(axis))
            places = add("Div", add("Range", np.array(0), side, np.array(1)), np.array(2))
            x = add("Gather", x, places, axis=axis)
        total = add("Add", fine.values(), _Bytes(self.graph, x, other.step).values())
        x = self._rounded(total, step := self.step + other.step).name
        return _Bytes(self.graph, add("Transpose", x, perm=[0, 3, 1, 2]), step)

    def channels_last(self) -> "_Bytes":
        return _Bytes(self.graph, self.graph.channels_last(self.name), self.step)

    def _rounded(self, x: str, step: float) -> "_Bytes":
        scale, zero = np.array(step, np.float32), np.array(0, np.uint8)
        return _Bytes(self.graph, self.graph.add("QuantizeLinear", x, scale, zero), step)
