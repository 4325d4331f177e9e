"""A linear classifier, and its dense scan of a grid."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from detector.core import simd
from detector.core.archive import require, require_weights
from detector.core.arrays import Array, Grid
from detector.learn.byte_scan import ByteWeights, as_bytes, rough_sums, windows_over
from detector.learn.stage import Scanner, Shape, Shared, WeightMap, WindowSize

_Plan = tuple[str, Array, tuple[int, Array, Array, int, float]]
"""A key for a gate's sums, the first weights to run, and the last arguments of `windows_over`."""
_NONE = np.zeros((0, 2), np.intp), np.zeros(0)


@dataclass(frozen=True, eq=False)
class Linear(Scanner):
    """A linear classifier of windows."""

    weights: Array
    bias: float
    reject_below: float = -1.0
    """The rejection threshold: a scan keeps the windows that score above it."""
    name: str = "linear SVM"
    gate: "Linear | None" = None
    """A shared first filter. A scan skips the windows that it rejects, as scored in bytes.

    Gates with equal weights run only once on a grid.
    """

    margin = 1.0

    def __post_init__(self) -> None:
        require_weights(self.weights)
        require(self.weights.ndim == 1 and np.isfinite(self.bias), "a filter's shape or bias")
        require(not np.isnan(self.reject_below), "the rejection threshold must be a number")
        require(self.gate is None or self.gate.weights.shape == self.weights.shape, "gate's size")

    def decision(self, X: Array) -> Array:
        return np.asarray(X @ self.weights + self.bias, np.float64)

    def mirrored(self, order: Array) -> Self:
        gate = self.gate and self.gate.mirrored(order)
        return replace(self, weights=self.weights[order], gate=gate)

    def without_rejection(self) -> Self:
        return replace(self, reject_below=-np.inf, gate=None)

    def stricter(self, least: float) -> Self:
        return replace(self, reject_below=max(self.reject_below, least))

    def fits(self, shape: Shape, dtype: type) -> bool:
        return len(self.weights) == math.prod(shape) and dtype is np.float32

    def describe(self) -> str:
        return self.name

    def steps(self) -> Iterator[tuple[str, Self]]:
        yield self.describe(), self

    def contributions(self, features: Array) -> tuple[Array, float]:
        return self.weights.astype(np.float64) * features, self.bias

    def weight_maps(self, shape: Shape, label: str) -> list[WeightMap]:
        weights = self.weights.reshape(shape)
        sides = {f"for {label}": weights, "against": -weights}
        return [WeightMap(title, np.maximum(side, 0), True) for title, side in sides.items()]

    def hyperplane(self) -> tuple[Array, float]:
        return self.weights, self.bias

    def scan(
        self, grid: Grid, size: WindowSize, shared: Shared | None = None
    ) -> tuple[Array, Array]:
        """Scan a grid. Its features must lie from 0 to 1, as the first pass rounds to bytes."""
        if grid.shape[0] < size[0] or grid.shape[1] < size[1]:
            return _NONE
        shared, grid = {} if shared is None else shared, np.ascontiguousarray(grid)
        if (cells := shared.get("bytes")) is None:
            cells = shared["bytes"] = as_bytes(grid)
        plan = self._plans.get(size) or self._plans.setdefault(size, self._plan(size))
        key, first, arguments = plan
        if not key or (sums := shared.get(key)) is None:
            sums = shared[key] = rough_sums(cells, first, size[0])
        found = windows_over(grid, cells, sums, *arguments)
        return (found[:, :2].astype(np.intp), found[:, 2] + self.bias) if len(found) else _NONE

    def score_map(self, grid: Grid, size: WindowSize) -> Array:
        """Return the score of the window at every cell where one fits, or -inf if rejected."""
        scores = np.full(np.maximum(np.subtract(grid.shape[:2], size) + 1, 0), -np.inf)
        cells, found = self.scan(grid, size)
        scores[cells[:, 1], cells[:, 0]] = found
        return scores

    @cached_property
    def _plans(self) -> dict[WindowSize, _Plan]:
        return {}

    def _plan(self, size: WindowSize) -> _Plan:
        rough = ByteWeights.of(self.weights.reshape(*size, -1))
        weights = simd.aligned(self.weights.size).reshape(size[0], -1)
        weights[:] = self.weights.reshape(weights.shape)
        least = float(self.reject_below - self.bias)
        least_sum = rough.sum_for(least - rough.slack)
        if self.gate is None:
            return "", rough.values, (least_sum, weights, rough.values, least_sum, least)
        gate = ByteWeights.of(self.gate.weights.reshape(*size, -1))
        key = f"{size} {hashlib.sha256(gate.values.tobytes()).hexdigest()}"
        least_gate = gate.sum_for(self.gate.reject_below - self.gate.bias)
        return key, gate.values, (least_gate, weights, rough.values, least_sum, least)
