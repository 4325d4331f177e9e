"""Reads the features of windows out of a grid of cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detector.core.archive import require
from detector.core.arrays import Array, Grid
from detector.core.candidates import Candidates
from detector.core.jit import small_kernel
from detector.features.pyramid import Level
from detector.learn.stage import WindowSize


def whole_windows(grid: Grid, cells: Array, size: WindowSize) -> Array:
    """Return (n, features) for the windows whose first cells, as x and y, are `cells`."""
    rows, cols = size
    windows = np.empty((len(cells), rows, cols, grid.shape[2]), grid.dtype)
    for target, (x, y) in zip(windows, cells.tolist(), strict=True):
        target[:] = grid[y : y + rows, x : x + cols]
    return windows.reshape(len(cells), rows * cols * grid.shape[2])


def windows_of(found: Candidates, levels: Sequence[Level], size: WindowSize) -> Array:
    """Return (n, features) for some candidates, which must be in the order of their levels."""
    parts = ((levels[n].grid, found.cells[found.levels == n]) for n in np.unique(found.levels))
    return np.concatenate([whole_windows(grid, cells, size) for grid, cells in parts])


@dataclass(frozen=True, eq=False)
class Picks:
    """Some of a window's features, in a given order."""

    index: Array
    shape: tuple[int, int, int]
    """The window's rows, columns and channels."""

    def __post_init__(self) -> None:
        require(self.index.ndim == 1 and self.index.dtype.kind == "i", "picks must be integers")
        require(0 <= self.index.min() <= self.index.max() < np.prod(self.shape), "picks' range")

    def permuted(self, order: Array) -> "Picks":
        """Return the picks that read from `X[:, order]` what these read from `X`."""
        return Picks(np.argsort(order)[self.index].astype(np.int32), self.shape)

    def read(self, grid: Grid, cells: Array) -> Array:
        """Return (n, picks) float32. The rows of `cells` start with x and y."""
        values = np.empty((len(cells), len(self.index)), np.float32)
        _read(grid.ravel("K"), grid.strides, np.ascontiguousarray(cells), self._positions, values)
        return values

    @cached_property
    def _positions(self) -> Array:
        return np.array(np.unravel_index(self.index, self.shape), np.uint32)


@small_kernel
def _read(
    memory: Array, strides: tuple[int, ...], cells: Array, positions: Array, values: Array
) -> None:
    down = strides[0] // memory.itemsize
    across = strides[1] // memory.itemsize
    deep = strides[2] // memory.itemsize
    offsets = np.empty(positions.shape[1], np.uint32)
    for k in range(len(offsets)):
        offsets[k] = positions[0, k] * down + positions[1, k] * across + positions[2, k] * deep
    for i in range(len(cells)):
        window = memory[cells[i, 1] * down + cells[i, 0] * across :]
        for k in range(len(offsets)):
            values[i, k] = window[offsets[k]]
