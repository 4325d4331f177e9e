"""Gradients, and their votes summed in small squares of pixels.

A pixel's gradient is the [-1, 0, 1] difference of its strongest colour channel. Its angle picks a
row of a table of votes, one column per channel, so one multiply-add of vectors bins a pixel into
every orientation at once, with linear interpolation between bins.
"""

import math
from functools import cache

import numpy as np

from detector.core import simd
from detector.core.arrays import Array, Pixels
from detector.core.jit import bare_kernel, helper, inlined
from detector.core.simd import LANES, QUAD

ANGLES = 144  # The rows of a vote table: 2.5 degrees each, and a multiple of every bin count.
SPAN = 512  # holds every difference of two bytes


def orientation_votes(bins: int, signed: bool) -> Array:
    """Return the (ANGLES, bins) shares of each angle's vote. Bin 0 is a gradient along +x."""
    position = np.arange(ANGLES)[:, None] * bins * (1 if signed else 2) / ANGLES
    distance = (position - np.arange(bins) + bins / 2) % bins - bins / 2
    return np.asarray(np.maximum(0, 1 - np.abs(distance)))


def mirrored_bins(bins: int, signed: bool) -> Array:
    """Return the bin that each bin of `orientation_votes` becomes when x is reversed."""
    return ((bins // 2 if signed else 0) - np.arange(bins)) % bins


def vote_table(*columns: Array) -> Array:
    """Stack the columns side by side, and pad them with zeros to 16 or to 20."""
    votes = np.hstack(columns)
    width = LANES if votes.shape[1] <= LANES else LANES + QUAD
    table = simd.aligned(ANGLES * width).reshape(ANGLES, width)
    table[:] = np.pad(votes, ((0, 0), (0, width - votes.shape[1])))
    return np.asarray(table)


def pooled_votes(image: Pixels, pool: int, votes: Array, colour: bool = False) -> Array:
    """Return the mean votes in squares of `pool` pixels, as (rows, cols, table width).

    With `colour`, the last three channels hold mean brightness, red - green and blue - yellow.
    """
    rows, cols, channels = -(-len(image) // pool), -(-image.shape[1] // pool), votes.shape[1]
    cells: Array = simd.aligned(rows * cols * channels).reshape(rows, cols, channels)
    planes, band = np.empty((3, 3, cols * pool + 2), np.float32), (pool, cols * pool)
    sums = np.zeros(planes.shape[1:], np.float32) if colour else None
    gradients = np.empty(band, np.float32), np.empty(band, np.uint32)
    if cells.size:
        # A tuple's length is a constant to numba, so the loops over a square are unrolled.
        _pool_votes(_rows_of(image), (0,) * pool, _angles(), votes, planes, *gradients, sums, cells)
    return cells


def smoothed(image: Pixels) -> Pixels:
    """Blur an image as `cv2.GaussianBlur` does at 3x3, in a fifth of its time."""
    result, sums = np.empty_like(image, order="C"), np.empty(3 * image.shape[1] + 6, np.uint16)
    _smooth(_rows_of(image), sums, result.reshape(len(image), -1))
    return result


@cache
def _angles() -> Array:
    """Return the nearest of the `ANGLES` to every gradient, by dy and then dx, from -256."""
    steps = np.arange(SPAN) - SPAN // 2
    turns = np.arctan2(steps[:, None], steps) / (2 * np.pi)
    return np.asarray(np.rint(turns * ANGLES).astype(int) % ANGLES, np.uint8).ravel()


def _rows_of(image: Pixels) -> Array:
    flat = image.reshape(len(image), -1)
    flat.flags.writeable = False  # so that numba compiles one signature for any caller's array
    return flat


@bare_kernel
def _smooth(image: Array, sums: Array, result: Array) -> None:
    last, length = len(image) - 1, image.shape[1]
    inner = 3 * (length > 3)
    for y in range(last + 1):
        above = np.uintp(abs(y - 1) * (last > 0))
        below = np.uintp(abs(last - abs(last - y - 1)) * (last > 0))
        for x in range(length):
            sums[x + 3] = image[above, x] + 2 * image[y, x] + image[below, x]
        for c in range(3):
            sums[c], sums[length + 3 + c] = sums[3 + inner + c], sums[length - inner + c]
        for x in range(length):
            result[y, x] = np.uint16(sums[x] + 2 * sums[x + 3] + sums[x + 6] + 8) >> 4


@bare_kernel
def _pool_votes(
    image: Array,
    side: tuple[int, ...],
    angles: Array,
    votes: Array,
    planes: Array,
    magnitude: Array,
    gradient: Array,
    sums: Array | None,
    cells: Array,
) -> None:
    """`planes` is a ring of three rows of pixels, each split by colour."""
    pool, last = len(side), len(image) - 1
    for y in range(-2, len(cells) * pool):
        above, here, below = planes[(y + 2) % 3], planes[y % 3], planes[(y + 1) % 3]
        _split_colours(image[min(max(y + 1, 0), last)], below)
        if y < 0:
            continue
        row, line = y // pool, y % pool
        _row_gradients(above, here, below, magnitude[line], gradient[line])
        if sums is not None:
            for c in range(3):
                for x in range(sums.shape[1]):
                    sums[c, x] = here[c, x] + (sums[c, x] if line else np.float32(0))
        if line == pool - 1:
            _add_votes(magnitude, gradient, side, angles, votes, cells[row])
            if sums is not None:
                _add_colours(sums, pool, cells[row])


@helper
def _split_colours(pixels: Array, planes: Array) -> None:
    """Split a row of RGBRGB... into (3, 1 + width + spare) planes, repeating the end pixels."""
    width = len(pixels) // 3
    for x in range(width):
        planes[0, x + 1] = pixels[3 * x]
        planes[1, x + 1] = pixels[3 * x + 1]
        planes[2, x + 1] = pixels[3 * x + 2]
    for c in range(3):
        planes[c, 0] = planes[c, 1]
        for x in range(width + 1, planes.shape[1]):
            planes[c, x] = planes[c, width]


@inlined
def strongest(above: Array, here: Array, below: Array, x: int) -> tuple[float, float, float]:
    """Return dx, dy and the magnitude of a pixel's gradient. Each row is (3, 1 + width + 1)."""
    dx = dy = best = np.float32(0)
    for c in range(3):
        across, down = here[c, x + 2] - here[c, x], below[c, x + 1] - above[c, x + 1]
        energy = across * across + down * down
        if c == 0 or energy > best:
            dx, dy, best = across, down, energy
    return dx, dy, math.sqrt(best)  # type: ignore[return-value]


@helper
def _row_gradients(
    above: Array, here: Array, below: Array, magnitude: Array, gradient: Array
) -> None:
    """Write the magnitudes of the middle row's gradients, and their places in `_angles`."""
    for x in range(len(magnitude)):
        dx, dy, magnitude[x] = strongest(above, here, below, x)
        gradient[x] = np.int32(dy * np.float32(SPAN) + dx + np.float32((SPAN + 1) * SPAN // 2))


@helper
def _add_votes(
    magnitude: Array,
    gradient: Array,
    side: tuple[int, ...],
    angles: Array,
    votes: Array,
    cells: Array,
) -> None:
    """Pool (pool, width) gradients into a row of (cols, channels) mean votes."""
    pool, channels = len(side), votes.shape[1]
    share = np.float32(1 / (pool * pool))
    for col in range(len(cells)):
        low, high = simd.floats(0), simd.quad(0)
        for line in range(pool):
            for k in range(pool):
                x = np.uintp(col * pool + k)
                at = angles[gradient[line, x]] * channels
                low += simd.load(votes, at) * magnitude[line, x]
                high += simd.load_quad(votes, at + channels - QUAD) * magnitude[line, x]
        simd.store(cells, col * channels, low * share)
        simd.store(cells, (col + 1) * channels - QUAD, high * share)


@helper
def _add_colours(sums: Array, pool: int, cells: Array) -> None:
    """Write mean brightness and two opponent colours to the last three channels of each cell."""
    share = np.float32(1 / (pool * pool))
    for col in range(len(cells)):
        red = green = blue = np.float32(0)
        for k in range(pool):
            x = np.uintp(col * pool + k + 1)
            red, green, blue = red + sums[0, x], green + sums[1, x], blue + sums[2, x]
        cells[col, -3] = (red + green + green + blue) * np.float32(0.25) * share
        cells[col, -2] = (red - green) * share
        cells[col, -1] = (blue - (red + green) * np.float32(0.5)) * share
