"""The k-nearest-neighbours classifier, on one or several blocks of features."""

from dataclasses import dataclass

import numpy as np

from detector.classify.multiclass import Blocks, balanced
from detector.core.archive import require
from detector.core.arrays import Array
from detector.learn.kernels import DISTANCES, distances

_SCALED_ON = 300  # At most this many examples estimate a typical distance, to bound its cost.


def typical_distance(block: Array, name: str) -> float:
    """Estimate the mean distance between two rows of `block`."""
    some = block[:: len(block) // _SCALED_ON + 1]
    return max(float(distances(some, some, name).mean()), 1e-12)


def vote(apart: Array, targets: Array, classes: int, k: int) -> Array:
    """Turn (n, examples) distances into (n, classes) shares of the k nearest's votes.

    Classes are weighted to equal size, and the nearer neighbour settles a tie.
    """
    nearest = np.argsort(apart, axis=1, kind="stable")[:, :k]
    weights = balanced(targets)[nearest] * (1 + 1e-6 / 2.0 ** np.arange(nearest.shape[1]))
    votes = np.zeros((len(apart), classes))
    np.add.at(votes, (np.arange(len(apart))[:, None], targets[nearest]), weights)
    return np.asarray(votes / votes.sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Neighbours:
    """A k-nearest-neighbours classifier, which holds the features of all its examples."""

    examples: tuple[Array, ...]
    scales: tuple[float, ...]
    """Each block's typical distance, so that the blocks count equally."""
    targets: Array
    distance: str
    k: int

    def __post_init__(self) -> None:
        require(self.distance in DISTANCES and self.k > 0, "unknown distance, or no neighbours")
        require(all(len(block) == len(self.targets) for block in self.examples), "examples' count")

    @staticmethod
    def of(blocks: Blocks, targets: Array, distance: str, k: int) -> "Neighbours":
        scales = tuple(typical_distance(block, distance) for block in blocks)
        return Neighbours(tuple(blocks), scales, targets, distance, k)

    def distances_to(self, blocks: Blocks) -> Array:
        """Return (n, examples) distances, where 1 is that between two random training images."""
        parts = zip(blocks, self.examples, self.scales, strict=True)
        return np.asarray(np.mean([distances(a, b, self.distance) / s for a, b, s in parts], 0))

    def scores(self, blocks: Blocks) -> Array:
        return vote(self.distances_to(blocks), self.targets, int(self.targets.max()) + 1, self.k)
