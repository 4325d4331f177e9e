"""Pooled colour and gradient channels, as bytes, for boosted trees.

After Dollár, Appel, Belongie and Perona (2014). A cell has 6 unsigned and 6 signed orientations,
gradient magnitude, brightness and two opponent colours. Sixteen more channels are the same means
over 3x3 cells, so a difference of two of them is a rectangle feature. Gradients are divided by the
local magnitude and colours by brightness; a square root spreads the values over a byte.

In memory each row of a grid is one plane a channel, so that a tree can test many windows at once.
"""

from dataclasses import dataclass

import numpy as np

from detector.core import simd
from detector.core.arrays import Array, Grid, Pixels
from detector.core.jit import kernel
from detector.core.simd import LANES
from detector.features.extractor import Extractor, Lattice
from detector.features.gradients import (
    ANGLES,
    mirrored_bins,
    orientation_votes,
    pooled_votes,
    vote_table,
)
from detector.features.resample import resample

BINS = 6
BAND_CELLS = 8000  # resampled at a time, so that their floats never leave the cache
BLUR = 1.25  # radius in cells of the tent that pools a cell
MAGNITUDE, BRIGHTNESS = 12, 13
FLAT_PATCH_MAGNITUDE = 4.0
DARK_PATCH_BRIGHTNESS = 24.0

_VOTES = vote_table(
    orientation_votes(BINS, False), orientation_votes(BINS, True), np.ones((ANGLES, 1))
)
# A byte is 255 * sqrt(value * (row 0 / magnitude + row 1 / brightness + row 2) + row 3).
_SCALING = np.array(
    [
        [0.8] * 12 + [0.4, 0, 0, 0],
        [0] * 14 + [0.5, 0.5],
        [0] * 13 + [1 / 255, 0, 0],
        [0] * 14 + [0.26, 0.26],
    ],
    np.float32,
)


@dataclass(frozen=True)
class Channels(Extractor):
    channels = 2 * LANES
    dtype = np.uint8

    @property
    def pool(self) -> int:
        return self.cell

    def prepare(self, image: Pixels) -> Array:
        return pooled_votes(image, self.pool, _VOTES, colour=True)

    def grid(self, prepared: Array, lattice: Lattice) -> Grid:
        planes = np.empty((lattice.rows, self.channels, lattice.cols), np.uint8)
        lines = np.empty((2, LANES * (lattice.cols + 2)), np.float32)
        scratch = np.empty((2, self.channels * lattice.cols), np.uint8)
        for rows, band in lattice.bands(BAND_CELLS):
            cells = resample(prepared, self.pool, band.grown(1), BLUR)
            _quantise(cells, _SCALING, lines, scratch, planes[rows])
        return planes.transpose(0, 2, 1)

    def mirror_channels(self) -> Array:
        bins = [mirrored_bins(BINS, False), BINS + mirrored_bins(BINS, True)]
        fine = np.concatenate([*bins, np.arange(MAGNITUDE, LANES)])
        return np.concatenate([fine, LANES + fine])


@kernel
def _quantise(cells: Array, scaling: Array, lines: Array, scratch: Array, planes: Array) -> None:
    """(rows + 2, cols + 2, 16) means -> (rows, 32, cols) bytes."""
    rows, channels, cols = planes.shape
    stride = (cols + 2) * LANES
    by_magnitude, by_brightness = simd.load(scaling, 0), simd.load(scaling, LANES)
    gain, offset = simd.load(scaling, 2 * LANES), simd.load(scaling, 3 * LANES)
    columns, boxes, packed, spare = lines[0], lines[1], scratch[0], scratch[1]
    for row in range(rows):
        for i in range(0, stride, LANES):
            at = row * stride + i
            column = simd.load(cells, at) + simd.load(cells, at + stride)
            simd.store(columns, i, column + simd.load(cells, at + 2 * stride))
        for i in range(0, cols * LANES, LANES):
            box = simd.load(columns, i) + simd.load(columns, i + LANES)
            simd.store(boxes, i, (box + simd.load(columns, i + 2 * LANES)) * (1 / 9))
        for col in range(cols):
            magnitude = boxes[col * LANES + MAGNITUDE] + np.float32(FLAT_PATCH_MAGNITUDE)
            brightness = boxes[col * LANES + BRIGHTNESS] + np.float32(DARK_PATCH_BRIGHTNESS)
            scale = by_magnitude * (np.float32(1) / magnitude) + gain
            scale += by_brightness * (np.float32(1) / brightness)
            fine = simd.load(cells, (row + 1) * stride + (col + 1) * LANES)
            for half in range(2):
                value = (simd.load(boxes, col * LANES) if half else fine) * scale + offset
                value = simd.where_less(value, 0, 0, simd.where_less(value, 1, value, 1))
                simd.store(packed, (2 * col + half) * LANES, simd.to_bytes(simd.sqrt(value) * 255))
        for _ in range(2):  # five unzips transpose (cols, 32)
            _unzip(packed, spare)
            _unzip(spare, packed)
        _unzip(packed, planes[row].reshape(channels * cols))


@kernel
def _unzip(source: Array, target: Array) -> None:
    """The even bytes, then the odd ones."""
    half = len(source) // 2
    even, odd = target[:half], target[half:]
    for i in range(half):
        even[i], odd[i] = source[2 * i], source[2 * i + 1]
