"""A replacement for `cv2.HOGDescriptor`, as OpenCV 4 had it."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from detector.core.arrays import Array, Grid, Pixels
from detector.core.errors import DetectError
from detector.media.images import to_pixels
from detector.models.sliding.windows import whole_windows
from detector.models.store import load
from detector.opencv.conversion import to_opencv
from detector.opencv.settings import HogSettings, by_columns, read_settings, write_settings

Pair = Sequence[int] | None
Found = tuple[Array, Array] | tuple[tuple[()], tuple[()]]
"""Windows and their scores. As in OpenCV, it is two empty tuples when nothing is found."""

CLOSE = 0.2  # Rectangles are grouped if their edges differ by at most this share of their size.


class HOGDescriptor(HogSettings):
    """A HOG descriptor and linear detector with the interface of OpenCV 4's.

    It takes OpenCV's arguments: none, the name of a saved file, or the settings (`winSize`,
    `blockSize`, `blockStride`, `cellSize`, `nbins` and so on). Images are BGR or grey uint8 arrays.

    >>> hog = HOGDescriptor()
    >>> hog.setSVMDetector(HOGDescriptor.getDefaultPeopleDetector())
    >>> rects, weights = hog.detectMultiScale(cv2.imread("photo.jpg"), winStride=(8, 8))
    >>> len(rects) == len(weights)
    True
    """

    def __init__(self, *args: Any, **named: Any) -> None:
        named = {key.removeprefix("_"): value for key, value in named.items()}
        if len(args) == 1 and isinstance(args[0], str | os.PathLike):
            super().__init__(**vars(read_settings(Path(args[0]))))
        else:
            super().__init__(*args, **named or ({} if args else {"gammaCorrection": True}))
        self.extractor()

    @staticmethod
    def getDefaultPeopleDetector() -> Array:
        """Return our own weights and bias for the default 64x128 window, trained on INRIA.

        >>> HOGDescriptor.getDefaultPeopleDetector().shape
        (3781,)
        """
        return to_opencv(load("person-opencv")).svmDetector

    def setSVMDetector(self, svmdetector: ArrayLike) -> None:
        """Set the weights, in the order of `compute` and optionally followed by a bias."""
        self.svmDetector = np.array(svmdetector, np.float32).ravel()
        if len(self.svmDetector):
            self.linear()

    def load(self, filename: str | os.PathLike[str], objname: str = "") -> bool:
        """Read settings and weights from an XML or YAML file. Return False if there is no file.

        `objname` names the node to read, which is by default the first.
        """
        if not Path(filename).is_file():
            return False
        vars(self).update(vars(read_settings(Path(filename), objname)))
        return True

    def save(self, filename: str | os.PathLike[str], objname: str = "") -> None:
        """Write the settings and weights to an XML or YAML file, as the node `objname`."""
        write_settings(Path(filename), self, objname)

    def compute(
        self, img: Array, winStride: Pair = None, padding: Pair = None, locations: ArrayLike = ()
    ) -> Array:
        """Return the descriptors of the windows of `img`, end to end in one float32 vector.

        Windows lie `winStride` pixels apart (by default one cell) in the image with `padding` added
        on each side, unless `locations` gives their top left corners. Each pair is x and y.

        >>> HOGDescriptor().compute(np.zeros((128, 64), np.uint8)).shape
        (3780,)
        """
        pixels, size = _rgb(img), self.getDescriptorSize()
        corners, margin = self._corners(pixels, winStride, padding, locations)
        descriptors = np.zeros((len(corners), size), np.float32)
        order = by_columns(np.arange(size), self.window)
        for rows, grid, cells in self._grids(pixels, corners, margin):
            descriptors[rows] = whole_windows(grid, cells, self.window)[:, order]
        return descriptors.ravel()

    def detect(
        self,
        img: Array,
        hitThreshold: float = 0,
        winStride: Pair = None,
        padding: Pair = None,
        searchLocations: ArrayLike = (),
    ) -> Found:
        """Search one scale, and return the top left corners and scores of the windows found.

        A window is found if it scores at least `hitThreshold`. The other arguments choose the
        windows, as in `compute`.

        >>> hog = HOGDescriptor()
        >>> hog.setSVMDetector(HOGDescriptor.getDefaultPeopleDetector())
        >>> hog.detect(np.zeros((128, 64), np.uint8))
        ((), ())
        """
        return _as_found(*self._hits(_rgb(img), hitThreshold, winStride, padding, searchLocations))

    def detectMultiScale(
        self,
        img: Array,
        hitThreshold: float = 0,
        winStride: Pair = None,
        padding: Pair = None,
        scale: float = 1.05,
        groupThreshold: float = 2.0,
        useMeanshiftGrouping: bool = False,
        finalThreshold: float | None = None,
    ) -> Found:
        """Search all scales, and return grouped windows (x, y, width, height) and their scores.

        Each level is `scale` times smaller than the last, and is searched as in `detect`. A group
        needs more than `groupThreshold` windows, and 0 turns grouping off. `finalThreshold` is
        OpenCV 3's name for it. Grouping is always by overlap, whatever `useMeanshiftGrouping` says.

        >>> hog = HOGDescriptor()
        >>> hog.setSVMDetector(HOGDescriptor.getDefaultPeopleDetector())
        >>> hog.detectMultiScale(np.zeros((240, 320), np.uint8), scale=1.1)
        ((), ())
        """
        pixels = _rgb(img)
        size = np.array(pixels.shape[1::-1])
        factors = [scale**n for n in range(self.nlevels if scale > 1 else 1)]

        def level(factor: float) -> Array:
            shrunk = np.rint(size / factor).astype(int).tolist()
            small = cv2.resize(pixels, shrunk, interpolation=cv2.INTER_LINEAR_EXACT)
            small = np.asarray(small, np.uint8)
            corners, scores = self._hits(small, hitThreshold, winStride, padding, ())
            rects = np.hstack([corners, np.broadcast_to(self.winSize, corners.shape)])
            return np.column_stack([np.rint(rects * factor), scores])

        with ThreadPoolExecutor(max(cv2.getNumThreads(), 1)) as executor:
            fitting = [f for f in factors if (np.rint(size / f) >= self.winSize).all()]
            hits = np.concatenate([np.zeros((0, 5)), *executor.map(level, fitting)])
        least = groupThreshold if finalThreshold is None else finalThreshold
        rects, weights = group(hits[:, :4], hits[:, 4], int(least))
        low, high = rects[:, :2].clip(0, size), (rects[:, :2] + rects[:, 2:]).clip(0, size)
        visible = (high > low).all(axis=1)
        return _as_found(np.hstack([low, high - low])[visible], weights[visible])

    def _hits(
        self, pixels: Pixels, least: float, stride: Pair, padding: Pair, given: ArrayLike
    ) -> tuple[Array, Array]:
        corners, margin = self._corners(pixels, stride, padding, given)
        scores = np.full(len(corners), -np.inf)
        if len(self.svmDetector):
            linear = replace(self.linear(), reject_below=least - 1e-6)
            for rows, grid, cells in self._grids(pixels, corners, margin):
                scores[rows] = linear.score_map(grid, self.window)[cells[:, 1], cells[:, 0]]
        return corners[scores >= least], scores[scores >= least]

    def _corners(
        self, pixels: Pixels, stride: Pair, padding: Pair, given: ArrayLike
    ) -> tuple[Array, Array]:
        """Return the windows' corners, row by row, and the padding as OpenCV rounds it up."""
        steps = np.array(stride if stride is not None and any(stride) else self.cellSize)
        if steps.min() < 1:
            raise DetectError(f"winStride must be positive, not {stride}.")
        unit = np.gcd(steps, self.blockStride)
        asked = np.maximum(padding if padding is not None and len(padding) else 0, 0)
        margin = -(-asked // unit) * unit
        if np.size(given):
            return np.asarray(given, int).reshape(-1, 2), margin
        last = pixels.shape[1::-1] + margin - self.winSize
        xs, ys = (np.arange(-margin[axis], last[axis] + 1, steps[axis]) for axis in (0, 1))
        return np.stack(np.meshgrid(xs, ys), axis=2).reshape(-1, 2), margin

    def _grids(
        self, pixels: Pixels, corners: Array, margin: Array
    ) -> Iterator[tuple[Array, Grid, Array]]:
        """Yield, for each offset within a cell, its rows of `corners`, its grid and their cells."""
        extractor, (x, y) = self.extractor(), (margin + 1).tolist()
        end = pixels.shape[1::-1] + margin
        fits = ((corners >= -margin) & (corners + self.winSize <= end)).all(axis=1)
        if not fits.any():
            return
        bordered = cv2.copyMakeBorder(pixels, y, y, x, x, cv2.BORDER_REFLECT_101)
        cells, offsets = np.divmod(corners + margin, extractor.cell)
        for left, top in product(np.unique(offsets[:, 0]), np.unique(offsets[:, 1])):
            if len(rows := np.flatnonzero(fits & (offsets == (left, top)).all(axis=1))):
                yield rows, extractor.blocks(bordered[top:, left:]), cells[rows]


def _rgb(image: Array) -> Pixels:
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8:
        raise DetectError("Expected a uint8 BGR or grey array. (cv2.imread gives None on failure.)")
    return to_pixels(image, bgr=True)


def _as_found(corners: Array, scores: Array) -> Found:
    return (corners.astype(np.int32), scores) if len(corners) else ((), ())


def group(rects: Array, weights: Array, threshold: int) -> tuple[Array, Array]:
    """Cluster (n, 4) rectangles of x, y, width and height, as OpenCV's `groupRectangles` does.

    Return the mean of each cluster of over `threshold` windows, and its best weight. A cluster
    inside a better-supported one is dropped.
    """
    from scipy.sparse import coo_array, csgraph

    if threshold <= 0 or not len(rects):
        return rects, weights
    graph = coo_array(_similar(rects), (len(rects),) * 2)
    count, cluster = csgraph.connected_components(graph, directed=False)
    support, best = np.bincount(cluster), np.full(count, -np.inf)
    np.maximum.at(best, cluster, weights)
    means = np.rint(np.transpose([np.bincount(cluster, side) / support for side in rects.T]))
    means, best, support = (each[support > threshold] for each in (means, best, support))
    slack = np.rint(means[:, 2:] * CLOSE)
    low, high = means[:, :2], means[:, :2] + means[:, 2:]
    inside = ((low[:, None] >= low - slack) & (high[:, None] <= high + slack)).all(axis=2)
    outvoted = (support > np.maximum(3, support[:, None])) | (support[:, None] < 3)
    kept = ~(inside & outvoted & ~np.eye(len(means), dtype=bool)).any(axis=1)
    return means[kept], best[kept]


def _similar(rects: Array) -> tuple[Array, tuple[Array, Array]]:
    """Return the pairs whose four edges are all close, as the entries of a sparse matrix."""
    from scipy.spatial import KDTree

    edges, size = np.hstack([rects[:, :2], rects[:, :2] + rects[:, 2:]]), rects[:, 2:]
    near = KDTree(edges).query_ball_point(edges, CLOSE * size.mean(axis=1), p=np.inf)
    a, b = np.repeat(np.arange(len(rects)), list(map(len, near))), np.concatenate(near)
    tolerance = CLOSE * np.minimum(size[a], size[b]).mean(axis=1)
    close = np.abs(edges[a] - edges[b]).max(axis=1) <= tolerance
    return np.ones(close.sum(), bool), (a[close], b[close])
