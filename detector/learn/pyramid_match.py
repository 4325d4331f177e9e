"""The pyramid match kernel of Grauman and Darrell (2005), on unordered sets of any size.

Space is cut into bins that double in side at each level. Two points that first share a bin at
level l count as a match of weight 2^-l. A point's bins at all levels are the prefixes of its
Morton code, so a set is kept as its sorted codes and each level is one merge of two lists.
"""

from collections.abc import Sequence

import numpy as np

from detector.core.archive import require
from detector.core.arrays import Array
from detector.core.jit import kernel

BITS = 5  # The finest bins are 1/32 of the unit cube's side.
MOST_DIMENSIONS = 12


def encode_sets(sets: Sequence[Array]) -> Array:
    """Encode (points, dimensions) sets in 0..1 as one row of sorted codes each, padded with -1."""
    rows = np.full((len(sets), max(map(len, sets))), -1, np.int64)
    for row, points in zip(rows, sets, strict=True):
        require(points.shape[1] <= MOST_DIMENSIONS, "too many dimensions for the pyramid match")
        bins = (points * 2**BITS).clip(0, 2**BITS - 1).astype(np.int64)
        axes = np.arange(points.shape[1])
        codes = sum(((bins >> bit & 1) << (bit * MOST_DIMENSIONS + axes)) for bit in range(BITS))
        row[: len(points)] = np.sort(np.sum(codes, axis=1))
    return rows


def pyramid_match(A: Array, B: Array) -> Array:
    """Return the (len(A), len(B)) kernel of encoded sets. A set matches itself with 1."""
    sizes_a, sizes_b = (A >= 0).sum(axis=1), (B >= 0).sum(axis=1)
    matches = np.empty((len(A), len(B)), np.float32)
    _match(np.ascontiguousarray(A), sizes_a, np.ascontiguousarray(B), sizes_b, matches)
    return np.asarray(matches / np.sqrt(np.outer(sizes_a, sizes_b)).clip(1), np.float32)


@kernel
def _match(A: Array, sizes_a: Array, B: Array, sizes_b: Array, matches: Array) -> None:
    for a in range(len(A)):
        for b in range(len(B)):
            total, earlier = 0.0, 0
            for level in range(BITS + 1):
                i = j = shared = 0
                while i < sizes_a[a] and j < sizes_b[b]:
                    ours = A[a, np.uintp(i)] >> level * MOST_DIMENSIONS
                    theirs = B[b, np.uintp(j)] >> level * MOST_DIMENSIONS
                    shared += ours == theirs
                    i, j = i + (ours <= theirs), j + (ours >= theirs)
                total, earlier = total + (shared - earlier) / (1 << level), shared
            matches[a, b] = total
