"""Global descriptors, each of which turns a whole image into one vector for a classifier."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import ClassVar, Self

import cv2
import numpy as np

from detector.core.arrays import Array, Pixels
from detector.features.extractor import resize_to
from detector.features.hog import Hog
from detector.features.pixels import equalise
from detector.models.network.backbone import Backbone
from detector.models.network.graph import Compiled, Graph, Program


@dataclass(frozen=True, eq=False)
class Descriptor(ABC):
    """A descriptor turns an image into features. All images given to it have the same size."""

    @classmethod
    def learn(cls, images: Sequence[Pixels], seed: int) -> Self:
        """Return the descriptor, with any vocabulary that it needs learned from `images`."""
        return cls()

    @abstractmethod
    def __call__(self, pixels: Pixels) -> Array: ...


def grey_within(pixels: Pixels, side: int) -> Array:
    """Return the image in grey, shrunk if necessary so that no side is over `side` pixels."""
    scale = min(1, side / max(pixels.shape[:2]))
    width, height = (round(n * scale) for n in pixels.shape[1::-1])
    return resize_to(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), width, height)


def root_shares(counts: Array) -> Array:
    """Normalise a histogram and take its root, so that Euclidean distance is Hellinger's."""
    return np.asarray(np.sqrt(counts.ravel() / max(counts.sum(), 1e-9)), np.float32)


@dataclass(frozen=True, eq=False)
class NetworkMeans(Compiled, Descriptor):
    """The mean of each channel of a pretrained network's last map, scaled to unit length."""

    network: Backbone

    # The shorter side is raised to the first of these sizes; no side may exceed the second.
    SIDES: ClassVar = 96, 256

    def __call__(self, pixels: Pixels) -> Array:
        size = np.array(pixels.shape[1::-1])
        size = (size * max(self.SIDES[0] / size.min(), 1)).round().clip(0, self.SIDES[1])
        means = self._program(resize_to(pixels, *size.astype(int).tolist())[None])[0].ravel()
        return np.asarray(means / max(np.linalg.norm(means), 1e-9), np.float32)

    @cached_property
    def _program(self) -> Program:
        graph = Graph()
        return graph.compile([graph.add("GlobalAveragePool", graph.maps(self.network)[-1])])


class HogCells(Descriptor):
    """The HOG features of the image, on a grid of about 64 cells."""

    def __call__(self, pixels: Pixels) -> Array:
        height, width = pixels.shape[:2]
        step = math.sqrt(width * height / 64)
        cell = 2 * int(np.clip(round(step / 2), 2, 8))
        cols, rows = max(round(width / step), 1), max(round(height / step), 1)
        return Hog(cell)(resize_to(pixels, cols * cell, rows * cell)).ravel().copy()


class EqualisedPixels(Descriptor):
    """The histogram-equalised grey pixels of a thumbnail of at most 24 pixels per side."""

    def __call__(self, pixels: Pixels) -> Array:
        return np.asarray(equalise(grey_within(pixels, 24)[None])[0])


class LabHistogram(Descriptor):
    """A colour histogram with 4 x 14 x 14 bins of L*, a* and b*."""

    def __call__(self, pixels: Pixels) -> Array:
        lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB).reshape(-1, 3).astype(np.intp)
        light, colour = lab[:, 0] // 64, ((lab[:, 1:] - 128 + 91) // 14).clip(0, 13)
        bins = (light * 14 + colour[:, 0]) * 14 + colour[:, 1]
        return root_shares(np.bincount(bins, minlength=784))


