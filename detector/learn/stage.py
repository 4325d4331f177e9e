"""The interface of the stages that score a sliding window.

A template runs a `Scanner` on every window, and then its `WindowStage`s on the windows that pass.
Each stage checks, mirrors and describes itself, so that no caller has to ask which kind it is.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple, Self

from detector.core.arrays import Array, Grid
from detector.core.errors import DetectError

Shape = tuple[int, int, int]
"""The rows, columns and channels of a window's features."""
WindowSize = tuple[int, int]
"""The rows and columns of a window, in cells."""
Shared = dict[str, Array]
"""What one scanner has computed from a grid, kept for the other scanners of that grid."""


class WeightMap(NamedTuple):
    """Something that a stage has learned, as (rows, cols, channels) of values from 0."""

    title: str
    values: Array
    as_features: bool
    """True if it can be drawn as an image's HOG is. Otherwise it counts each feature's use."""


class Stage(ABC):
    """A stage reads a window's features, and scores, rejects or moves that window."""

    scores: ClassVar[bool] = True
    """Whether it gives the window a score of its own, with `decision`."""
    margin: ClassVar[float | None] = None
    """The score of an SVM's margin, or None for a stage that has no margin."""

    @abstractmethod
    def describe(self) -> str:
        """Name the stage for `detect info`."""

    @abstractmethod
    def fits(self, shape: Shape, dtype: type) -> bool:
        """Check that the stage reads only inside windows of this shape and type."""

    @abstractmethod
    def mirrored(self, order: Array) -> Self:
        """Return the stage for mirror images, whose windows are `X[:, order]` for `X`."""

    def without_rejection(self) -> Self:
        """Return a copy of the stage that rejects no window."""
        return self

    def decision(self, X: Array) -> Array:
        """Score flattened windows, (n, features), and reject none."""
        raise NotImplementedError

    def steps(self) -> Iterator[tuple[str, Self]]:
        """Yield each point at which the stage rejects windows: a name, and the stage up to it."""
        return iter(())


class Scanner(Stage):
    """A scanner is a template's first stage: it scores every window of a grid."""

    @abstractmethod
    def scan(
        self, grid: Grid, size: WindowSize, shared: Shared | None = None
    ) -> tuple[Array, Array]:
        """Return the windows that pass: (n, 2) first cells as x and y, and (n,) scores."""

    @abstractmethod
    def contributions(self, features: Array) -> tuple[Array, float]:
        """Split one flattened window's score into each feature's part, and a constant."""

    @abstractmethod
    def weight_maps(self, shape: Shape, label: str) -> list[WeightMap]:
        """Return what the stage has learned, for `detect explain`."""

    def stricter(self, least: float) -> Self:
        """Return a copy that may reject the windows under this score, if that saves it work."""
        return self

    def hyperplane(self) -> tuple[Array, float]:
        """Return weights and a bias that give the same scores, for another program."""
        raise DetectError(f"No weights and bias can stand for {self.describe()}.")
