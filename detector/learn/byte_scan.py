"""The scan of a linear classifier over a grid: first in bytes, then exactly where it may pass.

With features in six bits and weights in eight, one instruction multiplies a whole cell. The
windows that may be over the rejection threshold, given the rounding, are scored again in floats.
"""

from dataclasses import dataclass

import numpy as np

from detector.core import simd
from detector.core.arrays import Array, Grid
from detector.core.jit import helper, inlined, kernel, small_kernel
from detector.core.simd import RUN, WIDE

LEVELS = 63  # The byte that stands for a feature of 1. Features lie from 0 to 1.
TYPICAL_FEATURE = 0.15  # This is above the standard deviation of a normalised histogram's values.
LARGEST_SUM = 2**30
# A rough score may lie this many standard deviations of the rounding error under the rejection
# threshold. More would lose fewer windows, but score more of them twice.
DEVIATIONS = 5


@dataclass(frozen=True)
class ByteWeights:
    """A linear classifier's weights, rounded to signed bytes."""

    values: Array
    """The weights in the layout of `as_bytes`: (window rows * planes, window cols * WIDE)."""
    unit: float
    """The score that a sum of 1 stands for."""
    slack: float
    """The allowance for rounding errors in a score."""

    @staticmethod
    def of(weights: Array) -> "ByteWeights":
        """Round (rows, cols, channels) weights, scaled so that no sum can overflow 16 bits."""
        rows, cols, channels = weights.shape
        padded = np.pad(weights, ((0, 0), (0, 0), (0, -channels % WIDE)))
        lanes = padded.reshape(rows, cols, -1, WIDE).swapaxes(1, 2).reshape(-1, WIDE // 2, 2)

        def worst_sum(values: Array) -> float:
            return max(float(side.clip(0).sum(axis=(0, 2)).max()) for side in (values, -values))

        room = np.iinfo(np.int16).max / LEVELS
        step = max(worst_sum(lanes) / room, float(np.abs(lanes).max()) / 126, 1e-30)
        sums = lanes.cumsum(axis=0, dtype=float)  # rounding these keeps errors from adding up
        while worst_sum(rounded := np.diff(np.rint(sums / step), axis=0, prepend=0)) > room:
            step *= 1.02
        errors = TYPICAL_FEATURE * (rounded * step - lanes), lanes / LEVELS / 12**0.5
        slack = DEVIATIONS * float(np.linalg.norm(errors))
        values = simd.aligned(rounded.size // 4).view(np.int8)
        values[:] = rounded.ravel()
        return ByteWeights(values.reshape(-1, cols * WIDE), step / LEVELS, slack)

    def sum_for(self, product: float) -> int:
        """Return the integer sum that stands for this dot product of weights and features."""
        return int(np.clip(product / self.unit, -LARGEST_SUM, LARGEST_SUM))


@small_kernel
def as_bytes(grid: Grid) -> Array:
    """Round a grid to (rows * planes, cols, WIDE) bytes, with one plane per WIDE channels.

    The buffer has spare room at its end, so that the scan can read past the last window.
    """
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
def rough_sums(cells: Array, rough: Array, high: int) -> Array:
    """Return the dot product of `rough` with each window, `high` cells high, of a grid's bytes.

    Spare columns fill the last run.
    """
    length, planes, width = rough.shape[1], len(rough) // high, cells.shape[1]
    rows, cols = len(cells) // planes - high + 1, width - length // WIDE + 1
    sums = np.empty((rows, -(-cols // RUN) * RUN), np.int32)
    for row in range(rows):
        for first in range(0, cols, RUN):
            products = simd.no_run_products()
            for y in range(len(rough)):
                start = ((row * planes + y) * width + first) * WIDE
                for i in range(0, length, WIDE):
                    weights = simd.load_wide(rough, y * length + i)
                    products += simd.run_products(cells, start + i, weights)
            simd.store(sums, row * sums.shape[1] + first, simd.run_totals(products))
    return sums


@kernel
def windows_over(
    grid: Grid,
    cells: Array,
    sums: Array,
    least_first: int,
    weights: Array,
    rough: Array,
    least_rough: int,
    least: float,
) -> Array:
    """Return the x, y and dot product of each window whose product with `weights` is over `least`.

    `weights` is (window rows, window cols * channels). `cells` is the grid in bytes, and `rough` is
    the weights in bytes. Only windows whose `rough_sums`, of these weights or of a gate's, reach
    `least_first` are looked at.
    """
    width = grid.shape[1]
    cols, stride = width - rough.shape[1] // WIDE + 1, len(rough) // len(weights) * width
    close, count = np.empty(sums.size + 4, np.int32), 0  # each window's first cell in `cells`
    for row in range(len(sums)):
        for first in range(0, cols, RUN):
            if simd.count_less(simd.load_run(sums, row * sums.shape[1] + first), least_first) < RUN:
                for col in range(first, min(first + RUN, cols)):
                    close[count] = row * stride + col
                    count += sums[row, np.uintp(col)] >= least_first
    count = _keep_reaching(close, count, cells, rough, least_rough)
    found, kept = np.empty((count, 3)), 0
    for n in range(count):
        x, y, product = close[n] % stride, close[n] // stride, np.float32(0)
        for row in range(len(weights)):
            features = grid[y + row, x]  # and on into the cells after it
            for i in range(weights.shape[1]):
                product += features[i] * weights[row, i]
        found[kept, 0], found[kept, 1], found[kept, 2] = x, y, product
        kept += 1 if product > least else 0
    return found[:kept]


@helper
def _keep_reaching(windows: Array, count: int, cells: Array, rough: Array, least: int) -> int:
    """Move the windows whose rough sums reach `least` to the front, and return their number.

    Four are summed at once, so `windows` has room for four more than `count`.
    """
    kept, length = 0, rough.shape[1]
    windows[count] = windows[count + 1] = windows[count + 2] = 0
    for n in range(0, count, 4):
        four = windows[n], windows[n + 1], windows[n + 2], windows[n + 3]
        a = b = c = d = simd.no_cell_products()
        for y in range(len(rough)):
            for i in range(0, length, WIDE):
                weights, at = simd.load_wide(rough, y * length + i), y * cells[0].size + i
                a += simd.cell_products(cells, four[0] * WIDE + at, weights)
                b += simd.cell_products(cells, four[1] * WIDE + at, weights)
                c += simd.cell_products(cells, four[2] * WIDE + at, weights)
                d += simd.cell_products(cells, four[3] * WIDE + at, weights)
        for k, products in enumerate((a, b, c, d)):
            windows[kept] = four[k]
            kept += n + k < count and not simd.count_less(simd.cell_total(products), least)
    return kept
