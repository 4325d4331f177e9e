"""Merging windows as OpenCV's `detectMultiScale` does."""

import numpy as np

from detector.core.arrays import Array

CLOSE = 0.2  # of a rectangle's size


def group(rects: Array, weights: Array, threshold: int) -> tuple[Array, Array]:
    """(n, 4) x, y, width, height -> the mean of each cluster of over `threshold` windows, with
    its best weight. A cluster inside a better-supported one is dropped."""
    from scipy.sparse import coo_array, csgraph

    if threshold <= 0 or not len(rects):
        return rects, weights
    count, cluster = csgraph.connected_components(
        coo_array(_similar(rects), (len(rects),) * 2), directed=False
    )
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
    """The pairs whose four edges are all close, as a sparse matrix's entries."""
    from scipy.spatial import KDTree

    edges, size = np.hstack([rects[:, :2], rects[:, :2] + rects[:, 2:]]), rects[:, 2:]
    near = KDTree(edges).query_ball_point(edges, CLOSE * size.mean(axis=1), p=np.inf)
    a, b = np.repeat(np.arange(len(rects)), list(map(len, near))), np.concatenate(near)
    close = np.abs(edges[a] - edges[b]).max(axis=1) <= CLOSE * np.minimum(size[a], size[b]).mean(
        axis=1
    )
    return np.ones(close.sum(), bool), (a[close], b[close])
