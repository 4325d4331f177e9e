"""A linear classifier on every window of a grid: first in bytes, then exactly where that is close.

With features in six bits and weights in eight, one instruction multiplies a whole cell. The
windows within the rounding error of the floor, or over it, are scored again in floats.
"""

from dataclasses import dataclass

import numpy as np

from detector.core import simd
from detector.core.arrays import Array, Grid
from detector.core.jit import inlined, kernel
from detector.core.simd import RUN, WIDE

LEVELS = 63  # of a feature of 1. Features lie from 0 to 1
TYPICAL_FEATURE = 0.25  # above the root mean square of a normalised histogram
DEVIATIONS = 5  # of the rounding error, by which a window's rough score may lie under the floor


@dataclass(frozen=True)
class ByteWeights:
    values: Array
    """(window rows * planes, window cols * WIDE), as `as_bytes` lays out a window."""
    unit: float
    """The score that a sum of 1 stands for."""
    slack: float

    @staticmethod
    def of(weights: Array) -> "ByteWeights":
        """From (rows, cols, channels). They are scaled so that no sum can overflow 16 bits."""
        rows, cols, channels = weights.shape
        padded = np.pad(weights, ((0, 0), (0, 0), (0, -channels % WIDE)))
        lanes = padded.reshape(rows, cols, -1, WIDE).swapaxes(1, 2).reshape(-1, WIDE // 2, 2)

        def worst_sum(values: Array) -> float:
            return max(float(side.clip(0).sum(axis=(0, 2)).max()) for side in (values, -values))

        room = np.iinfo(np.int16).max / LEVELS
        step = max(worst_sum(lanes) / room, float(np.abs(lanes).max()) / 127, 1e-30)
        while worst_sum(rounded := np.rint(lanes / step)) > room:
            step *= 1.02
        errors = TYPICAL_FEATURE * (rounded * step - lanes), lanes / LEVELS / 12**0.5
        slack = DEVIATIONS * float(np.linalg.norm(errors))
        values = simd.aligned(rounded.size // 4).view(np.int8)
        values[:] = rounded.ravel()
        return ByteWeights(values.reshape(-1, cols * WIDE), step / LEVELS, slack)


@kernel
def as_bytes(grid: Grid) -> Array:
    """(rows * planes, cols, WIDE), a plane for each WIDE channels, with room to read on."""
    rows, cols, channels = grid.shape
    planes = -(-channels // WIDE)
    size = rows * planes * cols * WIDE
    flat, values = simd.aligned((size + RUN * WIDE) // 4).view(np.uint8), grid.reshape(-1)
    if channels == WIDE:
        for i in range(size):
            flat[i] = _rounded(values[i])
    else:
        for i in range(rows * cols):
            row = i // cols
            for c in range(channels):
                at = ((row * planes + c // WIDE) * cols + i - row * cols) * WIDE + c % WIDE
                flat[at] = _rounded(values[i * channels + c])
    return flat[:size].reshape(rows * planes, cols, WIDE)


@inlined
def _rounded(feature: float) -> int:
    level = np.int32(feature * np.float32(LEVELS) + np.float32(0.5))
    return min(max(level, np.int32(0)), np.int32(LEVELS))  # type: ignore[return-value]


@kernel
def windows_over(
    grid: Grid, cells: Array, weights: Array, rough: Array, least_sum: int, least: float
) -> Array:
    """The x, y and product of each window whose product with `weights` (window rows, window cols *
    channels) is over `least`. `cells` are the grid's bytes, and `rough` the weights'."""
    height, width, channels = grid.shape
    length, planes = rough.shape[1], len(rough) // len(weights)
    rows, cols = height - len(weights) + 1, width - length // WIDE + 1
    close, count, sums = np.empty(rows * cols + 1, np.int32), 0, np.empty(RUN, np.int32)
    for row in range(rows):
        for first in range(0, cols, RUN):
            products = simd.no_products()
            for y in range(len(rough)):
                start = ((row * planes + y) * width + first) * WIDE
                for i in range(0, length, WIDE):
                    products += simd.products(
                        cells, start + i, simd.load_wide(rough, y * length + i)
                    )
            totals = simd.run_totals(products)
            if simd.count_less(totals, least_sum) < RUN:
                simd.store(sums, 0, totals)
                for k in range(min(RUN, cols - first)):
                    close[count] = row * width + first + k
                    count += sums[k] >= least_sum
    found, kept, flat = np.empty((count, 3)), 0, grid.reshape(-1)
    for n in range(count):
        product = np.float32(0)
        for y in range(len(weights)):
            start = (close[n] + y * width) * channels
            for i in range(weights.shape[1]):
                product += flat[np.uintp(start + i)] * weights[y, i]
        found[kept, 0], found[kept, 1], found[kept, 2] = (
            close[n] % width,
            close[n] // width,
            product,
        )
        kept += 1 if product > least else 0
    return found[:kept]
