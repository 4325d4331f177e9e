"""Learned features: a hidden layer on the maps of a frozen network.

Each cell reads 3x3 entries of each map, spread over the object. A map that is coarser than the
cells is read at its own entries, and the result is interpolated, which gives the same sums for
less work. The last map is wide, and is read only at the centre.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from detector.core.archive import require, require_weights
from detector.core.arrays import Array, Grid, Pixels
from detector.core.errors import DetectError
from detector.core.jit import kernel, small_kernel
from detector.features.extractor import Extractor, Lattice
from detector.network.graph import Compiled, Graph, Program
from detector.network.layers import Conv, Network, Tap

WIDE_MAP = 512  # channels


def side_for(tap: Tap) -> int:
    return 1 if tap.channels > WIDE_MAP else 3


def dilation_for(tap: Tap, spacing: float) -> int:
    return max(round(spacing / tap.stride), 1)


def features_for(network: Network) -> int:
    return sum(side_for(tap) ** 2 * tap.channels for tap in network.taps)


@dataclass(frozen=True, eq=False)
class Learned(Compiled, Extractor):
    network: Network
    spacing: float
    """Pixels between the entries that a cell reads."""
    weights: Array
    """(features, channels): by map, then row, column and channel."""
    bias: Array

    name, dtype, context, legible = "learned", np.float32, 10, False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.weights.shape == (features_for(self.network), len(self.bias)), "features")
        require_weights(self.weights, self.bias)
        require(self.bias.ndim == 1, "the extractor's bias")
        strides = [tap.stride for tap in self.network.taps]
        require(all(max(self.cell, s) % min(self.cell, s) == 0 for s in strides), "strides")
        require(0 < self.spacing <= 32 * min(strides) and max(strides) <= 64, "spacing")

    @property
    def channels(self) -> int:  # type: ignore[override]
        return len(self.bias)

    @property
    def pool(self) -> int:
        return max(self.cell, *(tap.stride for tap in self.network.taps))

    def prepare(self, image: Pixels) -> Array:
        return np.asarray(self._hidden(self._padded(image))[0][0])

    def with_maps(self, image: Pixels) -> tuple[Grid, list[Array]]:
        """The features of every cell, and the network's maps: each (rows, cols, channels)."""
        hidden, *maps = (each[0] for each in self._everything(self._padded(image)))
        return hidden, maps

    def inputs_at(self, maps: list[Array], cells: Array) -> Array:
        """(n, features): what `weights` are applied to at these cells, given as x and y."""
        X, start = np.zeros((len(cells), len(self.weights)), np.float32), 0
        for tap, values in zip(self.network.taps, maps, strict=True):
            side = side_for(tap)
            _read(
                values,
                cells * (self.cell / tap.stride),
                side,
                dilation_for(tap, self.spacing),
                X,
                start,
            )
            start += side**2 * tap.channels
        return X

    def grid(self, prepared: Array, lattice: Lattice) -> Grid:
        """The nearest cells: a scan's lattice lies on them."""
        x, y, step = (each / self.cell for each in (lattice.x, lattice.y, lattice.step))
        return _nearest(prepared, x, y, step, lattice.rows, lattice.cols)

    def mirror_channels(self) -> Array:
        raise DetectError("A network's features have no mirror image.")

    def _padded(self, image: Pixels) -> Array:
        bottom, right = (-side % self.pool for side in image.shape[:2])
        padded = cv2.copyMakeBorder(
            image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=self.network.mean
        )
        return np.asarray(padded)[None]

    @cached_property
    def _hidden(self) -> Program:
        return self._compiled(with_maps=False)

    @cached_property
    def _everything(self) -> Program:
        return self._compiled(with_maps=True)

    def _compiled(self, with_maps: bool) -> Program:
        graph, start, total, stride = Graph(), len(self.weights), "", 0
        maps = graph.maps(self.network)
        for tap, values in reversed(list(zip(self.network.taps, maps, strict=True))):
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
        return graph.compile(
            [graph.channels_last(x) for x in (hidden, *maps[: len(maps) * with_maps])]
        )


def _finer(graph: Graph, x: str, factor: int) -> str:
    if factor == 1:
        return x
    scales = np.array([1, 1, factor, factor], np.float32)
    return graph.add(
        "Resize", x, "", scales, mode="linear", coordinate_transformation_mode="asymmetric"
    )


@small_kernel
def _nearest(cells: Array, x: float, y: float, step: float, rows: int, cols: int) -> Grid:
    grid = np.empty((rows, cols, cells.shape[2]), np.float32)
    for row in range(rows):
        line = cells[min(max(int(y + (row + 0.5) * step), 0), len(cells) - 1)]
        for col in range(cols):
            source = line[min(max(int(x + (col + 0.5) * step), 0), len(line) - 1)]
            for channel in range(len(source)):
                grid[row, col, channel] = source[channel]
    return grid


@kernel
def _read(values: Array, places: Array, side: int, dilation: int, X: Array, start: int) -> None:
    """Adds, to each row of `X` from `start`, the entries around its place, interpolated."""
    rows, cols, channels = values.shape
    for i in range(len(places)):
        left, top = int(places[i, 0]), int(places[i, 1])
        for corner in range(4):
            across, down = corner % 2, corner // 2
            share = np.float32(
                abs(1 - across - (places[i, 0] - left)) * abs(1 - down - (places[i, 1] - top))
            )
            for entry in range(side * side if share else 0):
                y = min(top + down, rows - 1) + (entry // side - side // 2) * dilation
                x = min(left + across, cols - 1) + (entry % side - side // 2) * dilation
                if 0 <= y < rows and 0 <= x < cols:
                    source, target = values[y, x], X[i, start + entry * channels :]
                    for channel in range(channels):
                        target[channel] += share * source[channel]
