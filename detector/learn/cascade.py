"""A soft cascade: a sum of shallow trees that drops a window once the sum falls under a floor.

Trees are full and stored as heaps: node n has children 2n + 1 and 2n + 2. A node goes left when
`x[first] - x[second] < threshold`; a `second` of -1 stands for zero. Features are bytes and leaves
are whole numbers of `LEAF_UNIT`, so every order of summing gives the same score.

The scan runs each tree on 32 neighbouring windows at once, until none of them is left.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from detector.core import simd
from detector.core.archive import require
from detector.core.arrays import Array, Grid
from detector.core.jit import kernel
from detector.learn.classifier import Scanner, Window

LEAF_UNIT = 1 / 1024
NO_FLOOR = -(1 << 29)
BLOCK = 2 * simd.LANES
TILE = 6 * BLOCK  # columns scanned from top to bottom at a time, so that they stay in cache
_DROPPED = -(1 << 30)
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
        height, width, channels = grid.shape
        rows, cols = max(height - window[0] + 1, 0), max(width - window[1] + 1, 0)
        planes = grid.transpose(0, 2, 1).ravel()
        reach = (window[0] * channels - 1) * width + window[1] - 1
        if len(planes) < reach + 2 * BLOCK:
            planes = np.concatenate([planes, np.zeros(2 * BLOCK, np.uint8)])
        found = np.empty((rows * cols, 3), np.int32)
        shape = rows, cols, width, channels * width, reach
        nodes = self._nodes(window[1], channels)
        count = _scan(planes, shape, nodes, self._unrolled, self._wide_leaves, self.floors, found)
        return found[:count, :2].astype(np.intp), found[:count, 2] * LEAF_UNIT

    def _nodes(self, cols: int, channels: int) -> Array:
        """(trees, nodes, 6): each feature's plane and column, a mask that zeroes a `second` of
        -1, and the threshold."""
        known = self.__dict__.setdefault("_known_nodes", {})
        if (cols, channels) not in known:
            cell, channel = np.divmod(self.features.clip(0), channels)
            plane, mask = cell // cols * channels + channel, (self.features[:, :, 1] >= 0) * 255
            table = np.dstack([plane, cell % cols, _twice(mask), _twice(self.thresholds)])
            known[cols, channels] = table.astype(np.int32)
        nodes: Array = known[cols, channels]
        return nodes

    @cached_property
    def _wide_leaves(self) -> Array:
        return _twice(self.leaves)

    @cached_property
    def _unrolled(self) -> tuple[int, ...]:
        """A tuple's length is part of its type, so the kernel's loop over nodes is unrolled."""
        return (0,) * int(self.thresholds.shape[1])


def _twice(shorts: Array) -> Array:
    """Each value in both halves of an int32, which a CPU spreads over a vector as it loads it."""
    return shorts.astype(np.int16).repeat(2, axis=-1).view(np.int32)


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


@kernel
def _scan(
    planes: Array,
    shape: tuple[int, int, int, int, int],
    nodes: Array,
    unrolled: tuple[int, ...],
    leaves: Array,
    floors: Array,
    found: Array,
) -> int:
    """Fills `found` with x, y and the sum of each window that passes; returns their number."""
    rows, cols, width, row_bytes, reach = shape
    size = len(unrolled)
    lanes, sums = np.empty(BLOCK, np.int32), np.empty(BLOCK, np.int32)
    for lane in range(BLOCK):
        lanes[lane] = lane
    stack = np.empty(size * BLOCK, np.int16)
    count = 0
    for run in range(-(-cols // TILE) * rows):
        row, tile = run % rows, run // rows * TILE
        for first in range(tile, min(tile + TILE, cols), BLOCK):
            x = first
            if row * row_bytes + first + reach + BLOCK > len(planes):
                x = cols - BLOCK  # whole vectors would overrun the grid, so start further left
            start, column = row * row_bytes + x, simd.load_wide(lanes, 0) + x
            total = simd.where_less(
                column, first, _DROPPED, simd.where_less(column, cols, 0, _DROPPED)
            )
            for tree in range(len(floors)):
                for back in range(size):  # from the leaves up, each node picks one of its children
                    n = size - 1 - back
                    a = simd.load_wide(
                        planes, start + nodes[tree, n, 0] * width + nodes[tree, n, 2]
                    )
                    b = simd.load_wide(
                        planes, start + nodes[tree, n, 1] * width + nodes[tree, n, 3]
                    )
                    value = simd.to_shorts(a) - (simd.to_shorts(b) & simd.pairs(nodes[tree, n, 4]))
                    if 2 * n + 1 >= size:
                        left = simd.pairs(leaves[tree, 2 * n + 1 - size])
                        right = simd.pairs(leaves[tree, 2 * n + 2 - size])
                    else:
                        left = simd.load_wide(stack, (2 * n + 1) * BLOCK)
                        right = simd.load_wide(stack, (2 * n + 2) * BLOCK)
                    chosen = simd.where_less(value, simd.pairs(nodes[tree, n, 5]), left, right)
                    simd.store(stack, n * BLOCK, chosen)
                total += simd.to_ints(simd.load_wide(stack, 0))
                if simd.count_less(total, floors[tree]) == BLOCK:
                    break
                total = simd.where_less(total, floors[tree], _DROPPED, total)
            else:
                simd.store(sums, 0, total)
                for lane in range(BLOCK):
                    if sums[lane] > _DROPPED:
                        found[count, 0], found[count, 1], found[count, 2] = (
                            x + lane,
                            row,
                            sums[lane],
                        )
                        count += 1
    return count
