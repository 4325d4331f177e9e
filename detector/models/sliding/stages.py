"""The later stages of a template: a kernel SVM, and box regression."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from detector.core import simd
from detector.core.archive import require
from detector.core.arrays import Array
from detector.core.candidates import Candidates
from detector.features.pixels import equalise, without_shading
from detector.features.pyramid import Level
from detector.learn.box_regression import regress_boxes, regress_windows
from detector.learn.kernel_svm import IntersectionSvm, KernelSvm
from detector.learn.stage import Shape, Stage
from detector.models.sliding.windows import Picks

_WINDOWS_AT_ONCE = 2048


def kernel_input(values: Array, picks: Picks, equalised: bool) -> Array:
    """Prepare picked features for a kernel SVM."""
    return equalise(without_shading(values.reshape(-1, *picks.shape[:2]))) if equalised else values


class WindowStage(Stage):
    """A window stage sees the windows of one level that have passed the stages before it."""

    @abstractmethod
    def refine(self, level: Level, found: Candidates) -> Candidates: ...


@dataclass(frozen=True, eq=False)
class Rescorer(WindowStage):
    """A kernel SVM whose score replaces that of the stages before it."""

    picks: Picks
    svm: KernelSvm | IntersectionSvm
    equalised: bool = False
    reject_below: float = -1.5

    margin = 1.0

    def __post_init__(self) -> None:
        require(self.svm.features == len(self.picks.index), "the kernel stage's size")

    def decision(self, X: Array) -> Array:
        return self._score(X[:, self.picks.index].astype(np.float32))

    def refine(self, level: Level, found: Candidates) -> Candidates:
        parts = np.split(found.indices, range(_WINDOWS_AT_ONCE, len(found), _WINDOWS_AT_ONCE))
        scores = np.concatenate([self._score(self.picks.read(level.grid, part)) for part in parts])
        return found.changed(scores=scores)[scores > self.reject_below]

    def fits(self, shape: Shape, dtype: type) -> bool:
        return self.picks.shape == shape

    def mirrored(self, order: Array) -> Self:
        return replace(self, picks=self.picks.permuted(order))

    def without_rejection(self) -> Self:
        return replace(self, reject_below=-np.inf)

    def describe(self) -> str:
        return self.svm.describe()

    def steps(self) -> Iterator[tuple[str, Self]]:
        yield "kernel SVM", self

    def _score(self, values: Array) -> Array:
        return self.svm.decision(kernel_input(values, self.picks, self.equalised))


@dataclass(frozen=True, eq=False)
class BoxRegressor(WindowStage):
    """A linear map from a window's features to the shift and stretch that fit its object."""

    picks: Picks
    weights: Array
    """(4, picks): x and y in box sides, then the logarithms of width and height."""
    bias: Array
    limit: float = 0.5
    """Each of those four corrections is clipped to this."""

    scores = False

    def __post_init__(self) -> None:
        require(self.weights.shape == (4, len(self.picks.index)), "the regressor's size")
        require(self.bias.shape == (4,), "the regressor's bias")
        require(0 < self.limit < 10, "the regressor's limit")
        require(np.isfinite(self.weights).all() and np.isfinite(self.bias).all(), "finite weights")

    def refine(self, level: Level, found: Candidates) -> Candidates:
        boxes, cells = found.boxes.copy(), found.indices
        if level.grid.dtype == np.float32 and level.grid.flags.c_contiguous:
            regress_windows(level.grid, cells, self._dense, self.bias, self.limit, boxes)
            return found.changed(boxes=boxes)
        for first in range(0, len(boxes), _WINDOWS_AT_ONCE):
            part = slice(first, first + _WINDOWS_AT_ONCE)
            values = self.picks.read(level.grid, cells[part])
            regress_boxes(values, self.weights, self.bias, self.limit, boxes[part])
        return found.changed(boxes=boxes)

    def fits(self, shape: Shape, dtype: type) -> bool:
        return self.picks.shape == shape

    def mirrored(self, order: Array) -> Self:
        sign = np.array([-1, 1, 1, 1], np.float32)
        weights, bias = self.weights * sign[:, None], self.bias * sign
        return replace(self, picks=self.picks.permuted(order), weights=weights, bias=bias)

    def describe(self) -> str:
        return "box regression"

    @cached_property
    def _dense(self) -> Array:
        """The weights of a whole window, which are faster to run along than picks are to gather."""
        dense = simd.aligned(4 * math.prod(self.picks.shape)).reshape(4, -1)
        dense[:] = 0
        np.add.at(dense.T, self.picks.index, self.weights.T)
        return np.asarray(dense.reshape(4, self.picks.shape[0], -1))
