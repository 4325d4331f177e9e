"""A network as plain arrays."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from detector.core.archive import require, require_weights
from detector.core.arrays import Array

MAX_LAYERS = 256
MAX_MEGABYTES = 256  # of weights. Compiling a graph makes several copies of them


@dataclass(frozen=True, eq=False)
class Conv:
    """A convolution that is padded with zeros to keep the size. Batch norm is folded into it."""

    weights: Array
    """(outputs, inputs, side, side); with 1 for `inputs`, each channel is filtered alone."""
    bias: Array
    stride: int = 1
    relu: bool = True
    skip: int = 0
    """The input of this many layers, counting itself, is added to its output."""
    dilation: int = 1

    def __post_init__(self) -> None:
        outputs, _, rows, cols = self.weights.shape
        require_weights(self.weights, self.bias)
        require(self.bias.shape == (outputs,) and rows == cols and rows % 2, "a layer's shape")
        require(1 <= self.stride <= 8 and 1 <= self.dilation <= 32 and self.skip >= 0, "strides")


@dataclass(frozen=True)
class Tap:
    """A feature map. Its entry i is centred on pixel i * `stride`."""

    stride: int
    channels: int


@dataclass(frozen=True, eq=False)
class Backbone:
    """From RGB bytes, less `mean`, to the feature maps after some of its layers."""

    layers: tuple[Conv, ...]
    outputs: tuple[int, ...]
    """How many layers lie before each map."""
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

    def with_outputs(self, rows: slice) -> "Backbone":
        """With only these maps, and the layers that they need."""
        outputs = self.outputs[rows]
        return replace(self, layers=self.layers[: max(outputs)], outputs=outputs)
