"""Backpropagation without PyTorch, for the two kinds of layer that follow MobileNet's first stage.

A pointwise layer is a matrix product, which onnxruntime computes. A depthwise layer has kernels
here. Maps are (mosaics, rows, cols, channels) floats.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from detector.core.arrays import Array
from detector.core.jit import kernel
from detector.core.simd import WIDE, load_wide, store, where_less
from detector.models.network.backbone import Conv
from detector.models.network.fpn import FloatNetwork, features, through
from detector.models.network.graph import Graph, GraphOperators, Program
from detector.training.network.passes import Backward, Gradients, Passes


class Frozen:
    """These `Passes` give the map of the network's first stage, and train nothing."""

    layers = ()

    def __init__(self, network: FloatNetwork) -> None:
        graph = Graph()
        x = through(network.levels[0].stage, graph.centred(network.mean), GraphOperators(graph))
        self._program = graph.compile([graph.channels_last(x)])

    def forward(self, pixels: Array) -> tuple[list[Array], Backward]:
        return self._program(pixels), lambda _: {}


class Backprop:
    """These `Passes` give each level's features. `first` are those of the first stage."""

    def __init__(self, network: FloatNetwork, first: Passes) -> None:
        self._levels, self._first, self._products = network.levels, first, _Products()
        self.layers = [*first.layers, *network.layers[len(network.levels[0].stage) :]]

    @staticmethod
    def can_train(network: FloatNetwork) -> bool:
        def is_known(layer: Conv) -> bool:
            outputs, inputs, side, _ = layer.weights.shape
            fits = outputs % WIDE == 0 if inputs == 1 else side == layer.stride == 1
            return fits and not (layer.skip and layer.relu)

        return all(map(is_known, network.layers[len(network.levels[0].stage) :]))

    def forward(self, pixels: Array) -> tuple[list[Array], Backward]:
        (values,), further_back = self._first.forward(pixels)
        tape, finest = _Tape(self._products), Node(values, frozen=not self._first.layers)
        necks = features(self._levels, finest, tape)

        def backward(slopes: list[Array]) -> Gradients:
            for node, slope in zip(necks, slopes, strict=True):
                node.add_slope(slope)
            while tape.steps:
                tape.steps.pop()()
            assert finest.slope is not None
            return tape.gradients | further_back([finest.slope])

        return [node.values for node in necks], backward


@dataclass(eq=False)
class Node:
    """A map, and the slope of the loss with respect to it."""

    values: Array
    frozen: bool = False
    """Nothing before it is trained, so its slope need not be right."""
    slope: Array | None = None

    def add_slope(self, slope: Array) -> None:
        """The node owns the array from then on."""
        if self.slope is None:
            self.slope = slope
        else:
            self.slope += slope


class _Products:
    """The matrix products of a pointwise layer."""

    def __init__(self) -> None:
        def program(inputs: str, relu: bool = False, **transposed: int) -> Program:
            y = (graph := Graph()).add("Gemm", *inputs, **transposed)
            return graph.compile([graph.add("Relu", y) if relu else y], list(inputs))

        self.forward = [program("xwb", relu, transB=1) for relu in (False, True)]
        self.to_weights, self.to_inputs = program("gx", transA=1), program("gw")


