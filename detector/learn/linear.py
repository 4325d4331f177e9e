"""A linear classifier, and its dense scan of a grid."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from detector.core.archive import require
from detector.core.arrays import Array, Grid
from detector.core.stage import Shape
from detector.learn.byte_scan import ByteWeights, as_bytes, windows_over
from detector.learn.scanner import Portrait, Scanner, Shared, WindowSize

_NONE = np.zeros((0, 2), np.intp), np.zeros(0)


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

    def over(self, floor: float) -> Self:
        return replace(self, floor=max(self.floor, floor))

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

    def scan(
        self, grid: Grid, size: WindowSize, shared: Shared | None = None
    ) -> tuple[Array, Array]:
        if grid.shape[0] < size[0] or grid.shape[1] < size[1]:
            return _NONE
        shared = {} if shared is None else shared
        if "bytes" not in shared:
            shared["bytes"] = as_bytes(np.ascontiguousarray(grid))
        if size not in self._plans:
            self._plans[size] = self._plan(size)
        found = windows_over(np.ascontiguousarray(grid), shared["bytes"], *self._plans[size])
        return (found[:, :2].astype(np.intp), found[:, 2] + self.bias) if len(found) else _NONE

    def score_map(self, grid: Grid, size: WindowSize) -> Array:
        """The score of the window at every cell where one fits; -inf if that is under the floor."""
        scores = np.full(np.maximum(np.subtract(grid.shape[:2], size) + 1, 0), -np.inf)
        cells, found = self.scan(grid, size)
        scores[cells[:, 1], cells[:, 0]] = found
        return scores

    @cached_property
    def _plans(self) -> dict[WindowSize, tuple[Array, Array, int, float]]:
        return {}

    def _plan(self, size: WindowSize) -> tuple[Array, Array, int, float]:
        rough, least = (
            ByteWeights.of(self.weights.reshape(*size, -1)),
            float(self.floor - self.bias),
        )
        least_sum = int(np.clip((least - rough.slack) / rough.unit, -(2**30), 2**30))
        return np.array(self.weights.reshape(size[0], -1)), rough.values, least_sum, least
