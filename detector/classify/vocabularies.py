"""Descriptors built on local features and a vocabulary learned from the training images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from detector.classify.descriptors import Descriptor, grey_within, root_shares
from detector.core.arrays import Array, Pixels
from detector.features.extractor import resize_to
from detector.features.hog import Hog

# Larger vocabularies and more levels tell more apart, but make longer and sparser histograms.
TEXTONS = 512
WORDS = 400
SPATIAL_LEVELS = 3
_SAMPLE = 40_000  # A vocabulary is learned from about this many local features, to bound the time.
_ROUNDS = 8  # of k-means
_POINTS_AT_ONCE = 256  # whose distances stay in cache


def _sampled(images: Sequence[Pixels], local: Callable[[Pixels], Array], seed: int) -> Array:
    rng, each = np.random.default_rng(seed), _SAMPLE // len(images) + 1
    grids = map(local, images)
    return np.concatenate([rng.choice(grid.reshape(-1, grid.shape[-1]), each) for grid in grids])


def _k_means(points: Array, count: int, seed: int) -> Array:
    """Cluster by Lloyd's algorithm. A centre that no point is nearest to stays where it is."""
    from scipy.sparse import csr_array

    centres = np.random.default_rng(seed).choice(points, count, replace=False)
    for _ in range(_ROUNDS):
        nearest, ones = _nearest(points, centres), np.ones(len(points), np.float32)
        members = csr_array((ones, (nearest, np.arange(len(points)))), (count, len(points)))
        sizes = np.bincount(nearest, minlength=count)[:, None]
        np.divide(members @ points, sizes, out=centres, where=sizes > 0)
    return np.asarray(centres, np.float32)


def _nearest(points: Array, centres: Array) -> Array:
    """Return the index of the nearest centre for each point, in the points' own layout."""
    rows = points.reshape(-1, centres.shape[1])
    rows = np.column_stack([rows, np.ones(len(rows), rows.dtype)])
    columns = np.vstack([centres.T, (centres**2).sum(axis=1) / -2])
    parts = np.split(rows, range(_POINTS_AT_ONCE, len(rows), _POINTS_AT_ONCE))
    nearest = np.concatenate([(part @ columns).argmax(axis=1) for part in parts])
    return nearest.reshape(points.shape[:-1])


@cache
def _filter_bank() -> list[Array]:
    """Return edge and bar filters at 6 orientations, and a spot filter, each at 2 scales."""
    y, x = np.mgrid[-5:6, -5:6]
    filters = []
    for sigma in (0.8, 1.5):
        for angle in np.arange(6) * np.pi / 6:
            across = (x * np.cos(angle) + y * np.sin(angle)) / sigma
            along = (y * np.cos(angle) - x * np.sin(angle)) / (2 * sigma)
            bell = np.exp(-(across**2 + along**2) / 2)
            filters += [across * bell, (across**2 - 1) * bell]
        reach = (x**2 + y**2) / sigma**2
        filters.append((reach - 2) * np.exp(-reach / 2))
    centred = [each - each.mean() for each in filters]
    return [(each / np.abs(each).sum()).astype(np.float32).ravel() for each in centred]


def _responses(pixels: Pixels) -> Array:
    """Return (rows, cols, filters) responses at about 4,000 points, compressed by Weber's law."""
    grey = np.pad(grey_within(pixels, 256).astype(np.float32) / 255, 5, "symmetric")
    stride = max(round(np.sqrt(grey.size / 4000)), 1)
    patches = sliding_window_view(grey, (11, 11))[::stride, ::stride]
    responses = patches.reshape(*patches.shape[:2], -1) @ np.transpose(_filter_bank())
    strength = np.linalg.norm(responses, axis=2, keepdims=True) + 1e-6
    return np.asarray(responses * (np.log1p(strength / 0.03) / strength), np.float32)


def local_hog(pixels: Pixels) -> Array:
    """Return (rows, cols, 128) overlapping 2 x 2 blocks of HOG, on at most 32 cells per side."""
    cell = 8 if max(pixels.shape[:2]) >= 128 else 4
    scale = min(1, 32 * cell / max(pixels.shape[:2]))
    width, height = (max(round(side * scale), 5 * cell) for side in pixels.shape[1::-1])
    squares = sliding_window_view(Hog(cell)(resize_to(pixels, width, height)), (2, 2), axis=(0, 1))
    return squares.reshape(*squares.shape[:2], -1)


@dataclass(frozen=True, eq=False)
class TextonHistogram(Descriptor):
    """A histogram of textons, which are clusters of a filter bank's responses."""

    textons: Array

    @classmethod
    def learn(cls, images: Sequence[Pixels], seed: int) -> Self:
        return cls(_k_means(_sampled(images, _responses, seed), TEXTONS, seed))

    def __call__(self, pixels: Pixels) -> Array:
        nearest = _nearest(_responses(pixels), self.textons)
        return root_shares(np.bincount(nearest.ravel(), minlength=len(self.textons)))


def spatial_pyramid(words: Array, vocabulary: int, levels: int = SPATIAL_LEVELS) -> Array:
    """Return weighted histograms of a (rows, cols) map of words, on 1, 2, 4 ... cells per side.

    The intersection of two is the spatial pyramid match of Lazebnik, Schmid and Ponce (2006).
    """
    rows, cols = np.indices(words.shape)
    parts = []
    for level in range(levels):
        side = 2**level
        row = (2 * rows + 1) * side // (2 * words.shape[0])
        col = (2 * cols + 1) * side // (2 * words.shape[1])
        bins = (row * side + col) * vocabulary + words
        counts = np.bincount(bins.ravel(), minlength=side**2 * vocabulary)
        parts.append(counts / 2 ** (levels - max(level, 1)))
    return np.asarray(np.concatenate(parts) / words.size, np.float32)


@dataclass(frozen=True, eq=False)
class SpatialWords(Descriptor):
    """A spatial pyramid of visual words, which are clusters of local HOG features."""

    words: Array

    @classmethod
    def learn(cls, images: Sequence[Pixels], seed: int) -> Self:
        return cls(_k_means(_sampled(images, local_hog, seed), WORDS, seed))

    def __call__(self, pixels: Pixels) -> Array:
        return spatial_pyramid(_nearest(local_hog(pixels), self.words), len(self.words))


@dataclass(frozen=True, eq=False)
class LocalSet(Descriptor):
    """An unordered set of local HOG features for the pyramid match: 10 PCA components in 0..1."""

    projection: Array
    offset: Array

    @classmethod
    def learn(cls, images: Sequence[Pixels], seed: int) -> Self:
        from sklearn.decomposition import PCA

        points = _sampled(images, local_hog, seed)
        axes = PCA(10, random_state=seed).fit(points).components_.T
        projection = axes / max(4 * (points @ axes).std(axis=0).max(), 1e-6)
        # The mean is put off centre, so that the coarsest cut misses the densest points.
        return cls(projection, 0.41 - points.mean(axis=0) @ projection)

    def __call__(self, pixels: Pixels) -> Array:
        squares = local_hog(pixels)
        stride = 2 if max(squares.shape[:2]) > 16 else 1
        points = squares[::stride, ::stride].reshape(-1, squares.shape[2])
        return np.asarray(points @ self.projection + self.offset)
