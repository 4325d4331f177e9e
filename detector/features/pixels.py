"""Grey pixels as features, and their equalisation after Sung and Poggio (1998)."""

from dataclasses import dataclass

import cv2
import numpy as np

from detector.core.arrays import Array, Grid, Pixels
from detector.features.extractor import Extractor, Lattice, pixels_under


@dataclass(frozen=True)
class Grey(Extractor):
    """The extractor of grey pixels, with one byte per cell."""

    name, cells, raw_light = "pixels", (1,), True
    channels = 1
    dtype = np.uint8

    def prepare(self, image: Pixels) -> Array:
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        return cv2.blur(grey, (self.cell | 1, self.cell | 1))

    def grid(self, prepared: Array, lattice: Lattice) -> Grid:
        return pixels_under(prepared, lattice, 1)[:, :, None]

    def mirror_channels(self) -> Array:
        return np.zeros(1, np.intp)


def without_shading(patches: Array) -> Array:
    """Subtract from each of (n, rows, cols) patches its best-fitting brightness ramp."""
    flat = patches.reshape(len(patches), -1).astype(np.float64)
    for ramp in np.indices(patches.shape[1:]).reshape(2, -1):
        ramp = ramp - ramp.mean()
        flat -= np.outer(flat @ ramp / max(ramp @ ramp, 1), ramp)
    return flat.reshape(patches.shape)


def equalise(patches: Array) -> Array:
    """Flatten (n, rows, cols) patches, and replace each pixel by its rank in its patch (0..1)."""
    count, rows, cols = patches.shape
    flat = patches.reshape(count, rows * cols).astype(np.float64)
    # Grey levels are made whole, so that rounding noise does not order the pixels of a flat patch.
    levels = np.rint(flat - flat.min(axis=1, keepdims=True)).astype(np.intp).clip(0, 511)
    levels += 512 * np.arange(count)[:, None]
    counts = np.bincount(levels.ravel(), minlength=512 * count).reshape(count, 512)
    middle_rank = counts.cumsum(axis=1) - counts / 2
    return np.asarray(middle_rank.ravel()[levels] / (rows * cols), np.float32)
