"""The linear assignment problem, solved on only the few pairs that are possible."""

from collections.abc import Callable

import lap
import numpy as np

from detector.core.arrays import Array

_PAIRS_AT_ONCE = 1 << 15


def gains_of(gain: Callable[[Array, Array], Array], rows: Array, cols: Array) -> Array:
    """Compute `gain(rows, cols)` in parts, which bounds the memory that a crowd takes."""
    gains = np.empty(len(rows))
    for first in range(0, len(rows), _PAIRS_AT_ONCE):
        part = slice(first, first + _PAIRS_AT_ONCE)
        gains[part] = gain(rows[part], cols[part])
    return gains


def best_pairs(rows: Array, cols: Array, gains: Array) -> tuple[Array, Array]:
    """Return the pairs with the greatest sum of gains in which no row or column comes twice."""
    rows, cols, gains = (each[gains > 0] for each in (rows, cols, gains))
    chosen = np.bincount(rows)[rows] * np.bincount(cols)[cols] == 1  # they have no rival
    if len(rivals := np.flatnonzero(~chosen)):
        chosen[rivals] = _solve(rows[rivals], cols[rivals], gains[rivals])
    return rows[chosen], cols[chosen]


def _solve(rows: Array, cols: Array, gains: Array) -> Array:
    """Return a mask of the chosen pairs.

    The solver matches everything, so each row and each column gets a dummy partner at no gain. The
    dummies of a chosen pair are matched to each other.
    """
    rows, cols = (np.unique(each, return_inverse=True)[1] for each in (rows, cols))
    height, width = rows.max() + 1, cols.max() + 1
    every_row, every_col = np.arange(height), np.arange(width)
    starts = np.concatenate([rows, every_row, height + every_col, height + cols])
    ends = np.concatenate([cols, width + every_row, every_col, width + rows])
    costs = gains.max() - np.append(gains, np.zeros(len(starts) - len(gains)))
    order = np.lexsort((ends, starts))
    firsts = np.searchsorted(starts[order], np.arange(height + width + 1))
    partners = lap.lapmod(height + width, costs[order], firsts, ends[order], return_cost=False)[0]
    return np.asarray(partners[rows] == cols)
