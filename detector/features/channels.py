"""Pooled colour and gradient channels, as bytes, for boosted trees.

After Dollár, Appel, Belongie and Perona (2014). A cell has 6 unsigned and 6 signed orientations,
gradient magnitude, brightness and two opponent colours. Sixteen more channels are the same means
over 3x3 cells, so a difference of two of them is a rectangle feature. Gradients are divided by the
local magnitude and colours by brightness; a square root spreads the values over a byte.

In memory each row of a grid is one plane per channel, so a tree can test many windows at once.
"""

from dataclasses import dataclass

import numpy as np

from detector.core import simd
from detector.core.arrays import Array, Grid, Pixels
from detector.core.jit import kernel
from detector.core.simd import LANES, WIDE
from detector.features.extractor import Extractor, Lattice
from detector.features.gradients import (
    ANGLES,
    mirrored_bins,
    orientation_votes,
    pooled_votes,
    vote_table,
)
from detector.features.resample import Placement, placement_of, resample_row, taps_for

BINS = 6
# The radius in cells of the tent that pools a cell. A wider one tolerates shifts, but blurs.
BLUR = 1.25
MAGNITUDE, BRIGHTNESS = 12, 13
# These are added to the divisors. Larger values amplify noise less, but depend more on lighting.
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
    """The extractor of aggregated channel features, with 32 bytes per cell."""

    name, cells = "channels", (4,)
    channels = WIDE
    dtype = np.uint8

    @property
    def pool(self) -> int:
        return self.cell

    def prepare(self, image: Pixels) -> Array:
        return pooled_votes(image, self.pool, _VOTES, colour=True)

    def grid(self, prepared: Array, lattice: Lattice) -> Grid:
        placement = placement_of(lattice, self.pool, BLUR)
        return _planes(prepared, placement, lattice.rows, lattice.cols, _SCALING).transpose(0, 2, 1)

    def kinds_of_channel(self) -> dict[str, Array]:
        lane = np.arange(WIDE) % LANES
        return {
            "gradients": lane < BRIGHTNESS,
            "brightness": lane == BRIGHTNESS,
            "colour": lane > BRIGHTNESS,
        }

    def mirror_channels(self) -> Array:
        bins = [mirrored_bins(BINS, False), BINS + mirrored_bins(BINS, True)]
        fine = np.concatenate([*bins, np.arange(MAGNITUDE, LANES)])
        return np.concatenate([fine, LANES + fine])


@kernel
def _planes(pooled: Array, placement: Placement, rows: int, cols: int, scaling: Array) -> Array:
    """Return (rows, 32, cols) bytes. Only three rows of floats are kept, to stay in cache."""
    plan, stride = taps_for(pooled, placement, rows + 2, cols + 2), (cols + 2) * LANES
    ring, line = simd.aligned(3 * stride), simd.aligned(pooled.shape[1] * LANES)
    packed = np.empty((cols + WIDE) * WIDE, np.uint8)
    planes = np.empty((rows * cols + 1) * WIDE, np.uint8)
    starts = np.empty(WIDE, np.intp)
    for col in range(WIDE):
        starts[col] = col * WIDE
    for row in range(-2, rows):
        resample_row(pooled, plan, row + 2, line, ring, (row + 2) % 3 * stride)
        if row >= 0:
            _quantise(ring, row, cols, scaling, packed)
            # Going right to left lets later writes overwrite what overruns a plane's end.
            for col in range((cols - 1) // WIDE * WIDE, -1, -WIDE):
                for half in range(0, WIDE, LANES):
                    at = (row * WIDE + half) * cols + col
                    simd.transpose_bytes(packed, starts, col * WIDE + half, planes, at, cols)
    return planes[: rows * WIDE * cols].reshape(rows, WIDE, cols)


@kernel
def _quantise(ring: Array, row: int, cols: int, scaling: Array, packed: Array) -> None:
    """Turn three rows of (cols + 2, 16) means into the middle row's (cols, 32) bytes."""
    stride = (cols + 2) * LANES
    above, here, below = row % 3 * stride, (row + 1) % 3 * stride, (row + 2) % 3 * stride
    by_magnitude, by_brightness = simd.load(scaling, 0), simd.load(scaling, LANES)
    gain, offset = simd.load(scaling, 2 * LANES), simd.load(scaling, 3 * LANES)
    left = middle = simd.floats(0)
    for i in range(0, stride, LANES):  # the row above is spent, so it takes the 3x3 means
        right = simd.load(ring, above + i) + simd.load(ring, here + i) + simd.load(ring, below + i)
        simd.store(ring, above + i, (left + middle + right) * (1 / 9))
        left, middle = middle, right
    for col in range(cols):
        box = above + (col + 2) * LANES
        magnitude = ring[np.uintp(box + MAGNITUDE)] + np.float32(FLAT_PATCH_MAGNITUDE)
        brightness = ring[np.uintp(box + BRIGHTNESS)] + np.float32(DARK_PATCH_BRIGHTNESS)
        scale = by_magnitude * (np.float32(1) / magnitude) + gain
        scale += by_brightness * (np.float32(1) / brightness)
        for half in range(2):
            value = simd.load(ring, box if half else here + (col + 1) * LANES) * scale + offset
            value = simd.where_less(value, 0, 0, simd.where_less(value, 1, value, 1))
            simd.store(packed, (2 * col + half) * LANES, simd.to_bytes(simd.sqrt(value) * 255))
