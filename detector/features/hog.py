"""The 31-channel HOG of Felzenszwalb, Girshick, McAllester and Ramanan (2010).

A cell has 18 signed and 9 unsigned orientation sums. Each is divided by the energy of the four
2x2 blocks that hold the cell, clipped at 0.2, and summed over the blocks; four more channels sum
each block's share over the orientations. A 32nd channel of zeros fills the vector.

Unlike the paper, votes are interpolated between orientations, the image is smoothed for large
cells, and gradients are taken once for several scales (see `resample`).
"""

from dataclasses import dataclass

import cv2
import numpy as np

from detector.core import simd
from detector.core.arrays import Array, Grid, Pixels
from detector.core.jit import kernel
from detector.core.simd import LANES
from detector.features.extractor import Extractor, Lattice
from detector.features.gradients import mirrored_bins, orientation_votes, pooled_votes, vote_table
from detector.features.resample import resample

SIGNED, UNSIGNED = 18, 9
TEXTURE = SIGNED + UNSIGNED  # the first of the four texture channels
CLIP = 0.2
SMOOTH_FROM = 8  # px a cell: at that size outlines matter, and the finest texture is noise
FLAT_PATCH_ENERGY = 6.0  # keeps noise in a blank wall from becoming edges

_VOTES = vote_table(orientation_votes(SIGNED, True), orientation_votes(UNSIGNED, False))
_SIGNED_LANES = (np.arange(LANES, 2 * LANES) < SIGNED).astype(np.float32)


@dataclass(frozen=True)
class Hog(Extractor):
    channels = 2 * LANES
    dtype = np.float32

    @property
    def pool(self) -> int:
        return max(1, self.cell // 2)

    def prepare(self, image: Pixels) -> Array:
        if self.cell >= SMOOTH_FROM and image.size:
            image = np.asarray(cv2.GaussianBlur(image, (3, 3), 0), np.uint8)
        return pooled_votes(image, self.pool, _VOTES)

    def grid(self, prepared: Array, lattice: Lattice) -> Grid:
        cells = resample(prepared, self.pool, lattice.grown(1), radius=1)
        rows, cols = lattice.rows, lattice.cols
        _normalise(cells, _SIGNED_LANES, np.empty((rows + 2, cols + 2), np.float32))
        return cells.ravel()[: rows * cols * self.channels].reshape(rows, cols, self.channels)

    def mirror_channels(self) -> Array:
        signed, unsigned = mirrored_bins(SIGNED, True), mirrored_bins(UNSIGNED, False)
        return np.concatenate([signed, SIGNED + unsigned, TEXTURE + np.array([1, 0, 3, 2, 4])])


@kernel
def _normalise(cells: Array, signed_lanes: Array, norms: Array) -> None:
    """(rows + 2, cols + 2, 32) votes -> (rows, cols, 32) features, over the start of `cells`."""
    height, width, channels = cells.shape
    signed = simd.load(signed_lanes, 0)
    unsigned = simd.floats(1) - signed
    for row in range(height):
        for col in range(width):
            high = simd.load(cells, (row * width + col) * channels + LANES)
            norms[row, col] = simd.total(high * high * unsigned)
    for row in range(height - 1):
        for col in range(width - 1):
            top = norms[row, col] + norms[row, col + 1]
            bottom = norms[row + 1, col] + norms[row + 1, col + 1]
            norms[row, col] = np.float32(1) / np.sqrt(top + bottom + np.float32(FLAT_PATCH_ENERGY))
    flat = cells.reshape(-1)
    for row in range(height - 2):
        for col in range(width - 2):
            source = ((row + 1) * width + col + 1) * channels
            target = (row * (width - 2) + col) * channels
            low, high = simd.load(cells, source), simd.load(cells, source + LANES)
            low_sum = high_sum = simd.floats(0)
            textures = (np.float32(0), np.float32(0), np.float32(0), np.float32(0))
            for block in range(4):
                norm = norms[row + block // 2, col + block % 2]
                a, b = low * norm, high * norm
                a, b = simd.where_less(a, CLIP, a, CLIP), simd.where_less(b, CLIP, b, CLIP)
                low_sum, high_sum = low_sum + a, high_sum + b
                textures = (textures[1], textures[2], textures[3], simd.total(a + b * signed))
            simd.store(cells, target, low_sum * 0.5)
            simd.store(cells, target + LANES, high_sum * 0.5)
            for block in range(4):
                flat[np.uintp(target + TEXTURE + block)] = textures[block] * np.float32(
                    SIGNED**-0.5
                )
