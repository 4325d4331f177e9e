"""How much training is done, and on which photos."""

from collections import Counter

import numpy as np

from detector.core.arrays import Array
from detector.training.job import Training

ENOUGH_IMAGES = 150  # with fewer, there is less to learn, and training is shorter
BACKGROUND = 0.3  # a photo's weight besides that of its objects, which is 1 on average


def with_effort(job: Training, full: float) -> int:
    """A count of examples or steps, for this many photos and the config's `effort`."""
    images = sum(bool(len(sample.boxes)) for sample in job.samples)
    return max(round(full * job.config.effort * min(images / ENOUGH_IMAGES, 1) ** 0.75), 16)


def rows_within(job: Training, features: int) -> int:
    return (job.config.memory_mb << 20) // features


def rarity_of_labels(job: Training) -> dict[str, float]:
    """Drawn by this, rare classes come halfway to being as common as the others."""
    counts = Counter(label for s in job.samples for label in s.labels[~s.ignore].tolist())
    return {label: count**-0.5 for label, count in counts.items()}


def image_weights(job: Training, with_background: Array | bool = True) -> Array:
    rarity = rarity_of_labels(job)
    labels = (sample.labels[~sample.ignore].tolist() for sample in job.samples)
    weights = np.array([sum(rarity[label] for label in own) for own in labels], float)
    return np.asarray(weights / weights[weights > 0].mean() + BACKGROUND * with_background)