class LineHistogram(Descriptor):
    """Histograms of straight segments: by angle in the upper and lower half, and by length.

    Each segment votes with its length.
    """

    def __call__(self, pixels: Pixels) -> Array:
        grey = grey_within(pixels, 256)
        side = max(grey.shape)
        edges = cv2.Canny(cv2.GaussianBlur(grey, (0, 0), 1.2), 40, 100)
        least = max(side // 20, 4)
        found = cv2.HoughLinesP(edges, 1, np.pi / 90, least, minLineLength=least, maxLineGap=1)
        x1, y1, x2, y2 = np.reshape([] if found is None else found, (-1, 4)).T
        length = np.hypot(x2 - x1, y2 - y1) / side
        angle = np.rint(np.arctan2(y2 - y1, x2 - x1) / np.pi * 18).astype(int) % 18
        by_angle = np.bincount(angle + 18 * (y1 + y2 > len(grey)), length, 36)
        by_length = np.bincount((2 * np.log2(length * 20)).clip(0, 7).astype(int), length, 8)
        return np.asarray(np.sqrt(np.r_[by_angle, by_length]), np.float32)


class Gist(Descriptor):
    """The spatial envelope of Oliva and Torralba (2001).

    It is Gabor energy on a 4 x 4 grid, after whitening and local contrast normalisation.
    """

    def __call__(self, pixels: Pixels) -> Array:
        from scipy import fft

        side = int(np.clip(max(pixels.shape[:2]) // 32 * 32, 32, 128))
        grey = np.log1p(resize_to(grey_within(pixels, 256), side, side).astype(np.float32))
        detail = grey - cv2.GaussianBlur(grey, (0, 0), side / 24)
        detail = detail / (0.2 + np.sqrt(cv2.GaussianBlur(detail * detail, (0, 0), side / 24)))
        rim = side // 8  # this padding keeps the FFT from wrapping one edge round to the other
        padded = np.pad(detail, rim, "symmetric")
        spectrum, blocks = fft.fft2(padded).ravel(), []
        for stride, frequencies, weights in _bands(side, len(padded)):
            inner, cell = slice(rim // stride, -rim // stride), side // 4 // stride
            energy = np.abs(fft.ifft2(spectrum[frequencies] * weights)[:, inner, inner])
            rows = energy.reshape(-1, 4, cell, 4 * cell).mean(axis=2)
            blocks.append(rows.reshape(-1, cell).mean(axis=1))
        return np.asarray(np.sqrt(np.concatenate(blocks)), np.float32)


@cache
def _bands(side: int, padded: int) -> list[tuple[int, Array, Array]]:
    """Return a stride for each scale, and the frequencies and weights of its filters.

    A filter passes a narrow band, so its energy changes slowly, and is computed only at the middle
    of each stride. Of the frequencies that then coincide, each filter keeps its strongest.
    """
    bands, waves = [], np.fft.fftfreq(padded)
    for filters, most in zip(np.split(_gabors(padded), 4), (2, 2, 4, 4), strict=True):
        stride = max(most * side // 128, 1)
        size, shift = padded // stride, np.exp(1j * np.pi * waves * (stride - 1)) / stride
        squares = np.arange(padded**2).reshape(stride, size, stride, size)
        alike, flat = squares.swapaxes(1, 2).reshape(-1, size**2), filters.reshape(8, -1)
        kept = alike[flat[:, alike].argmax(axis=1), np.arange(size**2)]
        weights = np.take_along_axis(flat, kept, 1) * np.outer(shift, shift).ravel()[kept]
        shape = 8, size, size
        bands.append((stride, kept.reshape(shape), weights.reshape(shape).astype(np.complex64)))
    return bands


def _gabors(side: int) -> Array:
    """Return the Gabor transfer functions, as (4 scales x 8 orientations, side, side)."""
    fy, fx = np.meshgrid(np.fft.fftfreq(side), np.fft.fftfreq(side), indexing="ij")
    radius, angle = np.hypot(fx, fy), np.arctan2(fy, fx)
    filters = []
    for scale, orientation in np.ndindex(4, 8):
        off_angle = (angle - np.pi * orientation / 8 + np.pi) % (2 * np.pi) - np.pi
        off_radius = radius / (0.3 / 1.85**scale) - 1
        filters.append(np.exp(-3.5 * off_radius**2 - 2 * np.pi * off_angle**2))
    return np.array(filters, np.float32)
