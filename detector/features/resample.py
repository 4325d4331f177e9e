"""Resampling pooled votes to the cells of any nearby scale.

Votes are linear, so resampling them before normalisation stands in for resizing the image and
taking gradients again. The filter is a tent, which is also HOG's bilinear vote between cells.
"""

import math

import numpy as np

from detector.core import simd
from detector.core.arrays import Array
from detector.core.jit import helper, inlined, kernel
from detector.core.simd import LANES, QUAD
from detector.features.extractor import Lattice

Placement = tuple[float, float, float, float]
"""The first cell's corner, the cells' side and the tents' radius, all in pooled squares."""

Taps = tuple[Array, Array, Array, Array]
"""Offsets into the pooled votes, and their weights: for each row of cells, then each column."""


def placement_of(lattice: Lattice, pool: int, radius: float) -> Placement:
    """Place `lattice`, with one more cell on every side, under tents of `radius` cells."""
    step = lattice.step / pool
    return lattice.x / pool - step, lattice.y / pool - step, step, max(radius * step, 1.0)


@inlined
def taps_for(pooled: Array, placement: Placement, rows: int, cols: int) -> Taps:
    """Return the filter taps that resample `pooled` to `rows` by `cols` cells."""
    (height, width, channels), (x, y, step, reach) = pooled.shape, placement
    row_at, row_weight = _taps(y, step, reach, rows, height, width * channels)
    col_at, col_weight = _taps(x, step, reach, cols, width, channels)
    return row_at, row_weight, col_at, col_weight


@kernel
def _taps(
    start: float, step: float, reach: float, count: int, limit: int, stride: int
) -> tuple[Array, Array]:
    """Return (count, taps) offsets into the source, and weights, for `count` cells on an axis."""
    taps = math.ceil(2 * reach)
    offsets, weights = np.empty((count, taps), np.intp), np.empty((count, taps), np.float32)
    for cell in range(count):
        centre = start + (cell + 0.5) * step - 0.5
        first = math.floor(centre - reach) + 1
        mass = 0.0
        for tap in range(taps):
            mass += max(0.0, reach - abs(first + tap - centre))
        for tap in range(taps):
            offsets[cell, tap] = min(max(first + tap, 0), limit - 1) * stride
            weights[cell, tap] = max(0.0, reach - abs(first + tap - centre)) / mass
    return offsets, weights


@helper
def resample_row(pooled: Array, plan: Taps, row: int, line: Array, cells: Array, at: int) -> None:
    """Write a row of (cols, channels) means to `cells`, from `at`. There are 16 to 20 channels.

    `line` is scratch space for a row of `pooled`.
    """
    row_at, row_weight, col_at, col_weight = plan
    (cols, taps), channels = col_at.shape, pooled.shape[2]
    start, end = col_at[0, 0], col_at[cols - 1, taps - 1] + channels
    fours = end - (end - start) % (4 * LANES)
    used_taps = taps - (row_weight[row, taps - 1] == 0)
    for i in range(start, fours, 4 * LANES):
        a = b = c = d = simd.floats(0)
        for tap in range(used_taps):
            source, weight = row_at[row, tap] + i, row_weight[row, tap]
            a += simd.load(pooled, source) * weight
            b += simd.load(pooled, source + LANES) * weight
            c += simd.load(pooled, source + 2 * LANES) * weight
            d += simd.load(pooled, source + 3 * LANES) * weight
        simd.store(line, i, a)
        simd.store(line, i + LANES, b)
        simd.store(line, i + 2 * LANES, c)
        simd.store(line, i + 3 * LANES, d)
    for i in range(fours, end, QUAD):
        a4 = simd.quad(0)
        for tap in range(taps):
            a4 += simd.load_quad(pooled, row_at[row, tap] + i) * row_weight[row, tap]
        simd.store(line, i, a4)
    # Two cells are summed at once, because a single sum would wait for its own previous addition.
    tail = channels - QUAD
    for first in range(0, cols, 2):
        second = min(first + 1, cols - 1)
        left, right = np.uintp(first), np.uintp(second)
        a = b = simd.floats(0)
        a4 = b4 = simd.quad(0)
        for tap in range(taps):
            a += simd.load(line, col_at[left, tap]) * col_weight[left, tap]
            a4 += simd.load_quad(line, col_at[left, tap] + tail) * col_weight[left, tap]
            b += simd.load(line, col_at[right, tap]) * col_weight[right, tap]
            b4 += simd.load_quad(line, col_at[right, tap] + tail) * col_weight[right, tap]
        simd.store(cells, at + first * channels, a)
        simd.store(cells, at + first * channels + tail, a4)
        simd.store(cells, at + second * channels, b)
        simd.store(cells, at + second * channels + tail, b4)
