"""The forward and backward passes that training needs."""

from collections.abc import Callable, Sequence
from typing import Protocol

from detector.core.arrays import Array
from detector.models.network.backbone import Conv
from detector.training.network.descent import Gradient

Gradients = dict[Conv, Gradient]
Backward = Callable[[list[Array]], Gradients]
"""It takes the slope of the loss with respect to each map that the forward pass gave."""


class Passes(Protocol):
    """It computes with a network's arrays as they are just then. Threads may share it."""

    @property
    def layers(self) -> Sequence[Conv]:
        """Those that it gives gradients for."""

    def forward(self, pixels: Array) -> tuple[list[Array], Backward]:
        """Return (mosaics, rows, cols, channels) maps, and the way back."""
