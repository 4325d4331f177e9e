"""The scan of a cascade over a grid of bytes, with each tree run on 32 windows at once.

The first trees take 32 neighbours in a row, straight from the grid's planes. The few windows that
outlive those lie far apart, so they are then copied side by side, 32 to a batch, for the rest.
"""

import numpy as np
from numba import carray

from detector.core import simd
from detector.core.arrays import Array, Grid
from detector.core.jit import inlined, kernel
from detector.core.simd import LANES, LINE, LOCAL, WIDE

COPY_COST = 1.3  # Copying 16 features into a batch takes as long as this many nodes of a tree.
_DROPPED = -(1 << 30)


class TreeScan:
    """A `Cascade`'s arrays, laid out for windows of `shape`: rows, cols and channels."""

    def __init__(
        self,
        features: Array,
        thresholds: Array,
        leaves: Array,
        reject_below: Array,
        shape: tuple[int, int, int],
    ) -> None:
        rows, cols, channels = self._shape = shape
        size = thresholds.shape[1]
        features, limits, leaves = _unsigned(features, thresholds, leaves)
        row, col, channel = np.unravel_index(features.clip(0), shape)
        plane = row * channels + channel
        copying = rows * channels * -(-cols // LANES) * COPY_COST
        early = round(copying / size) + 1  # by then, the trees have cost as much as a copy
        self._early = np.stack([plane, col])[:, :early].reshape(2, -1).astype(np.int32)
        self._late = ((plane * cols + col) * WIDE).astype(np.int32).ravel()
        mask = (features[:, :, 1] >= 0) * 255  # zeroes a `second` of -1
        nodes = _filling(np.hstack([mask, limits]), np.uint8)
        table = np.hstack([nodes, _filling(leaves, np.int16)])
        # A tuple's length is part of its type, so the kernel's loop over nodes is unrolled.
        self._trees = np.column_stack([table, reject_below]), (0,) * size

    def __call__(self, grid: Grid) -> tuple[Array, Array]:
        """Return the x and y of the windows that pass, row by row, and their sums."""
        height, width, channels = grid.shape
        rows, cols = max(height - self._shape[0] + 1, 0), max(width - self._shape[1] + 1, 0)
        planes = grid.transpose(0, 2, 1).ravel()
        if rows == 1 or channels * width < WIDE:  # no room to shift the last read to the left
            planes = np.concatenate([planes, np.zeros(WIDE, np.uint8)])
        found = np.empty((rows * cols, 3), np.intp)
        extent = rows, cols, width
        count = _scan(planes, extent, self._shape, self._early, self._late, *self._trees, found)
        return found[:count, :2].copy(), found[:count, 2]


def _unsigned(features: Array, thresholds: Array, leaves: Array) -> tuple[Array, Array, Array]:
    """Rewrite the trees so that a node goes right when `max(x[first] - x[second], 0) > limit`.

    That test fits in bytes. A node with a threshold under 1 swaps its features and its children.
    """
    trees, size = thresholds.shape
    swap, thresholds = thresholds < 1, thresholds.astype(np.int32)
    lone = swap & (features[:, :, 1] < 0)  # never goes left: x - x is never over a limit
    swapped = np.where(lone[:, :, None], features[:, :, :1], features[:, :, ::-1])
    features = np.where(swap[:, :, None], swapped, features)
    limits = np.where(swap, -thresholds, thresholds - 1).clip(0, 255)
    tree, source = np.arange(trees)[:, None], np.zeros((trees, 2 * size + 1), np.intp)
    for n in range(size):
        old = source[:, n, None]
        source[:, 2 * n + 1 : 2 * n + 3] = 2 * old + np.where(swap[tree, old], (2, 1), (1, 2))
    nodes = tree, source[:, :size]
    return features[nodes], limits[nodes], leaves[tree, source[:, size:] - size]


def _filling(values: Array, kind: type) -> Array:
    """Repeat each value to fill an int32, which a CPU can broadcast to a vector as it loads it."""
    return values.astype(kind).repeat(4 // np.dtype(kind).itemsize, axis=-1).view(np.int32)


@kernel
def _scan(
    planes: Array,
    extent: tuple[int, int, int],
    shape: tuple[int, int, int],
    early: Array,
    late: Array,
    trees: Array,
    unrolled: tuple[int, ...],
    found: Array,
) -> int:
    """Fill `found` with the x, y and sum of each window that passes, and return their number."""
    rows, cols, width = extent
    depth, side = shape[0] * shape[2], shape[1]  # a window is `side` bytes of `depth` planes
    row_bytes, reach = shape[2] * width, (depth - 1) * width + side - 1
    offsets = np.empty(early.shape[1], np.int32)
    for i in range(len(offsets)):
        offsets[i] = early[0, i] * width + early[1, i]
    first_late, count = len(offsets) // (2 * len(unrolled)), 0
    sums, stack = np.empty(WIDE, np.int32), carray(simd.local_shorts(), LOCAL)
    for row in range(rows):
        for first in range(0, cols, WIDE):
            x = first
            if row * row_bytes + first + reach + WIDE > len(planes):
                x = cols - WIDE  # whole vectors would overrun the grid, so start further left
            for lane in range(WIDE):
                sums[lane] = 0 if first <= x + lane < cols else _DROPPED
            start = row * row_bytes + x
            ahead = (row + shape[0] + 1) * row_bytes + first * shape[2]  # part of a later row
            for line in range(ahead, min(ahead + WIDE * shape[2], len(planes)), LINE):
                simd.prefetch(planes, line)
            if _pass(planes, start, offsets, trees, 0, first_late, unrolled, stack, sums):
                for lane in range(WIDE):
                    if sums[lane] > _DROPPED:
                        found[count, 0], found[count, 1] = x + lane, row
                        found[count, 2] = sums[lane]
                        count += 1
    if first_late == len(trees) or not count:
        return count
    batch, starts = np.empty((depth * side + LANES) * WIDE, np.uint8), np.empty(WIDE, np.intp)
    kept = 0
    for first in range(0, count, WIDE):
        for lane in range(WIDE):
            i = min(first + lane, count - 1)
            starts[lane] = found[i, 1] * row_bytes + found[i, 0]
            sums[lane] = found[i, 2] if first + lane < count else _DROPPED
        _side_by_side(planes, starts, depth, side, width, batch)
        if _pass(batch, 0, late, trees, first_late, len(trees), unrolled, stack, sums):
            for lane in range(WIDE):
                if sums[lane] > _DROPPED:
                    i = first + lane
                    found[kept, 0], found[kept, 1] = found[i, 0], found[i, 1]
                    found[kept, 2] = sums[lane]
                    kept += 1
    return kept


@inlined
def _pass(
    values: Array,
    start: int,
    offsets: Array,
    trees: Array,
    first: int,
    last: int,
    unrolled: tuple[int, ...],
    stack: Array,
    sums: Array,
) -> bool:
    """Add trees `first` to `last` to the `sums` of 32 windows. Return False if all are rejected."""
    size, total = len(unrolled), simd.load_wide(sums, 0)
    for tree in range(np.uintp(first), np.uintp(last)):
        for back in range(size):  # from the leaves up, each node picks one of its children
            n = size - 1 - back
            at = np.uintp(2 * (np.intp(tree) * size + n))
            a = simd.load_wide(values, start + offsets[at])
            b = simd.load_wide(values, start + offsets[at + np.uintp(1)])
            if 2 * n + 1 >= size:
                left = simd.repeat_shorts(trees[tree, size + 2 * n + 1])
                right = simd.repeat_shorts(trees[tree, size + 2 * n + 2])
            else:
                left = simd.load_wide(stack, (2 * n + 1) * WIDE)
                right = simd.load_wide(stack, (2 * n + 2) * WIDE)
            value = simd.excess(a, b & simd.repeat_bytes(trees[tree, n]))
            limit = simd.repeat_bytes(trees[tree, size + n])
            simd.store(stack, n * WIDE, simd.where_less(limit, value, right, left))
        total += simd.to_ints(simd.load_wide(stack, 0))
        reject_below = trees[tree, 3 * size + 1]
        if simd.count_less(total, reject_below) == WIDE:
            return False
        total = simd.where_less(total, reject_below, _DROPPED, total)
    simd.store(sums, 0, total)
    return True


@kernel
def _side_by_side(
    planes: Array, starts: Array, depth: int, side: int, width: int, batch: Array
) -> None:
    """Copy the windows at `starts`, which must rise, to `batch` as (depth, side, 32) bytes."""
    for plane in range(depth):
        for col in range(0, side, LANES):
            shift, at = plane * width + col, (plane * side + col) * WIDE
            if starts[WIDE - 1] + shift + LANES <= len(planes):
                simd.transpose_bytes(planes, starts, shift, batch, at, WIDE)
            else:
                for i in range(min(LANES, side - col) * WIDE):
                    batch[at + i] = planes[starts[i % WIDE] + shift + i // WIDE]
