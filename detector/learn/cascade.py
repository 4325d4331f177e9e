"""A soft cascade: a sum of shallow trees that drops a window early (Bourdev and Brandt, 2005).

A window is rejected as soon as its sum falls under that tree's rejection threshold.

Trees are full and stored as heaps: node n has children 2n + 1 and 2n + 2. A node goes left when
`x[first] - x[second] < threshold`; a `second` of -1 stands for zero. Features are bytes and leaves
are whole numbers of `LEAF_UNIT`, so every order of summing gives the same score.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from detector.core.archive import require
from detector.core.arrays import Array, Grid
from detector.core.jit import kernel
from detector.learn.stage import Scanner, Shape, Shared, WeightMap, WindowSize
from detector.learn.tree_scan import TreeScan

LEAF_UNIT = 1 / 1024
NO_REJECTION = -(1 << 29)
MAX_TREES = 16384  # so that no sum of leaves reaches NO_REJECTION


@dataclass(frozen=True, eq=False)
class Cascade(Scanner):
    """A soft cascade of boosted trees, stored as parallel arrays."""

    features: Array
    """The `first` and `second` feature of each node, as (trees, nodes, 2) int32."""
    thresholds: Array
    """The threshold of each node, as (trees, nodes) int16."""
    leaves: Array
    """The value of each leaf, as (trees, nodes + 1) int16."""
    reject_below: Array
    """The rejection threshold for the sum after each tree, as (trees,) int32."""

    def __post_init__(self) -> None:
        trees, nodes = self.thresholds.shape
        arrays = self._arrays
        shapes = [(trees, nodes, 2), (trees, nodes), (trees, nodes + 1), (trees,)]
        require([a.shape for a in arrays] == shapes, "the trees' arrays disagree")
        require([a.dtype for a in arrays] == [np.int32, np.int16, np.int16, np.int32], "tree types")
        require(all(a.flags.c_contiguous for a in arrays), "the trees' arrays must be contiguous")
        require(0 < trees <= MAX_TREES and nodes in (1, 3, 7, 15, 31, 63), "tree count or depth")
        require(self.features[..., 0].min() >= 0 and self.features.min() >= -1, "tree features")
        require(self.reject_below.min() >= NO_REJECTION, "rejection thresholds are too low")

    @property
    def _arrays(self) -> tuple[Array, Array, Array, Array]:
        return self.features, self.thresholds, self.leaves, self.reject_below

    def decision(self, X: Array) -> Array:
        sums = np.zeros(len(X), np.int32)
        add_trees(X, self.features, self.thresholds, self.leaves, sums)
        return sums * LEAF_UNIT

    def mirrored(self, order: Array) -> Self:
        moved = np.append(np.argsort(order), -1).astype(np.int32)
        return replace(self, features=moved[self.features])

    def fits(self, shape: Shape, dtype: type) -> bool:
        return bool(self.features.max() < math.prod(shape)) and dtype is np.uint8

    @property
    def depth(self) -> int:
        return int(self.thresholds.shape[1]).bit_length()

    def describe(self) -> str:
        return f"{len(self.reject_below)} trees of depth {self.depth}"

    def contributions(self, features: Array) -> tuple[Array, float]:
        """Share each tree's leaf evenly among the features that its path tested."""
        trees, values = np.arange(len(self.reject_below)), np.append(features.astype(int), 0)
        node, tested = np.zeros(len(trees), int), []
        for _ in range(self.depth):
            a, b = self.features[trees, node].T
            tested += [a, np.where(b < 0, a, b)]
            node = 2 * node + 1 + (values[a] - values[b] >= self.thresholds[trees, node])
        shares = self.leaves[trees, node - self.thresholds.shape[1]] * LEAF_UNIT / len(tested)
        return np.bincount(np.concatenate(tested), np.tile(shares, len(tested)), len(features)), 0.0

    def weight_maps(self, shape: Shape, label: str) -> list[WeightMap]:
        """Count each test by the spread of its tree's leaves, and by how many windows reach it."""
        reach = 0.5 ** np.floor(np.log2(np.arange(self.thresholds.shape[1]) + 1))
        weights = (self.leaves.std(axis=1)[:, None] * reach)[:, :, None].repeat(2, axis=2)
        real = self.features >= 0
        use = np.bincount(self.features[real], weights[real], math.prod(shape))
        return [WeightMap(f"where the {label} trees look", use.reshape(shape), False)]

    def without_rejection(self) -> Self:
        return replace(self, reject_below=np.full_like(self.reject_below, NO_REJECTION))

    def steps(self) -> Iterator[tuple[str, Self]]:
        trees = len(self.reject_below)
        for count in (*(4**k for k in range(1, 7) if 4**k < trees), trees):
            yield f"{count} trees", type(self)(*(array[:count] for array in self._arrays))

    def scan(
        self, grid: Grid, size: WindowSize, shared: Shared | None = None
    ) -> tuple[Array, Array]:
        known = self.__dict__.setdefault("_scans", {})
        if (shape := (*size, grid.shape[2])) not in known:
            known[shape] = TreeScan(*self._arrays, shape)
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
