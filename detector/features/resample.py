"""Pooled votes to the cells of any nearby scale.

Votes are linear, so resampling them before normalisation stands in for resizing the image and
taking gradients again. The filter is a tent, which is also HOG's bilinear vote between cells.
"""

import math

import numpy as np

from detector.core import simd
from detector.core.arrays import Array
from detector.core.jit import kernel
from detector.core.simd import LANES
from detector.features.extractor import Lattice


def resample(pooled: Array, pool: int, lattice: Lattice, radius: float) -> Array:
    """(lattice.rows, lattice.cols, channels) means under tents of `radius` cells."""
    _, width, channels = pooled.shape
    size = lattice.rows * lattice.cols * channels
    memory = simd.aligned(size + width * channels, np.float32)
    cells = memory[:size].reshape(lattice.rows, lattice.cols, channels)
    step = lattice.step / pool
    reach = max(radius * step, 1.0)
    _resample(pooled, lattice.x / pool, lattice.y / pool, step, reach, memory[size:], cells)
    return cells


@kernel
def _taps(
    start: float, step: float, reach: float, count: int, limit: int, stride: int
) -> tuple[Array, Array]:
    """For `count` cells along an axis: (count, taps) offsets into the source, and weights."""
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


@kernel
def _resample(
    pooled: Array, x: float, y: float, step: float, reach: float, line: Array, cells: Array
) -> None:
    height, width, channels = pooled.shape
    rows, cols, _ = cells.shape
    row_at, row_weight = _taps(y, step, reach, rows, height, width * channels)
    col_at, col_weight = _taps(x, step, reach, cols, width, channels)
    taps, length = row_at.shape[1], width * channels
    fours = length - length % (4 * LANES)
    for row in range(rows):
        for i in range(0, fours, 4 * LANES):
            a = b = c = d = simd.floats(0)
            for tap in range(taps):
                at, weight = row_at[row, tap] + i, row_weight[row, tap]
                a += simd.load(pooled, at) * weight
                b += simd.load(pooled, at + LANES) * weight
                c += simd.load(pooled, at + 2 * LANES) * weight
                d += simd.load(pooled, at + 3 * LANES) * weight
            simd.store(line, i, a)
            simd.store(line, i + LANES, b)
            simd.store(line, i + 2 * LANES, c)
            simd.store(line, i + 3 * LANES, d)
        for i in range(fours, length, LANES):
            a = simd.floats(0)
            for tap in range(taps):
                a += simd.load(pooled, row_at[row, tap] + i) * row_weight[row, tap]
            simd.store(line, i, a)
        for lane in range(0, channels, LANES):
            for col in range(cols):
                a = simd.floats(0)
                for tap in range(taps):
                    a += simd.load(line, col_at[col, tap] + lane) * col_weight[col, tap]
                simd.store(cells, (row * cols + col) * channels + lane, a)
