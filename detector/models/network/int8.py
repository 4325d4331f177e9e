"""The feature pyramid that computes in bytes, as the bundled networks do.

All its convolutions are dense, because a CPU multiplies those several times as fast as depthwise
ones.
"""

import math
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from detector.core.archive import require, require_weights
from detector.core.arrays import Array
from detector.models.network.backbone import Conv
from detector.models.network.fpn import MEAN, FeaturePyramid, FloatNetwork, features, through
from detector.models.network.graph import Graph

LARGEST_WEIGHT = 63  # with 8 bits, AVX2's sums of two products would saturate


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

    skip: ClassVar[int] = 0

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

    def in_floats(self) -> Conv:
        weights = self.weights * self.scales[:, None, None, None]
        return Conv(weights.astype(np.float32), self.bias.copy(), self.stride)


@dataclass(frozen=True, eq=False)
class Int8Network(FeaturePyramid[Int8Conv]):
    """`MEAN` is taken from each pixel."""

    layer_type = Int8Conv

    def __post_init__(self) -> None:
        super().__post_init__()
        require(all(layer.weights.shape[1] > 1 for layer in self.layers), "dense layers")

    @property
    def width_unit(self) -> int:
        return self.levels[0].stage[0].stride

    def necks(self, graph: Graph) -> list[str]:
        (stem, *rest), operators = self.levels[0].stage, _ByteOperators()
        finest = through(rest, _Bytes.of_picture(graph, stem), operators)
        return [x.channels_last().values() for x in features(self.levels, finest, operators)]

    def in_floats(self) -> FloatNetwork:
        return FloatNetwork(tuple(level.with_layers(Int8Conv.in_floats) for level in self.levels))


class _ByteOperators:
    def conv(self, layer: Int8Conv, x: "_Bytes", residual: "_Bytes | None") -> "_Bytes":
        return x.through(layer)

    def plus_coarser(self, x: "_Bytes", coarser: "_Bytes") -> "_Bytes":
        return x.plus_coarser(coarser)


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
