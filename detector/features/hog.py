"""The 31-channel HOG of Felzenszwalb, Girshick, McAllester and Ramanan (2010).

A cell has 18 signed and 9 unsigned orientation sums. Each is divided by the energy of the four
2x2 blocks that hold the cell, clipped at 0.2, and summed over the blocks; four more channels sum
each block's share over the orientations. A 32nd channel of zeros fills the vector.

Unlike the paper, votes are interpolated between orientations, the image is smoothed for large
cells, and gradients are taken once for several scales (see `resample`).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from detector.core import simd
from detector.core.arrays import Array, Grid, Pixels
from detector.core.jit import helper, kernel
from detector.core.simd import LANES, QUAD, WIDE
from detector.features.extractor import Extractor, Lattice
from detector.features.gradients import (
    mirrored_bins,
    orientation_votes,
    pooled_votes,
    smoothed,
    vote_table,
)
from detector.features.resample import Placement, placement_of, resample_row, taps_for

SIGNED, UNSIGNED = 18, 9
TEXTURE = SIGNED + UNSIGNED  # the first of the four texture channels
CLIP = 0.2
SMOOTH_FROM = 8  # From this many pixels per cell, outlines matter and the finest texture is noise.
FLAT_PATCH_ENERGY = 6.0  # keeps noise in a blank wall from becoming edges

_VOTES = vote_table(orientation_votes(SIGNED, True))
POOLED = _VOTES.shape[1]
# Of a cell's last 16 channels, these masks pick the signed ones and the unsigned ones.
_HIGH = np.arange(LANES, WIDE)
_MASKS = np.array([_HIGH < SIGNED, (_HIGH >= SIGNED) & (_HIGH < TEXTURE)], np.float32)


@dataclass(frozen=True)
class Hog(Extractor):
    """The extractor of Felzenszwalb's HOG, with 32 floats per cell."""

    name, cells = "hog", (8, 6, 4)
    channels = WIDE
    dtype = np.float32

    @property
    def pool(self) -> int:
        return max(1, self.cell // 2)

    def prepare(self, image: Pixels) -> Array:
        if self.cell >= SMOOTH_FROM and image.size:
            image = smoothed(image)
        return pooled_votes(image, self.pool, _VOTES)

    def grid(self, prepared: Array, lattice: Lattice) -> Grid:
        placement = placement_of(lattice, self.pool, radius=1)
        return _features(prepared, placement, lattice.rows, lattice.cols, _MASKS)

    def mirror_channels(self) -> Array:
        signed, unsigned = mirrored_bins(SIGNED, True), mirrored_bins(UNSIGNED, False)
        return np.concatenate([signed, SIGNED + unsigned, TEXTURE + np.array([1, 0, 3, 2, 4])])


@kernel
def _features(pooled: Array, placement: Placement, rows: int, cols: int, masks: Array) -> Array:
    """Return (rows, cols, 32) features. Only two rows of votes are kept, to stay in cache."""
    width = cols + 2
    plan, line = taps_for(pooled, placement, rows + 2, width), simd.aligned(pooled[0].size)
    signed, ring = simd.aligned((width + 2) * POOLED), simd.aligned(2 * width * WIDE)
    energy, norms = np.empty((2, width), np.float32), np.empty((4, width), np.float32)
    features = simd.aligned(rows * cols * WIDE).reshape(rows, cols, WIDE)
    simd.store(signed, QUAD, simd.floats(0))  # `_unfold` reads a little past both ends
    simd.store(signed, (width + 1) * POOLED, simd.floats(0))
    for row in range(rows + 2):
        new, old = row % 2, 1 - row % 2
        resample_row(pooled, plan, row, line, signed, POOLED)
        _unfold(signed, masks, ring, new * width * WIDE, energy[new])
        if row >= 1:
            _block_norms(energy, norms[new], norms[2 + new])
        if row >= 2:
            _normalise(ring, old * width * WIDE, norms, old, masks, features[row - 2])
    return features


@helper
def _unfold(signed: Array, masks: Array, votes: Array, at: int, energy: Array) -> None:
    """Write each cell's signed and unsigned sums to `votes`, from `at`, and its energy.

    An unsigned sum is that of two opposite signed ones. `signed` starts with one spare cell.
    """
    is_signed, is_unsigned = simd.load(masks, 0), simd.load(masks, LANES)
    for col in range(len(energy)):
        cell = (col + 1) * POOLED
        first = cell + LANES - SIGNED
        unsigned = (simd.load(signed, first) + simd.load(signed, first + UNSIGNED)) * is_unsigned
        high = simd.load(signed, cell + LANES) * is_signed + unsigned
        simd.store(votes, at + col * WIDE, simd.load(signed, cell))
        simd.store(votes, at + col * WIDE + LANES, high)
        energy[col] = simd.total(unsigned * unsigned)


@helper
def _block_norms(energy: Array, gains: Array, limits: Array) -> None:
    """For each block of two rows of cells, write half its inverse norm, and the sum that clips."""
    for col in range(len(gains) - 1):
        block = energy[0, col] + energy[0, col + 1] + energy[1, col] + energy[1, col + 1]
        norm = math.sqrt(block + np.float32(FLAT_PATCH_ENERGY))
        gains[col], limits[col] = np.float32(0.5) / norm, np.float32(CLIP) * norm


@helper
def _normalise(votes: Array, at: int, norms: Array, above: int, masks: Array, row: Array) -> None:
    """Turn a row of votes into (cols, 32) features. `norms` has two rows of gains, then limits."""
    is_signed, upper, lower = simd.load(masks, 0), np.uintp(above), np.uintp(1 - above)
    for col in range(len(row)):
        cell = at + (col + 1) * WIDE
        low, high = simd.load(votes, cell), simd.load(votes, cell + LANES)
        low0, high0, sum0 = _share(low, high, is_signed, norms, upper, col)
        low1, high1, sum1 = _share(low, high, is_signed, norms, upper, col + 1)
        low2, high2, sum2 = _share(low, high, is_signed, norms, lower, col)
        low3, high3, sum3 = _share(low, high, is_signed, norms, lower, col + 1)
        simd.store(row, col * WIDE, low0 + low1 + low2 + low3)
        simd.store(row, col * WIDE + LANES, high0 + high1 + high2 + high3)
        textures = simd.totals(sum0, sum1, sum2, sum3) * (2 * SIGNED**-0.5)
        simd.store(row, col * WIDE + TEXTURE, textures)


@helper
def _share(low: Any, high: Any, is_signed: Any, norms: Array, line: Any, col: int) -> Any:
    """Return one block's part of a cell's two halves, and the lanes of its texture."""
    gain, limit = norms[line, col], norms[line + np.uintp(2), col]
    low = simd.where_less(low, limit, low, limit)
    high = simd.where_less(high, limit, high, limit)
    return low * gain, high * gain, (low + high * is_signed) * gain
