"""What happens to the windows that pass a template's first stage."""

from dataclasses import dataclass, replace

import numpy as np

from detector.core.archive import require
from detector.core.arrays import Array, Boxes, Grid
from detector.core.jit import brief
from detector.features.pixels import equalise, without_shading
from detector.learn.kernel_svm import IntersectionSvm, KernelSvm
from detector.model.windows import Picks

MAX_CORRECTION = 0.5  # of a box's side, and of its logarithm
_WINDOWS_AT_ONCE = 2048


def kernel_input(values: Array, picks: Picks, equalised: bool) -> Array:
    """Picked features as a kernel stage sees them."""
    return equalise(without_shading(values.reshape(-1, *picks.shape[:2]))) if equalised else values


@dataclass(frozen=True, eq=False)
class Rescorer:
    """A kernel SVM whose score replaces that of the stages before it."""

    picks: Picks
    svm: KernelSvm | IntersectionSvm
    equalised: bool = False
    floor: float = -1.5

    def __post_init__(self) -> None:
        require(self.svm.features == len(self.picks.index), "the kernel stage's size")

    def decision(self, X: Array) -> Array:
        """Scores of whole windows."""
        return self._score(X[:, self.picks.index].astype(np.float32))

    def rescore(self, grid: Grid, cells: Array) -> Array:
        parts = np.split(cells, range(_WINDOWS_AT_ONCE, len(cells), _WINDOWS_AT_ONCE))
        return np.concatenate([self._score(self.picks.read(grid, part)) for part in parts])

    def permuted(self, order: Array) -> "Rescorer":
        return replace(self, picks=self.picks.permuted(order))

    def _score(self, values: Array) -> Array:
        return self.svm.decision(kernel_input(values, self.picks, self.equalised))


@dataclass(frozen=True, eq=False)
class BoxRegressor:
    """A linear map from a window's features to the shift and stretch that fit its object."""

    picks: Picks
    weights: Array
    """(4, picks): x and y in box sides, then the logarithms of width and height."""
    bias: Array

    def __post_init__(self) -> None:
        require(self.weights.shape == (4, len(self.picks.index)), "the regressor's size")
        require(self.bias.shape == (4,), "the regressor's bias")
        require(np.isfinite(self.weights).all() and np.isfinite(self.bias).all(), "finite weights")

    def correct(self, grid: Grid, cells: Array, boxes: Boxes) -> None:
        """Move `boxes`, in place."""
        for first in range(0, len(cells), _WINDOWS_AT_ONCE):
            part = slice(first, first + _WINDOWS_AT_ONCE)
            _correct(self.picks.read(grid, cells[part]), self.weights, self.bias, boxes[part])

    def mirrored(self, order: Array) -> "BoxRegressor":
        sign = np.array([-1, 1, 1, 1], np.float32)
        weights, bias = self.weights * sign[:, None], self.bias * sign
        return BoxRegressor(self.picks.permuted(order), weights, bias)


@brief
def _correct(values: Array, weights: Array, bias: Array, boxes: Boxes) -> None:
    for i in range(len(boxes)):
        for axis in range(2):
            shift, stretch = bias[axis], bias[axis + 2]
            for k in range(values.shape[1]):
                shift += values[i, k] * weights[axis, k]
                stretch += values[i, k] * weights[axis + 2, k]
            side = boxes[i, axis + 2] - boxes[i, axis]
            centre = boxes[i, axis] + side * (
                0.5 + min(max(shift, -MAX_CORRECTION), MAX_CORRECTION)
            )
            half = side / 2 * np.exp(min(max(stretch, -MAX_CORRECTION), MAX_CORRECTION))
            boxes[i, axis], boxes[i, axis + 2] = centre - half, centre + half
