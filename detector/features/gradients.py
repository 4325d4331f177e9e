"""Gradients, and their votes summed in small squares of pixels.

A pixel's gradient is the [-1, 0, 1] difference of its strongest colour channel. Its angle picks a
row of a table of votes, one column per channel, so one multiply-add of vectors bins a pixel into
every orientation at once, with linear interpolation between bins.
"""

import math

import numpy as np

from detector.core import simd
from detector.core.arrays import Array, Pixels
from detector.core.jit import kernel
from detector.core.simd import LANES

ANGLES = 144  # The rows of a vote table: 2.5 degrees each, and a multiple of every bin count.


def orientation_votes(bins: int, signed: bool) -> Array:
    """Return the (ANGLES, bins) shares of each angle's vote. Bin 0 is a gradient along +x."""
    position = np.arange(ANGLES)[:, None] * bins * (1 if signed else 2) / ANGLES
    distance = (position - np.arange(bins) + bins / 2) % bins - bins / 2
    return np.asarray(np.maximum(0, 1 - np.abs(distance)))


def mirrored_bins(bins: int, signed: bool) -> Array:
    """Return the bin that each bin of `orientation_votes` becomes when x is reversed."""
    return ((bins // 2 if signed else 0) - np.arange(bins)) % bins


def vote_table(*columns: Array) -> Array:
    """Stack the columns side by side, and pad them with zeros to whole vectors."""
    votes = np.hstack(columns)
    return np.pad(votes, ((0, 0), (0, -votes.shape[1] % LANES))).astype(np.float32)


def pooled_votes(image: Pixels, pool: int, votes: Array, colour: bool = False) -> Array:
    """Return the mean votes in squares of `pool` pixels, as (rows, cols, table width).

    With `colour`, the last three channels hold mean brightness, red - green and blue - yellow.
    """
    return _pool_votes(_rows_of(image), pool, votes, colour)


def smoothed(image: Pixels) -> Pixels:
    """Blur an image as `cv2.GaussianBlur` does at 3x3, in a fifth of its time."""
    _smooth(_rows_of(image), (result := np.empty_like(image, order="C")).reshape(len(image), -1))
    return result


def _rows_of(image: Pixels) -> Array:
    flat = image.reshape(len(image), -1)
    flat.flags.writeable = False  # so that numba compiles one signature for any caller's array
    return flat


@kernel
def _smooth(image: Array, result: Array) -> None:
    last, length = len(image) - 1, image.shape[1]
    sums, inner = np.empty(length + 6, np.uint16), 3 * (length > 3)
    for y in range(last + 1):
        above = np.uintp(min(abs(y - 1), last))
        below = np.uintp(abs(last - abs(last - y - 1)) * (last > 0))
        for x in range(length):
            sums[x + 3] = image[above, x] + 2 * image[y, x] + image[below, x]
        for c in range(3):
            sums[c], sums[length + 3 + c] = sums[3 + inner + c], sums[length - inner + c]
        for x in range(length):
            result[y, x] = np.uint16(sums[x] + 2 * sums[x + 3] + sums[x + 6] + 8) >> 4


@kernel
def _pool_votes(image: Array, pool: int, table: Array, colour: bool) -> Array:
    rows, cols, last = -(-len(image) // pool), -(-image.shape[1] // (3 * pool)), len(image) - 1
    width, channels = cols * pool, table.shape[1]
    cells = simd.aligned(rows * cols * channels).reshape(rows, cols, channels)
    votes = simd.aligned(table.size).reshape(table.shape)
    for i in range(0, table.size, LANES):
        simd.store(votes, i, simd.load(table, i))
    planes = np.empty((3, 3, width + 2), np.float32)  # a ring of three rows, each split by colour
    sums = np.empty((3, width + 2), np.float32)
    magnitude, angle = np.empty((pool, width), np.float32), np.empty((pool, width), np.float32)
    _split_colours(image[0], planes[0])
    _split_colours(image[0], planes[2])
    for row in range(len(cells)):
        sums.fill(0)
        for line in range(pool):
            y = row * pool + line
            above, here, below = planes[(y + 2) % 3], planes[y % 3], planes[(y + 1) % 3]
            _split_colours(image[min(y + 1, last)], below)
            row_gradients(above, here, below, magnitude[line], angle[line])
            if colour:
                for c in range(3):
                    for x in range(sums.shape[1]):
                        sums[c, x] += here[c, x]
        _add_votes(magnitude, angle, votes, cells[row])
        if colour:
            _add_colours(sums, pool, cells[row])
    return cells


@kernel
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


@kernel
def row_gradients(above: Array, here: Array, below: Array, magnitude: Array, angle: Array) -> None:
    """Write the magnitudes and angles, in turns (0..1), of the middle of three pixel rows.

    Each row is (3, width + 2).
    """
    real = np.float32
    for x in range(len(magnitude)):
        dx, dy, best = real(0), real(0), real(0)
        for c in range(3):
            across, down = here[c, x + 2] - here[c, x], below[c, x + 1] - above[c, x + 1]
            energy = across * across + down * down
            if energy > best:
                dx, dy, best = across, down, energy
        steep = abs(dy) > abs(dx)
        t = (abs(dx) if steep else abs(dy)) / ((abs(dy) if steep else abs(dx)) + real(1e-12))
        s = t * t  # an odd polynomial for atan(t) / 2 pi on 0..1, good to 1e-4 radians
        turn = t * (
            real(0.1590298) + s * (real(-0.051117) + s * (real(0.0232786) - s * real(0.0062049)))
        )
        turn = real(0.25) - turn if steep else turn
        turn = real(0.5) - turn if dx < 0 else turn
        angle[x] = real(1) - turn if dy < 0 else turn
        magnitude[x] = math.sqrt(best)


@kernel
def _add_votes(magnitude: Array, angle: Array, votes: Array, cells: Array) -> None:
    """Pool (pool, width) gradients into a row of (cols, channels) mean votes. Overwrite `angle`."""
    pool, width = magnitude.shape
    channels = votes.shape[1]
    vote_at = angle.view(np.uint32)
    for line in range(pool):
        for x in range(width):
            nearest = np.int32(angle[line, x] * np.float32(ANGLES) + np.float32(0.5))
            vote_at[line, x] = np.int32(nearest * channels) if nearest < ANGLES else np.int32(0)
    share = np.float32(1 / (pool * pool))
    for col in range(len(cells)):
        low = high = simd.floats(0)
        for line in range(pool):
            for k in range(pool):
                at = np.uintp(col * pool + k)
                low += simd.load(votes, vote_at[line, at]) * magnitude[line, at]
                if channels > LANES:
                    high += simd.load(votes, vote_at[line, at] + LANES) * magnitude[line, at]
        simd.store(cells, col * channels, low * share)
        if channels > LANES:
            simd.store(cells, col * channels + LANES, high * share)


@kernel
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
