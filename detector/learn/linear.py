"""A linear classifier, and its dense scan of a grid."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from detector.core.archive import require, require_weights
from detector.core.arrays import Array, Grid
from detector.core.stage import Shape
from detector.learn.byte_scan import NO_GATE, ByteWeights, as_bytes, rough_sums, windows_over
from detector.learn.scanner import Portrait, Scanner, Shared, WindowSize

_Plan = tuple[str, Array, tuple[int, Array, Array, int, float]]
"""A key for the gate's sums, its weights, and the last arguments of `windows_over`."""
_NONE = np.zeros((0, 2), np.intp), np.zeros(0)


@dataclass(frozen=True, eq=False)
class Linear(Scanner):
    weights: Array
    bias: float
    floor: float = -1.0
    """A scan keeps the windows that score above this."""
    name: str = "linear SVM"
    gate: "Linear | None" = None
    """A scan skips the windows that this rejects, in bytes. Those with equal weights run once."""

    margin = 1.0

    def __post_init__(self) -> None:
        require_weights(self.weights)
        require(self.weights.ndim == 1 and np.isfinite(self.bias), "a filter's shape or bias")
        require(not np.isnan(self.floor), "floor: a number")
        require(self.gate is None or self.gate.weights.shape == self.weights.shape, "gate's size")

    def decision(self, X: Array) -> Array:
        return np.asarray(X @ self.weights + self.bias, np.float64)

    def mirrored(self, order: Array) -> Self:
        return replace(
            self, weights=self.weights[order], gate=self.gate and self.gate.mirrored(order)
        )

    def without_rejection(self) -> Self:
        return replace(self, floor=-np.inf, gate=None)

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
        """Unless the window is one cell, the features must lie from 0 to 1."""
        if grid.shape[0] < size[0] or grid.shape[1] < size[1]:
            return _NONE
        if size == (1, 1):  # a network's last layer, whose inputs may have any size
            scores = np.einsum("yxc,c->yx", grid, self.weights).astype(float) + self.bias
            y, x = (scores > self.floor).nonzero()
            return np.column_stack([x, y]), scores[y, x]
        shared, grid = {} if shared is None else shared, np.ascontiguousarray(grid)
        if (cells := shared.get("bytes")) is None:
            cells = shared["bytes"] = as_bytes(grid)
        plan = self._plans.get(size) or self._plans.setdefault(size, self._plan(size))
        key, gate_weights, arguments = plan
        if key and key not in shared:
            shared[key] = rough_sums(cells, gate_weights, size[0], NO_GATE, 0)
        found = windows_over(grid, cells, shared.get(key, NO_GATE), *arguments)
        return (found[:, :2].astype(np.intp), found[:, 2] + self.bias) if len(found) else _NONE

    def score_map(self, grid: Grid, size: WindowSize) -> Array:
        """The score of the window at every cell where one fits; -inf if that is under the floor."""
        scores = np.full(np.maximum(np.subtract(grid.shape[:2], size) + 1, 0), -np.inf)
        cells, found = self.scan(grid, size)
        scores[cells[:, 1], cells[:, 0]] = found
        return scores

    @cached_property
    def _plans(self) -> dict[WindowSize, _Plan]:
        return {}

    def _plan(self, size: WindowSize) -> _Plan:
        rough = ByteWeights.of(self.weights.reshape(*size, -1))
        weights, least = np.array(self.weights.reshape(size[0], -1)), float(self.floor - self.bias)
        least_sum = rough.sum_for(least - rough.slack)
        if self.gate is None:
            return "", NO_GATE, (0, weights, rough.values, least_sum, least)
        gate = ByteWeights.of(self.gate.weights.reshape(*size, -1))
        key = f"{size} {hashlib.sha256(gate.values.tobytes()).hexdigest()}"
        least_gate = gate.sum_for(self.gate.floor - self.gate.bias)
        return key, gate.values, (least_gate, weights, rough.values, least_sum, least)
