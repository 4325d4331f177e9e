"""The interface that the pyramid needs from a feature extractor."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import cv2
import numpy as np

from detector.core.archive import require
from detector.core.arrays import Array, Grid, Pixels


class Lattice(NamedTuple):
    """Where a grid's cells lie in an image: the first one's corner, and their side in pixels."""

    x: float
    y: float
    step: float
    rows: int
    cols: int

    def grown(self, cells: int) -> "Lattice":
        """Return the lattice with `cells` more cells on every side."""
        shift = cells * self.step
        rows, cols = self.rows + 2 * cells, self.cols + 2 * cells
        return Lattice(self.x - shift, self.y - shift, self.step, rows, cols)


@dataclass(frozen=True)
class Extractor(ABC):
    """An extractor turns an image into a (rows, cols, channels) grid of features.

    It works in two steps, `prepare` and `grid`, so that nearby scales can share the first.
    """

    cell: int
    """The side of a cell in pixels, at the scale that the model was trained for."""

    name: ClassVar[str]
    cells: ClassVar[tuple[int, ...]]
    """The values of `cell` that training chooses from, the best first."""
    raw_light: ClassVar[bool] = False
    """Whether the values change with the lighting, so that a kernel stage must equalise them."""
    channels: ClassVar[int]
    dtype: ClassVar[type[np.generic]]
    context: ClassVar[int] = 5
    """The most cells that a cell's features depend on, to each side."""
    spill: ClassVar[int] = 0
    """A window's side in cells, less its side in grid entries."""

    def __post_init__(self) -> None:
        require(isinstance(self.cell, int) and 1 <= self.cell <= 64, "cell must be 1 to 64 px")

    @property
    def pool(self) -> int:
        """Crops that start at a multiple of this many pixels give the cells of the whole image."""
        return 1

    def prepare(self, image: Pixels) -> Array:
        """Do the work that all scales from `cell` to twice `cell` pixels per cell share."""
        return image

    @abstractmethod
    def grid(self, prepared: Array, lattice: Lattice) -> Grid:
        """Return the features of the lattice's cells. Outside the image, its border repeats."""

    @abstractmethod
    def mirror_channels(self) -> Array:
        """Return, for each channel of a mirrored image, the channel that it was in the original."""

    def kinds_of_channel(self) -> dict[str, Array]:
        """Return a named mask for each group of channels, for pictures of a model."""
        return {}

    def __call__(self, image: Pixels) -> Grid:
        """Return the features of every whole cell of `image`."""
        rows, cols = image.shape[0] // self.cell, image.shape[1] // self.cell
        return self.grid(self.prepare(image), Lattice(0, 0, self.cell, rows, cols))

    def mirror(self, rows: int, cols: int) -> Array:
        """Return the permutation that turns a flattened window into that of its mirror image."""
        index = np.arange(rows * cols * self.channels).reshape(rows, cols, self.channels)
        return index[:, ::-1, self.mirror_channels()].ravel()


def pixels_under(image: Array, lattice: Lattice, cell: int) -> Array:
    """Return the part of the image under `lattice`, resampled to `cell` pixels per cell."""
    ratio = lattice.step / cell
    shift = (ratio - 1) / 2  # from pixel corners to pixel centres
    source = np.array([[ratio, 0, lattice.x + shift], [0, ratio, lattice.y + shift]])
    size = (lattice.cols * cell, lattice.rows * cell)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, source, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def resize_to(image: Array, width: int, height: int) -> Array:
    """Resize an image, by area averaging to shrink it and bicubically to enlarge it."""
    shrinks = width * height < image.shape[0] * image.shape[1]
    method = cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC
    return cv2.resize(image, (max(width, 1), max(height, 1)), interpolation=method)
