"""A soft cascade: a sum of shallow trees that drops a window once the sum falls under a floor.

Trees are full and stored as heaps: node n has children 2n + 1 and 2n + 2. A node goes left when
`x[first] - x[second] < threshold`; a `second` of -1 stands for zero. Features are bytes and leaves
are whole numbers of `LEAF_UNIT`, so every order of summing gives the same score.

The scan runs each tree on 32 neighbouring windows at once, until few of them are left, and
finishes those one by one.
"""

from dataclasses import dataclass, replace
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
        planes = np.ascontiguousarray(grid.transpose(0, 2, 1))
        nodes = self._nodes(window[1], channels)
        found = np.empty((rows * cols, 3), np.int32)
        count = _scan(planes, rows, cols, nodes, self.thresholds, self.leaves, self.floors, found)
        return found[:count, :2].astype(np.intp), found[:count, 2] * LEAF_UNIT

    def _nodes(self, cols: int, channels: int) -> Array:
        """(3, trees * nodes * 2): each feature's plane and column, and a mask that zeroes a -1."""
        known = self.__dict__.setdefault("_known_nodes", {})
        if (cols, channels) not in known:
            cell, channel = np.divmod(self.features.ravel().clip(0), channels)
            plane, mask = cell // cols * channels + channel, (self.features.ravel() >= 0) * 255
            known[cols, channels] = np.array([plane, cell % cols, mask], np.int32)
        return np.asarray(known[cols, channels])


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
    rows: int,
    cols: int,
    nodes: Array,
    thresholds: Array,
    leaves: Array,
    floors: Array,
    found: Array,
) -> int:
    """Fills `found` with x, y and the sum of each window that passes; returns their number."""
    _, channels, width = planes.shape
    trees, size = thresholds.shape
    pixels, masks = planes.reshape(-1), nodes[2]
    offsets = np.empty(nodes.shape[1], np.uint32)
    farthest = 0
    for i in range(len(offsets)):
        offsets[i] = nodes[0, i] * width + nodes[1, i]
        farthest = max(farthest, offsets[i])
    stack, sums = np.empty((size, BLOCK), np.int16), np.empty(BLOCK, np.int32)
    few = max(size // 6, 1)  # under this, walking one path a window is cheaper than every node
    count = 0
    for row in range(rows):
        for first in range(0, cols, BLOCK):
            start, used = row * channels * width + first, min(BLOCK, cols - first)
            for lane in range(BLOCK):
                sums[lane] = 0 if lane < used else _DROPPED
            done = 0
            if start + farthest + BLOCK > len(pixels):  # whole vectors would overrun the grid
                start -= BLOCK - used
                for lane in range(BLOCK):
                    sums[lane] = 0 if lane >= BLOCK - used else _DROPPED
                first -= BLOCK - used
            if start >= 0:
                done = _run_block(
                    pixels, start, offsets, masks, thresholds, leaves, floors, few, stack, sums
                )
            for lane in range(BLOCK):
                total, tree = sums[lane], done
                while tree < trees and total > _DROPPED:
                    node, at = np.uintp(0), np.uintp(start + lane)
                    while node < np.uintp(size):
                        i = np.uintp(2) * (np.uintp(tree * size) + node)
                        value = np.int32(pixels[at + offsets[i]])
                        value -= pixels[at + offsets[i + np.uintp(1)]] & masks[i + np.uintp(1)]
                        node += node + np.uintp(1) + np.uintp(value >= thresholds[tree, node])
                    total += leaves[tree, node - np.uintp(size)]
                    if total < floors[tree]:
                        total = _DROPPED
                    tree += 1
                if total > _DROPPED:
                    found[count, 0], found[count, 1], found[count, 2] = first + lane, row, total
                    count += 1
    return count


@kernel
def _run_block(
    pixels: Array,
    start: int,
    offsets: Array,
    masks: Array,
    thresholds: Array,
    leaves: Array,
    floors: Array,
    few: int,
    stack: Array,
    sums: Array,
) -> int:
    """Add trees to 32 `sums` until only `few` windows are left; returns the trees done."""
    trees, size = thresholds.shape
    twigs = size // 2  # the first node whose children are leaves
    total = simd.load_wide(sums, 0)
    done = 0
    for tree in range(trees):
        leaf = simd.wide_shorts(0)
        for back in range(size):  # from the leaves up, each node picks between its children
            node = np.uintp(size - 1 - back)
            i = np.uintp(2) * (np.uintp(tree * size) + node)
            j = i + np.uintp(1)
            value = simd.to_shorts(simd.load_wide(pixels, start + offsets[i]))
            value = value - (simd.to_shorts(simd.load_wide(pixels, start + offsets[j])) & masks[j])
            child = 2 * (size - 1 - back) + 1
            if node >= twigs:
                left = simd.wide_shorts(leaves[tree, np.uintp(child - size)])
                right = simd.wide_shorts(leaves[tree, np.uintp(child - size + 1)])
            else:
                left = simd.load_wide(stack, child * BLOCK)
                right = simd.load_wide(stack, (child + 1) * BLOCK)
            leaf = simd.where_less(value, thresholds[tree, node], left, right)
            simd.store(stack, (size - 1 - back) * BLOCK, leaf)
        total += simd.to_ints(leaf)
        total = simd.where_less(total, floors[tree], _DROPPED, total)
        done += 1
        if simd.count_less(total, floors[tree]) >= BLOCK - few:
            break
    simd.store(sums, 0, total)
    return done