class _Tape:
    """These are `Operators` that note, for each step forwards, the step that leads back."""

    def __init__(self, products: _Products) -> None:
        self._products = products
        self.steps, self.gradients = list[Callable[[], None]](), Gradients()

    def conv(self, layer: Conv, x: Node, residual: Node | None) -> Node:
        forward = self._depthwise if layer.weights.shape[1] == 1 else self._pointwise
        values, to_weights = forward(layer, x)
        if residual:
            values += residual.values
        y = Node(values)

        def back() -> None:
            assert y.slope is not None
            bias = np.zeros_like(layer.bias)
            _through_relu(y.slope, y.values, layer.relu, bias)
            self.gradients[layer] = to_weights(y.slope), bias
            if residual:
                residual.add_slope(y.slope)

        self.steps.append(back)
        return y

    def plus_coarser(self, x: Node, coarser: Node) -> Node:
        count, rows, cols, channels = coarser.values.shape
        blocks = count, rows, 2, cols, 2, channels
        total = x.values.reshape(blocks) + coarser.values[:, :, None, :, None]
        y = Node(total.reshape(x.values.shape))

        def back() -> None:
            assert y.slope is not None
            pairs = y.slope.reshape(blocks)[:, :, 0] + y.slope.reshape(blocks)[:, :, 1]
            coarser.add_slope(pairs[:, :, :, 0] + pairs[:, :, :, 1])
            x.add_slope(y.slope)

        self.steps.append(back)
        return y

    def _pointwise(self, layer: Conv, x: Node) -> tuple[Array, Callable[[Array], Array]]:
        weights, products = layer.weights[:, :, 0, 0], self._products
        rows = x.values.reshape(-1, weights.shape[1])

        def back(slope: Array) -> Array:
            slope = slope.reshape(len(rows), -1)
            if not x.frozen:
                x.add_slope(products.to_inputs(slope, weights)[0].reshape(x.values.shape))
            return products.to_weights(slope, rows)[0].reshape(layer.weights.shape)

        (values,) = products.forward[layer.relu](rows, weights, layer.bias)
        return values.reshape(*x.values.shape[:3], -1), back

    def _depthwise(self, layer: Conv, x: Node) -> tuple[Array, Callable[[Array], Array]]:
        count, rows, cols, channels = x.values.shape
        filters, stride = layer.weights[:, 0].transpose(1, 2, 0).copy(), layer.stride
        values = np.empty((count, -(-rows // stride), -(-cols // stride), channels), np.float32)
        _filter(x.values, filters, layer.bias, stride, layer.relu, values)

        def back(slope: Array) -> Array:
            gradient = np.zeros_like(filters)
            x.slope = np.zeros_like(x.values) if x.slope is None else x.slope
            _unfilter(x.values, filters, stride, slope, x.slope, gradient)
            return gradient.transpose(2, 0, 1)[:, None].copy()

        return values, back


@kernel
def _through_relu(slope: Array, values: Array, relu: bool, bias: Array) -> None:
    """Clear the slope where the ReLU was shut, and add it up for each channel in `bias`."""
    slopes, outputs = slope.reshape(-1, len(bias)), values.reshape(-1, len(bias))
    for cell in range(len(slopes)):
        row, output = slopes[cell], outputs[cell]
        if relu:
            for channel in range(len(bias)):
                row[channel] = row[channel] if output[channel] > 0 else np.float32(0)
        for channel in range(len(bias)):
            bias[channel] += row[channel]


@kernel
def _taps(place: int, stride: int, side: int, size: int) -> tuple[int, int, int]:
    """Return where an output's filter starts in the input, and the range of its taps inside it."""
    start = place * stride - side // 2
    return start, max(-start, 0), min(size - start, side)


@kernel
def _filter(x: Array, filters: Array, bias: Array, stride: int, relu: bool, y: Array) -> None:
    """Convolve each channel of `x` with its own of the (side, side, channels) `filters`."""
    (count, rows, cols, channels), side, out = x.shape, len(filters), 0
    for n in range(count):
        for row in range(y.shape[1]):
            top, first_row, end_row = _taps(row, stride, side, rows)
            for col in range(y.shape[2]):
                left, first, end = _taps(col, stride, side, cols)
                for c in range(0, channels, WIDE):
                    total = load_wide(bias, c)
                    for i in range(first_row, end_row):
                        at = ((n * rows + top + i) * cols + left) * channels + c
                        tap = i * side * channels + c
                        for j in range(first * channels, end * channels, channels):
                            total += load_wide(x, at + j) * load_wide(filters, tap + j)
                    store(y, out + c, where_less(total, 0, total * 0, total) if relu else total)
                out += channels


@kernel
def _unfilter(
    x: Array, filters: Array, stride: int, slope: Array, x_slope: Array, gradient: Array
) -> None:
    """Add what the `slope` of `_filter`'s result makes of the slopes of `x` and of the filters."""
    (count, rows, cols, channels), side, out = x.shape, len(filters), 0
    for n in range(count):
        for row in range(slope.shape[1]):
            top, first_row, end_row = _taps(row, stride, side, rows)
            for col in range(slope.shape[2]):
                left, first, end = _taps(col, stride, side, cols)
                for i in range(first_row, end_row):
                    for j in range(first, end):
                        at = ((n * rows + top + i) * cols + left + j) * channels
                        tap = (i * side + j) * channels
                        for c in range(0, channels, WIDE):
                            own = load_wide(slope, out + c)
                            back = own * load_wide(filters, tap + c)
                            store(x_slope, at + c, load_wide(x_slope, at + c) + back)
                            seen = own * load_wide(x, at + c)
                            store(gradient, tap + c, load_wide(gradient, tap + c) + seen)
                out += channels
