"""What happens to the windows that pass a template's first stage."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from detector.core.archive import require
from detector.core.arrays import Array, Boxes, Pixels
from detector.core.candidates import Candidates
from detector.core.jit import small_kernel
from detector.core.stage import Shape, Stage, TemplateStage
from detector.features.pixels import equalise, without_shading
from detector.features.pyramid import Level
from detector.learn.kernel_svm import IntersectionSvm, KernelSvm
from detector.learn.scanner import Portrait
from detector.model.windows import Picks

_WINDOWS_AT_ONCE = 2048


def kernel_input(values: Array, picks: Picks, equalised: bool) -> Array:
    """Picked features as a kernel stage sees them."""
    return equalise(without_shading(values.reshape(-1, *picks.shape[:2]))) if equalised else values


@dataclass(frozen=True, eq=False)
class Evidence:
    """Which parts of a window spoke for and against an object."""

    window: Array
    """Its box in the image."""
    cells: Array
    """(rows, cols). With `bias`, they add up to `raw_score`."""
    bias: float
    raw_score: float
    """Of the stage that gave the evidence."""


class WindowStage(TemplateStage):
    """It follows a template's first stage, on one level at a time."""

    @abstractmethod
    def refine(self, level: Level, found: Candidates) -> Candidates: ...


class ImageStage(Stage):
    """It sees all of an image's candidates at once, so that it can batch them. They come best
    first, after a light suppression, and their scores are log odds."""

    @abstractmethod
    def refine(self, pixels: Pixels, found: Candidates) -> Candidates: ...

    @abstractmethod
    def mirrored(self) -> Self:
        """The stage for mirror images."""

    def evidence(self, pixels: Pixels, box: Array) -> Evidence | None:
        """For `detect explain`. With None, it shows that of the first stage."""
        return None

    def portraits(self) -> list[Portrait]:
        """What it has learned, for `detect explain`."""
        return []

    def labels_from(self, labels: tuple[str, ...]) -> tuple[str, ...]:
        """The labels that it gives to candidates that have these."""
        return labels


@dataclass(frozen=True, eq=False)
class Rescorer(WindowStage):
    """A kernel SVM whose score replaces that of the stages before it."""

    picks: Picks
    svm: KernelSvm | IntersectionSvm
    equalised: bool = False
    floor: float = -1.5

    margin = 1.0

    def __post_init__(self) -> None:
        require(self.svm.features == len(self.picks.index), "the kernel stage's size")

    def decision(self, X: Array) -> Array:
        return self._score(X[:, self.picks.index].astype(np.float32))

    def refine(self, level: Level, found: Candidates) -> Candidates:
        parts = np.split(found.places, range(_WINDOWS_AT_ONCE, len(found), _WINDOWS_AT_ONCE))
        scores = np.concatenate([self._score(self.picks.read(level.grid, part)) for part in parts])
        return found.changed(scores=scores)[scores > self.floor]

    def fits(self, shape: Shape, dtype: type) -> bool:
        return self.picks.shape == shape

    def mirrored(self, order: Array) -> Self:
        return replace(self, picks=self.picks.permuted(order))

    def without_rejection(self) -> Self:
        return replace(self, floor=-np.inf)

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
    """On each of those."""

    scores = False

    def __post_init__(self) -> None:
        require(self.weights.shape == (4, len(self.picks.index)), "the regressor's size")
        require(self.bias.shape == (4,), "the regressor's bias")
        require(0 < self.limit < 10, "the regressor's limit")
        require(np.isfinite(self.weights).all() and np.isfinite(self.bias).all(), "finite weights")

    def refine(self, level: Level, found: Candidates) -> Candidates:
        boxes, cells = found.boxes.copy(), found.places
        for first in range(0, len(boxes), _WINDOWS_AT_ONCE):
            part = slice(first, first + _WINDOWS_AT_ONCE)
            _correct(
                self.picks.read(level.grid, cells[part]),
                self.weights,
                self.bias,
                self.limit,
                boxes[part],
            )
        return found.changed(boxes=boxes)

    def fits(self, shape: Shape, dtype: type) -> bool:
        return self.picks.shape == shape

    def mirrored(self, order: Array) -> Self:
        sign = np.array([-1, 1, 1, 1], np.float32)
        weights, bias = self.weights * sign[:, None], self.bias * sign
        return replace(self, picks=self.picks.permuted(order), weights=weights, bias=bias)

    def describe(self) -> str:
        return "box regression"


@small_kernel
def _correct(values: Array, weights: Array, bias: Array, limit: float, boxes: Boxes) -> None:
    for i in range(len(boxes)):
        for axis in range(2):
            shift, stretch = bias[axis], bias[axis + 2]
            for k in range(values.shape[1]):
                shift += values[i, k] * weights[axis, k]
                stretch += values[i, k] * weights[axis + 2, k]
            side = boxes[i, axis + 2] - boxes[i, axis]
            centre = boxes[i, axis] + side * (0.5 + min(max(shift, -limit), limit))
            half = side / 2 * np.exp(min(max(stretch, -limit), limit))
            boxes[i, axis], boxes[i, axis + 2] = centre - half, centre + half
