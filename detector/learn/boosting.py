"""Real AdaBoost over shallow trees, on byte features.

Each tree sees a fresh random set of candidate features (single cells, and differences of two cells
of one channel) and a sample of the examples drawn by weight. Splits minimise weighted Gini
impurity over 64 bins. A leaf is a shrunk half log-ratio of the weights of all examples in it.
"""

from concurrent.futures import CancelledError
from dataclasses import dataclass
from threading import Event

import numpy as np

from detector.core.arrays import Array
from detector.core.jit import inlined, kernel
from detector.core.progress import progress
from detector.core.settings import between
from detector.learn.cascade import LEAF_UNIT, Cascade

BINS = 64
BIN_WIDTH = 4
SLACK_TREES = 1024
PAIR_SHIFT = 128  # Differences are binned from -128 to 127.


@dataclass(frozen=True)
class Boosting:
    """The settings of boosting, and the learner that uses them."""

    depth: int = between(3, 1, 6)
    shrinkage: float = between(0.3, 0.01, 1)
    candidates: int = between(1024, 16, 16384)
    """The number of features that are offered to each tree."""
    sample: int = between(6000, 100, 100000)
    """The number of examples that choose each tree's splits."""
    pairs: float = between(0.6, 0, 1)
    """The share of candidates that are differences."""
    lost: float = between(0.01, 0, 0.2)
    """The share of the positives that may lie under a tree's rejection threshold."""
    deepest: float = between(100.0, 0, 100)
    """The rejection thresholds follow the positives no further under zero than this."""
    slack: float = between(2.0, 0, 100)
    """How far the thresholds sink under the positives and under zero in `SLACK_TREES` trees.

    Early trees score new objects as they do the training ones, but late trees overfit the latter.
    """

    def boost(
        self,
        X: Array,
        positive: Array,
        rows: Array,
        shape: tuple[int, int, int],
        trees: int,
        seed: int,
        stop: Event | None = None,
    ) -> Cascade:
        """Boost on these `rows` of `X`, which holds flat (rows, cols, channels) windows."""
        rng = np.random.default_rng(seed)
        rows = rows[np.argsort(~positive[rows], kind="stable")]
        count = int(positive[rows].sum())
        by_feature = np.empty((X.shape[1], len(rows)), np.uint8)
        _transpose(X, rows, by_feature)
        size = 2**self.depth - 1
        features = np.zeros((trees, size, 2), np.int32)
        thresholds = np.zeros((trees, size), np.int16)
        leaves, reject_below = np.zeros((trees, size + 1), np.int16), np.zeros(trees, np.int32)
        is_positive = positive[rows]
        sign = np.where(is_positive, -LEAF_UNIT, LEAF_UNIT)
        prior = -np.log(np.where(is_positive, count, len(rows) - count))
        sums = np.zeros(len(rows), np.int32)
        binned = np.empty((self.candidates, 2 * self.sample), np.uint8)
        for tree in progress(range(trees), "Boosting"):
            if stop and stop.is_set():
                raise CancelledError
            loss = prior + sign * sums
            weights = np.exp(loss - loss.max())
            weights /= weights.sum()
            chance = np.minimum(1, weights * self.sample)
            drawn = np.flatnonzero(rng.random(len(rows)) < chance)[: binned.shape[1]]
            offered = self._candidates(shape, rng)
            _bin(by_feature, offered, drawn, binned)
            drawn_weights = (weights[drawn] / chance[drawn]).astype(np.float32)
            splits = features[tree], thresholds[tree]
            _grow(binned, offered, drawn_weights, is_positive[drawn], *splits)
            leaf = _leaves_of(by_feature, *splits)
            mass = np.bincount(2 * leaf + is_positive, weights, 2 * size + 2) + 1e-4
            value = self.shrinkage * np.log(mass[1::2] / mass[::2]) / 2
            leaves[tree] = np.rint(value / LEAF_UNIT)
            sums += leaves[tree][leaf]
            kept = int(self.lost * count)
            slack = self.slack / LEAF_UNIT * tree / SLACK_TREES
            lowest = np.partition(sums[:count], kept)[kept]
            reject_below[tree] = np.clip(lowest, -self.deepest / LEAF_UNIT, 0) - slack
        return Cascade(features, thresholds, leaves, reject_below)

    def _candidates(self, shape: tuple[int, int, int], rng: np.random.Generator) -> Array:
        """Draw (candidates, 2) features. A pair's cells are near, mirrored or far apart."""
        count = self.candidates
        y, x, channel = (rng.integers(side, size=count) for side in shape)
        kind = rng.random(count)
        reach = np.where(kind < 0.4, 1, np.where(kind < 0.75, 3, max(shape[:2]) // 2))
        other_y = np.clip(y + rng.integers(-reach, reach + 1), 0, shape[0] - 1)
        other_x = np.clip(x + rng.integers(-reach, reach + 1), 0, shape[1] - 1)
        across = kind > 0.92
        other_y[across], other_x[across] = y[across], shape[1] - 1 - x[across]
        first = np.ravel_multi_index((y, x, channel), shape)
        second = np.ravel_multi_index((other_y, other_x, channel), shape)
        second = np.where((rng.random(count) < self.pairs) & (second != first), second, -1)
        return np.column_stack([first, second]).astype(np.int32)


@kernel
def _transpose(X: Array, rows: Array, by_feature: Array) -> None:
    """Copy these `rows` of `X` into the columns of `by_feature`."""
    tile = 64
    for first in range(0, len(rows), tile):
        count = min(tile, len(rows) - first)
        block = np.empty((tile, X.shape[1] + tile), np.uint8)  # padded against cache aliasing
        for i in range(count):
            source = X[rows[first + i]]
            for feature in range(len(source)):
                block[i, feature] = source[feature]
        for feature in range(X.shape[1]):
            target = by_feature[feature, first:]
            for i in range(count):
                target[i] = block[i, feature]


@kernel
def _bin(by_feature: Array, offered: Array, drawn: Array, binned: Array) -> None:
    """Write the bin of each offered feature, for each drawn example, to `binned`."""
    for f in range(len(offered)):
        first, second = by_feature[offered[f, 0]], by_feature[offered[f, 1]]
        if offered[f, 1] < 0:
            for i in range(len(drawn)):
                binned[f, i] = first[np.uintp(drawn[i])] // BIN_WIDTH
        else:
            for i in range(len(drawn)):
                at = np.uintp(drawn[i])
                value = np.int32(first[at]) - np.int32(second[at]) + PAIR_SHIFT
                binned[f, i] = (0 if value < 0 else 255 if value > 255 else value) // BIN_WIDTH


@kernel
def _grow(
    binned: Array,
    offered: Array,
    weights: Array,
    positive: Array,
    features: Array,
    thresholds: Array,
) -> None:
    """Choose one tree's splits, one depth at a time.

    `weights` must add up to about 1. Beside larger sums, the term that keeps an empty side from
    dividing by zero would be rounded away.
    """
    count = len(weights)
    node_of = np.zeros(count, np.uint32)  # each example's node, counted within its depth
    slot = np.empty(count, np.uint32)
    width = 1
    while width <= len(thresholds):
        for i in range(count):
            slot[i] = (2 * node_of[i] + positive[i]) * BINS
        best_gain = np.full(width, -1.0, np.float32)
        best = np.zeros((width, 2), np.intp)
        histogram = np.empty(width * 2 * BINS, np.float32)
        gains = np.empty(BINS, np.float32)
        for f in range(len(offered)):
            histogram.fill(0)
            for i in range(count):
                histogram[slot[i] + binned[f, i]] += weights[i]
            for node in range(width):
                _split_gains(histogram[node * 2 * BINS :], gains)
                for cut in range(BINS - 1):
                    if gains[cut] > best_gain[node]:
                        best_gain[node], best[node, 0], best[node, 1] = gains[cut], f, cut + 1
        for node in range(width):
            f, cut = best[node, 0], best[node, 1]
            features[width - 1 + node, 0] = offered[f, 0]
            features[width - 1 + node, 1] = offered[f, 1]
            thresholds[width - 1 + node] = cut * BIN_WIDTH - PAIR_SHIFT * (offered[f, 1] >= 0)
        for i in range(count):
            node_of[i] = 2 * node_of[i] + (binned[best[node_of[i], 0], i] >= best[node_of[i], 1])
        width *= 2


@inlined  # as a call, it would round one way when just compiled and another from the cache
def _split_gains(histogram: Array, gains: Array) -> None:
    """Write the purity of a cut after each bin. `histogram` has the negatives, then positives."""
    negative = positive = np.float32(0)
    for cut in range(BINS):
        negative, positive = negative + histogram[cut], positive + histogram[BINS + cut]
        histogram[cut], histogram[BINS + cut] = positive + negative, positive - negative
    tiny = np.float32(1e-6)
    for cut in range(BINS):
        mass, lead = histogram[cut], histogram[BINS + cut]
        other_mass, other_lead = positive + negative - mass, positive - negative - lead
        gains[cut] = lead * lead / (mass + tiny) + other_lead * other_lead / (other_mass + tiny)


@kernel
def _leaves_of(by_feature: Array, features: Array, thresholds: Array) -> Array:
    """Return the leaf of one tree that each example reaches."""
    size, count = len(thresholds), by_feature.shape[1]
    node_of = np.zeros(count, np.uint8)
    for node in range(size):
        first, second = by_feature[features[node, 0]], by_feature[features[node, 1]]
        mask, threshold = (255 if features[node, 1] >= 0 else 0), thresholds[node]
        for i in range(count):
            right = np.int16(first[i]) - np.int16(second[i] & mask) >= threshold
            node_of[i] = 2 * node + 1 + right if node_of[i] == node else node_of[i]
    for i in range(count):
        node_of[i] -= size
    return node_of
