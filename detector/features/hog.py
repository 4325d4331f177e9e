"""The 31-channel HOG of Felzenszwalb, Girshick, McAllester and Ramanan (2010).

A cell has 18 signed and 9 unsigned orientation sums. Each is divided by the energy of the four
2x2 blocks that hold the cell, clipped at 0.2, and summed over the blocks; four more channels sum
each block's share over the orientations. A 32nd channel of zeros fills the vector.

Unlike the paper, votes are interpolated between orientations, the image is smoothed for large
cells, and gradients are taken once for several scales (see `resample`).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from detector.core import simd
from detector.core.arrays import Array, Grid, Pixels
from detector.core.jit import inlined, kernel
from detector.core.simd import LANES, WIDE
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

_VOTES = vote_table(orientation_votes(SIGNED, True), orientation_votes(UNSIGNED, False))
_SIGNED_LANES = (np.arange(LANES, WIDE) < SIGNED).astype(np.float32)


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
        return _features(prepared, placement, lattice.rows, lattice.cols, _SIGNED_LANES)

    def mirror_channels(self) -> Array:
        signed, unsigned = mirrored_bins(SIGNED, True), mirrored_bins(UNSIGNED, False)
        return np.concatenate([signed, SIGNED + unsigned, TEXTURE + np.array([1, 0, 3, 2, 4])])


@kernel
def _features(
    pooled: Array, placement: Placement, rows: int, cols: int, signed_lanes: Array
) -> Array:
    """Return (rows, cols, 32) features. Only two rows of votes are kept, to stay in cache."""
    plan, stride = taps_for(pooled, placement, rows + 2, cols + 2), (cols + 2) * WIDE
    ring, line = simd.aligned(2 * stride), simd.aligned(pooled.shape[1] * WIDE)
    energy, norms = np.zeros((2, cols + 2), np.float32), np.empty((2, cols + 2), np.float32)
    features = simd.aligned(rows * cols * WIDE).reshape(rows, cols, WIDE)
    unsigned = simd.floats(1) - simd.load(signed_lanes, 0)
    for row in range(rows + 2):
        new, old = row % 2, 1 - row % 2
        resample_row(pooled, plan, row, line, ring, new * stride)
        for col in range(cols + 2):
            high = simd.load(ring, new * stride + col * WIDE + LANES)
            energy[new, col] = simd.total(high * high * unsigned)
        for col in range(cols + 1):  # the blocks that this row completes
            block = energy[0, col] + energy[0, col + 1] + energy[1, col] + energy[1, col + 1]
            norms[new, col] = np.float32(1) / np.sqrt(block + np.float32(FLAT_PATCH_ENERGY))
        if row >= 2:
            votes = ring[old * stride + WIDE :]
            _normalise(votes, norms[old], norms[new], signed_lanes, features[row - 2])
    return features


@kernel
def _normalise(votes: Array, above: Array, below: Array, signed_lanes: Array, row: Array) -> None:
    """Turn a row of (cols, 32) votes into features, by the inverse norms of the nearby blocks."""
    signed = simd.load(signed_lanes, 0)
    for col in range(len(row)):
        low, high = simd.load(votes, col * WIDE), simd.load(votes, col * WIDE + LANES)
        low0, high0 = _clipped(low, above[col]), _clipped(high, above[col])
        low1, high1 = _clipped(low, above[col + 1]), _clipped(high, above[col + 1])
        low2, high2 = _clipped(low, below[col]), _clipped(high, below[col])
        low3, high3 = _clipped(low, below[col + 1]), _clipped(high, below[col + 1])
        simd.store(row, col * WIDE, (low0 + low1 + low2 + low3) * 0.5)
        simd.store(row, col * WIDE + LANES, (high0 + high1 + high2 + high3) * 0.5)
        textures = simd.totals(
            low0 + high0 * signed,
            low1 + high1 * signed,
            low2 + high2 * signed,
            low3 + high3 * signed,
        )
        simd.store(row, col * WIDE + TEXTURE, textures * SIGNED**-0.5)


@inlined
def _clipped(votes: Any, norm: float) -> Any:
    return simd.where_less(votes * norm, CLIP, votes * norm, CLIP)
