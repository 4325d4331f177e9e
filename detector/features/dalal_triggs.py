"""The HOG blocks of Dalal and Triggs (2005), with the details of OpenCV 4's `HOGDescriptor`.

A grid entry is one block of 2x2 cells, ordered [cell x][cell y][bin]. Blocks lie one cell apart,
so a window of R x C cells has (R - 1) x (C - 1) entries, each centred on a corner between cells.
Votes are linear in angle and bilinear in position, under a Gaussian; blocks are normalised by
L2-Hys. Gradients are taken again at every scale.
"""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from detector.core import simd
from detector.core.archive import require
from detector.core.arrays import Array, Grid, Pixels
from detector.core.jit import helper, kernel
from detector.core.simd import LANES
from detector.features.extractor import Extractor, Lattice, pixels_under
from detector.features.gradients import strongest

BINS = 9
_CENTRES = np.arange(LANES, dtype=np.float32) + np.float32(0.5)
_USED = (np.arange(LANES) < BINS).astype(np.float32)


@dataclass(frozen=True)
class DalalTriggs(Extractor):
    """The extractor of Dalal-Triggs HOG, with 36 floats per block."""

    gamma: bool = True
    """Whether to take the square root of the pixels first."""
    sigma: float = 0.25
    """The standard deviation of the Gaussian over a block, as a share of the block's side."""
    clip: float = 0.2

    name, cells = "dalal-triggs", (8, 6, 4)
    channels = 4 * BINS
    dtype = np.float32
    spill = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.sigma > 0 and self.clip > 0, "sigma and clip must be positive")

    def __call__(self, image: Pixels) -> Grid:
        """Return every whole block of `image`, as OpenCV computes them."""
        return self.blocks(cv2.copyMakeBorder(image, 1, 1, 1, 1, cv2.BORDER_REFLECT_101))

    def grid(self, prepared: Array, lattice: Lattice) -> Grid:
        pixels = pixels_under(prepared, lattice.grown(1), self.cell)
        start = self.cell // 2 - 1  # blocks overhang by half a cell, and gradients by a pixel
        rows, cols = ((count + 1) * self.cell + 2 for count in (lattice.rows, lattice.cols))
        return self.blocks(pixels[start : start + rows, start : start + cols])

    def blocks(self, bordered: Array) -> Grid:
        """Return the blocks of an image that has one spare pixel on every side."""
        cell = self.cell
        rows, cols = (max((side - 2) // cell - 1, 0) for side in bordered.shape[:2])
        grid = np.empty((rows, cols, self.channels), np.float32)
        if grid.size:
            used = bordered[: (rows + 1) * cell + 2, : (cols + 1) * cell + 2]
            # OpenCV settles a tie between the colours' gradients in BGR order.
            planes = np.ascontiguousarray(used.transpose(0, 2, 1)[:, ::-1], np.float32)
            if self.gamma:
                np.sqrt(planes, out=planes)
            sums = np.zeros((rows + 2, 2, cols, 2, LANES), np.float32)
            _vote(planes, _weights(cell, self.sigma), _CENTRES, _USED, sums)
            _normalise(sums, float(self.clip), grid)
        return grid

    def mirror_channels(self) -> Array:
        return np.arange(self.channels).reshape(2, 2, BINS)[::-1, :, ::-1].ravel()


@cache
def _weights(cell: int, sigma: float) -> Array:
    """Return each pixel's share of each cell of a block along one axis, as (2, 2 * cell)."""
    pixel = np.arange(2 * cell)
    gaussian = np.exp(-((pixel - cell) ** 2) / (2 * (sigma * 2 * cell) ** 2))
    tent = np.maximum(0, 1 - np.abs((pixel + 0.5) / cell - 0.5 - np.arange(2)[:, None]))
    return np.asarray(gaussian * tent, np.float32)


@helper
def _row_gradients(above: Array, here: Array, below: Array, magnitude: Array, angle: Array) -> None:
    """Write the magnitudes and angles, in turns (0..1), of the middle of three pixel rows."""
    real = np.float32
    for x in range(len(magnitude)):
        dx, dy, magnitude[x] = strongest(above, here, below, x)
        steep = abs(dy) > abs(dx)
        t = (abs(dx) if steep else abs(dy)) / ((abs(dy) if steep else abs(dx)) + real(1e-12))
        s = t * t  # an odd polynomial for atan(t) / 2 pi on 0..1, good to 1e-4 radians
        turn = t * (
            real(0.1590298) + s * (real(-0.051117) + s * (real(0.0232786) - s * real(0.0062049)))
        )
        turn = real(0.25) - turn if steep else turn
        turn = real(0.5) - turn if dx < 0 else turn
        angle[x] = real(1) - turn if dy < 0 else turn


@kernel
def _vote(planes: Array, weights: Array, centres: Array, used: Array, sums: Array) -> None:
    """Add the votes of (height + 2, 3, width + 2) pixels to `sums`.

    The axes of `sums` are 1 + block row, cell y, block column, cell x and bin.
    """
    cell, width, cols = weights.shape[1] // 2, planes.shape[2] - 2, sums.shape[2]
    magnitude, angle = np.empty(width, np.float32), np.empty(width, np.float32)
    votes, across = np.empty(width * LANES, np.float32), np.empty(cols * 2 * LANES, np.float32)
    centre, in_use = simd.load(centres, 0), simd.load(used, 0)
    for y in range(len(planes) - 2):
        _row_gradients(planes[y], planes[y + 1], planes[y + 2], magnitude, angle)
        for x in range(width):
            turn = angle[x] - np.float32(0.5) if angle[x] >= 0.5 else angle[x]
            gap = centre - turn * np.float32(2 * BINS)
            gap = simd.where_less(gap, 0, gap * -1, gap)
            gap = simd.where_less(gap, BINS / 2, gap, gap * -1 + BINS)
            simd.store(votes, x * LANES, simd.where_less(gap, 1, gap * -1 + 1, 0) * magnitude[x])
        for col in range(cols):
            left = right = simd.floats(0)
            for k in range(2 * cell):
                vote = simd.load(votes, (col * cell + k) * LANES)
                left, right = left + vote * weights[0, k], right + vote * weights[1, k]
            simd.store(across, 2 * col * LANES, left * in_use)
            simd.store(across, (2 * col + 1) * LANES, right * in_use)
        for part in range(4):  # a pixel row lies in two block rows, of two cell rows each
            lower, cell_y = part // 2, part % 2
            weight = weights[cell_y, y % cell + lower * cell]
            start = ((y // cell + 1 - lower) * 2 + cell_y) * len(across)
            for i in range(0, len(across), LANES):
                at = start + i
                simd.store(sums, at, simd.load(sums, at) + simd.load(across, i) * weight)


@kernel
def _normalise(sums: Array, clip: float, grid: Array) -> None:
    """Write each block of `sums` to `grid`, normalised by L2-Hys."""
    rows, cols, channels = grid.shape
    for row in range(rows):
        for col in range(cols):
            block, energy = grid[row, col], np.float32(0)
            for part in range(4):
                for k in range(BINS):
                    value = sums[row + 1, part % 2, col, part // 2, k]
                    block[part * BINS + k] = value
                    energy += value * value
            scale, energy = np.float32(1 / (np.sqrt(energy) + 0.1 * channels)), np.float32(0)
            for k in range(channels):
                block[k] = min(block[k] * scale, clip)
                energy += block[k] * block[k]
            scale = np.float32(1 / (np.sqrt(energy) + 1e-3))
            for k in range(channels):
                block[k] *= scale
