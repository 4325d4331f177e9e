"""A convolutional network, stored as plain arrays."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detector.core.archive import require, require_weights
from detector.core.arrays import Array

MAX_LAYERS = 256
MAX_MEGABYTES = 256  # Weights are limited because compiling a graph makes several copies of them.


@dataclass(frozen=True, eq=False)
class Conv:
    """A convolution that is padded with zeros to keep the size. Batch norm is folded into it."""

    weights: Array
    """The filters, as (outputs, inputs, side, side). With 1 input, the layer is depthwise."""
    bias: Array
    stride: int = 1
    relu: bool = True
    skip: int = 0
    """The input of this many layers, counting this one, is added to the output as a residual."""
    dilation: int = 1

    def __post_init__(self) -> None:
        outputs, _, rows, cols = self.weights.shape
        require_weights(self.weights, self.bias)
        require(self.bias.shape == (outputs,) and rows == cols and rows % 2, "a layer's shape")
        require(1 <= self.stride <= 8 and 1 <= self.dilation <= 32 and self.skip >= 0, "strides")


@dataclass(frozen=True)
class Tap:
    """The shape of one of a backbone's feature maps. Entry i is centred on pixel i * `stride`."""

    stride: int
    channels: int


@dataclass(frozen=True, eq=False)
class Backbone:
    """A network that turns RGB bytes, less `mean`, into the feature maps after some layers."""

    layers: tuple[Conv, ...]
    outputs: tuple[int, ...]
    """The number of layers that lie before each feature map."""
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    name: str = ""

    def __post_init__(self) -> None:
        require(0 < len(self.layers) == max(self.outputs) <= MAX_LAYERS, "a network's depth")
        require(min(self.outputs) > 0, "a network's outputs")
        size = sum(layer.weights.nbytes for layer in self.layers)
        require(size <= MAX_MEGABYTES << 20, f"a network has over {MAX_MEGABYTES} MB of weights")
        require(np.isfinite(self.mean).all(), "a network's mean")
        shapes = [(3, 1)]
        for layer in self.layers:
            (channels, stride), (outputs, inputs) = shapes[-1], layer.weights.shape[:2]
            require(inputs == channels or (inputs, outputs) == (1, channels), "layers' channels")
            shapes.append((outputs, stride * layer.stride))
            require(layer.skip < len(shapes) and shapes[-1 - layer.skip] == shapes[-1], "a skip")

    @cached_property
    def taps(self) -> tuple[Tap, ...]:
        return tuple(
            Tap(math.prod(layer.stride for layer in self.layers[:n]), len(self.layers[n - 1].bias))
            for n in self.outputs
        )
