"""A linear classifier, and its dense scan of a grid."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from detector.core import simd
from detector.core.archive import require
from detector.core.arrays import Array, Grid
from detector.core.jit import kernel, small_kernel
from detector.core.simd import LANES
from detector.core.stage import Shape
from detector.learn.scanner import Portrait, Scanner, WindowSize

BLOCK = 6  # windows scored together: their sums and one weight fill AVX2's 16 registers


@dataclass(frozen=True, eq=False)
class Linear(Scanner):
    weights: Array
    bias: float
    floor: float = -1.0
    """A scan keeps the windows that score above this."""
    name: str = "linear SVM"

    margin = 1.0

    def __post_init__(self) -> None:
        require(self.weights.ndim == 1 and self.weights.dtype == np.float32, "weights: float32")
        require(np.isfinite(self.weights).all() and np.isfinite(self.bias), "weights: finite")
        require(not np.isnan(self.floor), "floor: a number")

    def decision(self, X: Array) -> Array:
        return np.asarray(X @ self.weights + self.bias, np.float64)

    def mirrored(self, order: Array) -> Self:
        return replace(self, weights=self.weights[order])

    def without_rejection(self) -> Self:
        return replace(self, floor=-np.inf)

    def fits(self, shape: Shape, dtype: type) -> bool:
        return len(self.weights) == math.prod(shape) and dtype is np.float32

    def describe(self) -> str:
        return self.name

    def steps(self) -> Iterator[tuple[str, Self]]:
        yield self.describe(), self

    def contributions(self, features: Array) -> tuple[Array, float]:
        return self.weights.astype(np.float64) * features, self.bias

    def portraits(self, shape: Shape, label: str) -> list[Portrait]:
        weights = self.weights.reshape(shape)
        sides = {f"for {label}": weights, "against": -weights}
        return [Portrait(title, np.maximum(side, 0), True) for title, side in sides.items()]

    def hyperplane(self) -> tuple[Array, float]:
        return self.weights, self.bias

    def scan(self, grid: Grid, size: WindowSize) -> tuple[Array, Array]:
        found = _over(self.score_map(grid, size), float(self.floor))
        return found[:, :2].astype(np.intp), found[:, 2]

    def score_map(self, grid: Grid, size: WindowSize) -> Array:
        """The score of the window at every cell where one fits."""
        rows, cols = max(grid.shape[0] - size[0] + 1, 0), max(grid.shape[1] - size[1] + 1, 0)
        scores = np.empty((rows, cols), np.float32)
        if scores.size:
            weights = self._aligned_weights.reshape(size[0], -1)
            _correlate(np.ascontiguousarray(grid), weights, float(self.bias), scores)
        return scores

    @cached_property
    def _aligned_weights(self) -> Array:
        weights = simd.aligned(len(self.weights))
        weights[:] = self.weights
        return weights


@small_kernel
def _over(scores: Array, floor: float) -> Array:
    """The x, y and value of each score over `floor`, row by row."""
    flat, count = scores.reshape(-1), 0
    for i in range(len(flat)):
        count += flat[i] > floor
    found, i = np.empty((count, 3)), 0
    for n in range(count):
        while not flat[i] > floor:
            i += 1
        found[n, 0], found[n, 1], found[n, 2] = i % scores.shape[1], i // scores.shape[1], flat[i]
        i += 1
    return found


@kernel
def _correlate(grid: Array, weights: Array, bias: float, scores: Array) -> None:
    """`weights` is (window rows, window cols * channels): a window's row is contiguous."""
    _, width, channels = grid.shape
    rows, cols = scores.shape
    length = weights.shape[1]
    vectors = length - length % LANES
    flat = grid.reshape(-1)
    for row in range(rows):
        for first in range(0, cols, BLOCK):
            # Past the last column, the last is scored again.
            last = min(BLOCK, cols - first) - 1
            x1, x2, x3 = min(1, last) * channels, min(2, last) * channels, min(3, last) * channels
            x4, x5 = min(4, last) * channels, last * channels
            s0 = s1 = s2 = s3 = s4 = s5 = simd.floats(0)
            for y in range(len(weights)):
                start = ((row + y) * width + first) * channels
                for i in range(0, vectors, LANES):
                    weight, at = simd.load(weights, y * length + i), start + i
                    s0 += simd.load(grid, at) * weight
                    s1 += simd.load(grid, at + x1) * weight
                    s2 += simd.load(grid, at + x2) * weight
                    s3 += simd.load(grid, at + x3) * weight
                    s4 += simd.load(grid, at + x4) * weight
                    s5 += simd.load(grid, at + x5) * weight
            sums = (s0, s1, s2, s3, s4, s5)
            for k in range(last + 1):
                scores[row, first + k] = bias + simd.total(sums[k])
        for y in range(len(weights) if vectors < length else 0):
            for col in range(cols):
                start, rest = ((row + y) * width + col) * channels, np.float32(0)
                for i in range(vectors, length):
                    rest += flat[np.uintp(start + i)] * weights[y, np.uintp(i)]
                scores[row, col] += rest
