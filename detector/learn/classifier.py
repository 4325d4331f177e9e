"""What a detector asks of a learned stage."""

from abc import ABC, abstractmethod
from typing import Self

from detector.core.arrays import Array, Grid

Window = tuple[int, int]
"""Rows and columns of cells. A window's features are its (rows, cols, channels), flattened."""


class Scanner(ABC):
    """A first stage: it scores single windows, and every window of a grid."""

    @abstractmethod
    def decision(self, X: Array) -> Array:
        """(n, features) -> (n,) scores, with no window rejected."""

    @abstractmethod
    def scan(self, grid: Grid, window: Window) -> tuple[Array, Array]:
        """The windows that pass: (n, 2) first cells as x and y, and (n,) scores."""

    @abstractmethod
    def without_rejection(self) -> Self:
        """The stage whose scan keeps every window."""

    @abstractmethod
    def permuted(self, order: Array) -> Self:
        """The stage that gives `X[:, order]` the score that this one gives `X`."""

    @abstractmethod
    def takes(self, features: int, dtype: type) -> bool:
        """Whether it can score windows of this size and type."""
