"""Gathering examples from photos, and fitting a head and its twins to them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from detector.core.arrays import Array, Boxes
from detector.core.sample import Sample
from detector.learn.perceptron import TARGETS, Descent, Perceptron
from detector.training.job import Training

T = TypeVar("T")
R = TypeVar("R")

BATCHES_PER_WORKER = 8


class Share(NamedTuple):
    """What one task takes from one photo."""

    image: int
    sample: Sample
    amount: int
    seed: int
    proposals: Boxes = np.zeros((0, 4))


Examples = Callable[[Share], tuple[Array, Array]]
"""Gives features and targets. A task for any executor."""


def shares_of(
    job: Training, total: int, most: int, weights: Array, rng: np.random.Generator
) -> list[Share]:
    """`total` among the photos in proportion to `weights`, in shares of at most `most`."""
    order = rng.permutation(len(weights))
    ends = np.floor(np.cumsum(weights[order]) / weights.sum() * total + rng.random()).clip(0, total)
    return [
        Share(n, job.samples[n], min(left, most), int(rng.integers(2**63)))
        for n, amount in zip(
            order.tolist(), np.diff(ends, prepend=0).astype(int).tolist(), strict=True
        )
        for left in range(amount, 0, -most)
    ]


@dataclass(frozen=True)
class _Batch(Generic[T, R]):
    task: Callable[[T], R]

    def __call__(self, items: Sequence[T]) -> list[R]:
        return list(map(self.task, items))


def spread(job: Training, title: str, task: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """As `over_images`. A task holds the network, so a cluster gets it with many items at once."""
    local = job.scanners is job.workers
    size = 1 if local else len(items) // (BATCHES_PER_WORKER * job.scanners.count) + 1
    batches = [items[first : first + size] for first in range(0, len(items), size)]
    return chain.from_iterable(job.over_images(title, _Batch(task), batches))


@dataclass(frozen=True, eq=False)
class Pool:
    X: Array
    targets: Array
    images: Array
    """The number of each row's image."""

    @staticmethod
    def of(job: Training, task: Examples, shares: list[Share], each: int = 1) -> "Pool":
        """A share gives at most `each` rows for each unit of its amount."""
        most, end = each * sum(share.amount for share in shares), 0
        X, targets, images = np.empty((0, 0)), np.empty(most, TARGETS), np.empty(most, int)
        for share, (rows, wanted) in zip(
            shares, spread(job, "Examples", task, shares), strict=True
        ):
            X = X if len(X) else np.empty((most, rows.shape[1]), rows.dtype)
            start, end = end, end + len(rows)
            X[start:end], targets[start:end], images[start:end] = rows, wanted, share.image
        return Pool(X[:end], targets[:end], images[:end])

    def fit(
        self,
        job: Training,
        heads: list[Perceptron],
        folds: list[Array],
        descent: Descent,
        seed: int,
    ) -> list[Perceptron]:
        """From `heads`: the first is fitted to all examples, and each twin without a fold's."""

        def fit(number: int) -> Perceptron:
            rows, own = np.arange(len(self.X)), descent
            if number:
                rows = rows[~folds[number - 1][self.images]]
                own = replace(descent, steps=int(descent.steps / len(folds) ** 0.5))
            rng = np.random.default_rng([job.seed, seed, number])
            return own(heads[number], self.X, self.targets, rows, rng, job.workers.closing)

        return job.here("Fitting", fit, range(len(heads)))
