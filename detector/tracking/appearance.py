"""A box's appearance: histograms of brightness and two opponent colours, in horizontal stripes."""

import numpy as np

from detector.core.arrays import Array, Boxes, Pixels
from detector.core.jit import small_kernel

STRIPES, BINS = 6, 9
ROWS, COLS = 24, 12  # The grid of pixels that is sampled. More would be steadier, but slower.
SIZE = STRIPES * 3 * BINS
CHROMA_RANGE = 0.8  # The range of a colour difference over the brightness that the bins cover.
DARK = 30  # These grey levels are added to that brightness, so that noise in black has no colour.
# The middle of a box is the object, and its sides are mostly background.
_COLUMN_WEIGHTS = np.exp(-0.5 * (((np.arange(COLS) + 0.5) / COLS - 0.5) / 0.2) ** 2)

NEUTRAL_DISTANCE = 0.08  # This squared Hellinger distance is neither for nor against a match.
NOISE_DISTANCE = 0.01  # A distance under this is noise.
GREATEST_SIMILARITY = np.log((NEUTRAL_DISTANCE + NOISE_DISTANCE) / NOISE_DISTANCE)


def describe(pixels: Pixels | None, boxes: Boxes) -> Array:
    """Return (n, SIZE) rows of unit length, whose dot product is the Bhattacharyya coefficient."""
    if pixels is None:
        return np.zeros((len(boxes), SIZE), np.float32)
    counts = np.zeros((len(boxes), STRIPES + 1, 3, BINS + 1), np.float32)
    _vote(pixels, boxes, _COLUMN_WEIGHTS, counts)
    return unit(np.sqrt(counts[:, :STRIPES, :, :BINS]).reshape(len(boxes), SIZE))


def unit(appearances: Array) -> Array:
    """Scale rows to unit length. Rows of zeros, which stand for an unknown appearance, stay so."""
    lengths = np.sqrt((appearances * appearances).sum(axis=-1, keepdims=True))
    return np.asarray(appearances / (lengths + 1e-9))


def similarity(a: Array, b: Array) -> Array:
    """Score each pair of rows: above 0 if they suggest one object, and 0 if either is unknown."""
    shared = np.einsum("ij,ij->i", a, b)
    ratio = (NEUTRAL_DISTANCE + NOISE_DISTANCE) / (1 + NOISE_DISTANCE - shared)
    return np.where(shared > 0, np.log(ratio), 0)


@small_kernel
def _vote(pixels: Pixels, boxes: Boxes, column_weights: Array, counts: Array) -> None:
    """Add each box's sampled pixels to `counts`, each shared between two stripes and two bins."""
    height, width = pixels.shape[:2]
    for n in range(len(boxes)):
        x1, y1, x2, y2 = boxes[n, 0], boxes[n, 1], boxes[n, 2], boxes[n, 3]
        for row in range(ROWS):
            y = min(max(int(y1 + (row + 0.5) / ROWS * (y2 - y1)), 0), height - 1)
            down = min(max((row + 0.5) / ROWS * STRIPES - 0.5, 0.0), STRIPES - 1.0)
            stripe, lower = int(down), down - int(down)
            for col in range(COLS):
                x = min(max(int(x1 + (col + 0.5) / COLS * (x2 - x1)), 0), width - 1)
                red, green = np.float64(pixels[y, x, 0]), np.float64(pixels[y, x, 1])
                blue = np.float64(pixels[y, x, 2])
                grey = (red + green + blue) / 3
                gain = 1 / ((grey + DARK) * CHROMA_RANGE)
                shares = (
                    np.sqrt(grey / 255),
                    0.5 + (red - green) * gain,
                    0.5 + ((red + green) / 2 - blue) * gain,
                )
                for channel in range(3):
                    position = min(max(shares[channel], 0.0), 1.0) * (BINS - 1)
                    left = int(position)
                    right = (position - left) * column_weights[col]
                    rest = column_weights[col] - right
                    counts[n, stripe, channel, left] += rest * (1 - lower)
                    counts[n, stripe, channel, left + 1] += right * (1 - lower)
                    counts[n, stripe + 1, channel, left] += rest * lower
                    counts[n, stripe + 1, channel, left + 1] += right * lower
