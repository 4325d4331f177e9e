"""The scan of a linear classifier over a grid: first in bytes, then exactly where it may pass.

With features in six bits and weights in eight, one instruction multiplies a whole cell. The
windows that may be over the rejection threshold, given the rounding, are scored again in floats.
"""

from dataclasses import dataclass

import numpy as np

from detector.core import simd
from detector.core.arrays import Array, Grid
from detector.core.jit import inlined, kernel, small_kernel
from detector.core.simd import RUN, WIDE

LEVELS = 63  # The byte that stands for a feature of 1. Features lie from 0 to 1.
TYPICAL_FEATURE = 0.15  # This is above the standard deviation of a normalised histogram's values.
SKIPPED = -(2**31)
NO_GATE = np.zeros((0, 0), np.int32)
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
        return int(np.clip(product / self.unit, SKIPPED / 2, -SKIPPED / 2))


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
def rough_sums(cells: Array, rough: Array, high: int, gate: Array, least_gate: int) -> Array:
    """Return the dot product of `rough` with each window, `high` cells high, of a grid's bytes.

    Spare columns fill the last run. A window is skipped if its entry in `gate` is under
    `least_gate`. `gate` is an earlier result of this function, or is empty.
    """
    length, planes, width = rough.shape[1], len(rough) // high, cells.shape[1]
    rows, cols = len(cells) // planes - high + 1, width - length // WIDE + 1
    sums = np.empty((rows, -(-cols // RUN) * RUN), np.int32)
    for row in range(rows):
        for first in range(0, cols, RUN):
            at, products = row * sums.shape[1] + first, simd.no_products()
            if len(gate) and simd.count_less(simd.load_run(gate, at), least_gate) == RUN:
                simd.store(sums, at, simd.run_totals(products) + SKIPPED)
                continue
            for y in range(len(rough)):
                start = ((row * planes + y) * width + first) * WIDE
                for i in range(0, length, WIDE):
                    weights = simd.load_wide(rough, y * length + i)
                    products += simd.products(cells, start + i, weights)
            totals = simd.run_totals(products)
            if len(gate):
                totals = simd.where_less(simd.load_run(gate, at), least_gate, SKIPPED, totals)
            simd.store(sums, at, totals)
    return sums


@kernel
def windows_over(
    grid: Grid,
    cells: Array,
    gate: Array,
    least_gate: int,
    weights: Array,
    rough: Array,
    least_sum: int,
    least: float,
) -> Array:
    """Return the x, y and dot product of each window whose product with `weights` is over `least`.

    `weights` is (window rows, window cols * channels). `cells` is the grid in bytes, and `rough` is
    the weights in bytes.
    """
    _, width, channels = grid.shape
    sums = rough_sums(cells, rough, len(weights), gate, least_gate)
    cols = width - rough.shape[1] // WIDE + 1
    close, count = np.empty(sums.size + 1, np.int32), 0
    for row in range(len(sums)):
        for first in range(0, cols, RUN):
            if simd.count_less(simd.load_run(sums, row * sums.shape[1] + first), least_sum) < RUN:
                for col in range(first, min(first + RUN, cols)):
                    close[count] = row * width + col
                    count += sums[row, np.uintp(col)] >= least_sum
    found, kept, flat = np.empty((count, 3)), 0, grid.reshape(-1)
    for n in range(count):
        product = np.float32(0)
        for y in range(len(weights)):
            start = (close[n] + y * width) * channels
            for i in range(weights.shape[1]):
                product += flat[np.uintp(start + i)] * weights[y, i]
        found[kept, 0], found[kept, 1] = close[n] % width, close[n] // width
        found[kept, 2] = product
        kept += 1 if product > least else 0
    return found[:kept]
