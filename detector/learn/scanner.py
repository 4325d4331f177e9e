"""A first stage."""

from abc import abstractmethod
from typing import NamedTuple, Self

from detector.core.arrays import Array, Grid
from detector.core.errors import DetectError
from detector.core.stage import Shape, TemplateStage

WindowSize = tuple[int, int]
"""Rows and columns of cells. A window's features are its (rows, cols, channels), flattened."""
Shared = dict[str, Array]
"""What one scanner has made of a grid, for the others that scan it."""


class Portrait(NamedTuple):
    """Something that a stage has learned, as (rows, cols, channels) of values from 0."""

    title: str
    values: Array
    as_features: bool
    """They can be drawn as an image's features are. Otherwise they say how much each is used."""


class Scanner(TemplateStage):
    """It scores every window of a grid."""

    @abstractmethod
    def scan(
        self, grid: Grid, size: WindowSize, shared: Shared | None = None
    ) -> tuple[Array, Array]:
        """The windows that pass: (n, 2) first cells as x and y, and (n,) scores."""

    @abstractmethod
    def contributions(self, features: Array) -> tuple[Array, float]:
        """Each feature's part of one flat window's score, and the rest of that score."""

    @abstractmethod
    def portraits(self, shape: Shape, label: str) -> list[Portrait]: ...

    def over(self, floor: float) -> Self:
        """One that may drop the windows that score under `floor`, if that saves it work."""
        return self

    def hyperplane(self) -> tuple[Array, float]:
        """Weights and a bias that give its scores, for another program."""
        raise DetectError(f"No weights and bias can stand for {self.describe()}.")
