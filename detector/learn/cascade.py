"""A soft cascade: a sum of shallow trees that drops a window once the sum falls under a floor.

Trees are full and stored as heaps: node n has children 2n + 1 and 2n + 2. A node goes left when
`x[first] - x[second] < threshold`; a `second` of -1 stands for zero. Features are bytes and leaves
are whole numbers of `LEAF_UNIT`, so every order of summing gives the same score.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from detector.core.archive import require
from detector.core.arrays import Array, Grid
from detector.core.jit import kernel
from detector.learn.classifier import Scanner, Window
from detector.learn.tree_scan import TreeScan

LEAF_UNIT = 1 / 1024
NO_FLOOR = -(1 << 29)
MAX_TREES = 16384  # so that no sum of leaves reaches NO_FLOOR


@dataclass(frozen=True, eq=False)
class Cascade(Scanner):
    features: Array
    """(trees, nodes, 2) int32: `first` and `second`."""
    thresholds: Array
    """(trees, nodes) int16."""
    leaves: Array
    """(trees, nodes + 1) int16."""
    floors: Array
    """(trees,) int32: the least that the sum may be after each tree."""

    def __post_init__(self) -> None:
        trees, nodes = self.thresholds.shape
        arrays = (self.features, self.thresholds, self.leaves, self.floors)
        shapes = [(trees, nodes, 2), (trees, nodes), (trees, nodes + 1), (trees,)]
        require([a.shape for a in arrays] == shapes, "the trees' arrays disagree")
        require([a.dtype for a in arrays] == [np.int32, np.int16, np.int16, np.int32], "tree types")
        require(all(a.flags.c_contiguous for a in arrays), "the trees' arrays must be contiguous")
        require(0 < trees <= MAX_TREES and nodes in (1, 3, 7, 15, 31, 63), "tree count or depth")
        require(self.features[..., 0].min() >= 0 and self.features.min() >= -1, "tree features")
        require(self.floors.min() >= NO_FLOOR, "floors too low")

    def decision(self, X: Array) -> Array:
        sums = np.zeros(len(X), np.int32)
        add_trees(X, self.features, self.thresholds, self.leaves, sums)
        return sums * LEAF_UNIT

    def permuted(self, order: Array) -> Self:
        moved = np.append(np.argsort(order), -1).astype(np.int32)
        return replace(self, features=moved[self.features])

    def takes(self, features: int, dtype: type) -> bool:
        return bool(self.features.max() < features) and dtype is np.uint8

    def without_rejection(self) -> Self:
        return replace(self, floors=np.full_like(self.floors, NO_FLOOR))

    def first_trees(self, count: int) -> "Cascade":
        arrays = (self.features, self.thresholds, self.leaves, self.floors)
        return Cascade(*(array[:count] for array in arrays))

    def scan(self, grid: Grid, window: Window) -> tuple[Array, Array]:
        known = self.__dict__.setdefault("_scans", {})
        if (shape := (*window, grid.shape[2])) not in known:
            known[shape] = TreeScan(self.features, self.thresholds, self.leaves, self.floors, shape)
        cells, sums = known[shape](grid)
        return cells, sums * LEAF_UNIT


@kernel
def add_trees(X: Array, features: Array, thresholds: Array, leaves: Array, sums: Array) -> None:
    """Add the trees' leaves for each row of `X` to `sums`."""
    trees, nodes = thresholds.shape
    for i in range(len(X)):
        for tree in range(trees):
            node = 0
            while node < nodes:
                first, second = features[tree, node, 0], features[tree, node, 1]
                value = np.int32(X[i, first]) - (np.int32(X[i, second]) if second >= 0 else 0)
                node = 2 * node + 1 + (value >= thresholds[tree, node])
            sums[i] += leaves[tree, node - nodes]
