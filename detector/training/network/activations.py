"""Looks at what a network's layers give for some mosaics.

That sets the scale of new layers, the length of each weight's steps, and the range of a byte.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from detector.core.arrays import Array
from detector.models.network.backbone import Conv
from detector.models.network.fpn import FloatNetwork, features, through
from detector.models.network.graph import Graph, Program
from detector.models.network.int8 import Int8Conv, Int8Network

CLIPPED = 1e-5  # the share of a layer's outputs that may be over its largest byte

Look = Callable[[Conv, Array, Array], None]
"""It gets a layer, its input, and its sums before the ReLU, each as (n, channels, rows, cols). It
may change the sums."""


def watch(network: FloatNetwork, pixels: Array, look: Look) -> list[Array]:
    """Run the network, and show each layer to `look`. Return each level's features."""
    x = (pixels - np.array(network.mean, np.float32)).transpose(0, 3, 1, 2)
    operators = _Watched(look)
    return features(network.levels, through(network.levels[0].stage, x, operators), operators)


def moments(x: Array) -> tuple[Array, Array]:
    """Return each channel's mean and standard deviation, over a sample of its cells."""
    cells = x.reshape(*x.shape[:2], -1)
    cells = cells[:, :, :: (x[:, 0].size // 1500) | 1]
    return cells.mean(axis=(0, 2)), cells.std(axis=(0, 2))


def fold_batch_norm(network: FloatNetwork, pixels: Array) -> None:
    """Make each layer give, by itself, what it gave in training with batch norm."""

    def look(layer: Conv, _: Array, sums: Array) -> None:
        mean, spread = sums.mean(axis=(0, 2, 3)), np.sqrt(sums.var(axis=(0, 2, 3)) + 1e-5)
        sums[:] = (sums - mean[:, None, None]) / spread[:, None, None] + layer.bias[:, None, None]
        layer.weights[:] /= spread[:, None, None, None]
        layer.bias[:] += (layer.bias - mean) / spread

    watch(network, pixels, look)


def rounded(network: FloatNetwork, pixels: Array) -> Int8Network:
    """Return a network of dense layers in bytes."""
    largest: dict[Conv, float] = {}

    def look(layer: Conv, _: Array, sums: Array) -> None:
        largest[layer] = float(np.quantile(sums, 1 - CLIPPED))

    watch(network, pixels, look)
    levels = (
        x.with_layers(lambda layer: Int8Conv.of(layer, largest[layer])) for x in network.levels
    )
    return Int8Network(tuple(levels))


@dataclass(frozen=True)
class _Watched:
    look: Look

    def conv(self, layer: Conv, x: Array, residual: Array | None) -> Array:
        outputs, inputs, side, _ = layer.weights.shape
        program = _convolution(outputs if inputs == 1 else 1, side, layer.stride)
        (sums,) = program(x, layer.weights, layer.bias)
        self.look(layer, x, sums)
        if residual is not None:
            sums += residual
        return np.maximum(sums, 0, out=sums) if layer.relu else sums

    def plus_coarser(self, x: Array, coarser: Array) -> Array:
        return np.asarray(x + coarser.repeat(2, axis=2).repeat(2, axis=3))


@cache
def _convolution(groups: int, side: int, stride: int) -> Program:
    graph = Graph()
    y = graph.add("Conv", *"xwb", group=groups, strides=[stride] * 2, pads=[side // 2] * 4)
    return graph.compile([y], list("xwb"))
