"""Gathers the examples for a head, within the effort and memory allowed, and fits it to them."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from detector.core.arrays import Array, Boxes, Pixels
from detector.core.sample import Sample
from detector.learn.perceptron import TARGETS, Descent, Perceptron
from detector.media.images import image_size, read_preview
from detector.training.augment import paired
from detector.training.transfer.plan import TransferJob

ENOUGH_IMAGES = 150  # with fewer, there is less to learn, and training is shorter
BACKGROUND = 0.3  # a photo's weight besides that of its objects, which is 1 on average

PAIRED = 0.25  # the share of photos that are joined to a copy of themselves


def with_effort(job: TransferJob, full: float) -> int:
    """Scale a count of examples or steps to the number of photos and the config's `effort`."""
    images = sum(bool(len(sample.boxes)) for sample in job.samples)
    return max(round(full * job.config.effort * min(images / ENOUGH_IMAGES, 1) ** 0.75), 16)


def rows_within(job: TransferJob, features: int) -> int:
    return (job.config.memory_mb << 20) // features


def rarity_of_labels(job: TransferJob) -> dict[str, float]:
    """Return weights by which rare classes come halfway to being as common as the others."""
    counts = Counter(label for s in job.samples for label in s.labels[~s.ignore].tolist())
    return {label: count**-0.5 for label, count in counts.items()}


def image_weights(job: TransferJob, with_background: Array | bool = True) -> Array:
    rarity = rarity_of_labels(job)
    labels = (sample.labels[~sample.ignore].tolist() for sample in job.samples)
    weights = np.array([sum(rarity[label] for label in own) for own in labels], float)
    return np.asarray(weights / weights[weights > 0].mean() + BACKGROUND * with_background)


class Share(NamedTuple):
    """What one task takes from one photo."""

    image: int
    sample: Sample
    amount: int
    seed: int
    proposals: Boxes = np.zeros((0, 4))


Examples = Callable[[Share], tuple[Array, Array]]
"""A task that gives the features and the targets of one share."""


def shares_of(
    job: TransferJob, total: int, most: int, weights: Array, rng: np.random.Generator
) -> list[Share]:
    """Divide `total` among the photos in proportion to `weights`, in shares of at most `most`."""
    order = rng.permutation(len(weights))
    ends = np.floor(np.cumsum(weights[order]) / weights.sum() * total + rng.random()).clip(0, total)
    return [
        Share(n, job.samples[n], min(left, most), int(rng.integers(2**63)))
        for n, amount in zip(
            order.tolist(), np.diff(ends, prepend=0).astype(int).tolist(), strict=True
        )
        for left in range(amount, 0, -most)
    ]


def read_photo(
    sample: Sample, scale: float, rng: np.random.Generator
) -> tuple[Pixels, Sample, float, bool]:
    """Read a photo at no less than `scale`, and now and then pair it with itself.

    It returns the pixels, the sample in those pixels, their scale, and whether they are paired.
    """
    size = image_size(sample.path)
    pixels = read_preview(sample.path, math.ceil(min(size) * min(scale, 1)))
    factor = pixels.shape[1] / size[0]
    sample = replace(sample, boxes=sample.boxes * factor)
    if len(sample.boxes) and rng.random() < PAIRED:
        return *paired(pixels, sample, rng), factor, True
    return pixels, sample, factor, False


@dataclass(frozen=True, eq=False)
class Pool:
    X: Array
    targets: Array
    images: Array
    """The number of each row's image."""

    @staticmethod
    def of(job: TransferJob, task: Examples, shares: list[Share], each: int = 1) -> "Pool":
        """A share gives at most `each` rows for each unit of its amount."""
        most, end = each * sum(share.amount for share in shares), 0
        X, targets, images = np.empty((0, 0)), np.empty(most, TARGETS), np.empty(most, int)
        for share, (rows, wanted) in zip(
            shares, job.over_images("Examples", task, shares), strict=True
        ):
            X = X if len(X) else np.empty((most, rows.shape[1]), rows.dtype)
            start, end = end, end + len(rows)
            X[start:end], targets[start:end], images[start:end] = rows, wanted, share.image
        return Pool(X[:end], targets[:end], images[:end])

    def fit(
        self,
        job: TransferJob,
        heads: list[Perceptron],
        folds: list[Array],
        descent: Descent,
        seed: int,
    ) -> list[Perceptron]:
        """Go on fitting `heads`: the first to all examples, and each other without its fold's."""

        def fit(number: int) -> Perceptron:
            rows, own = np.arange(len(self.X)), descent
            if number:
                rows = rows[~folds[number - 1][self.images]]
                own = replace(descent, steps=int(descent.steps / len(folds) ** 0.5))
            rng = np.random.default_rng([job.seed, seed, number])
            return own(heads[number], self.X, self.targets, rows, rng, job.workers.closing)

        return job.here("Fitting", fit, range(len(heads)))
