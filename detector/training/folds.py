"""Which images are held out."""

from collections.abc import Sequence

import numpy as np

from detector.core.arrays import Array
from detector.core.sample import Sample

FOLDS = 5
ENOUGH_OBJECTS = 150
MOST_IMAGES = 400  # of a fold, with objects; and as many without


def choose_folds(
    samples: Sequence[Sample], twins: list[tuple[int, int]], rng: np.random.Generator
) -> list[Array]:
    """Masks over the images: as few fifths as hold enough objects. One image cannot be split.

    Each pair of `twins`, an image and its copy, stays together.
    """
    objects = _objects_in(samples)
    count = min(FOLDS, int(np.count_nonzero(objects)))
    fold = np.empty(len(samples), int)
    for group in (np.flatnonzero(objects), np.flatnonzero(objects == 0)):
        rank = rng.permutation(len(group))
        most = MOST_IMAGES * (10 if any(sample.crop for sample in samples) else 1)
        fold[group] = np.where(rank < count * most, rank % count, -1)
    for first, copy in twins:
        fold[copy] = fold[first]
    masks = [fold == number for number in range(count)]
    masks = [mask for mask in masks if 0 < objects[mask].sum() < objects.sum()]
    return fewest_holding(ENOUGH_OBJECTS, masks, samples)


def fewest_holding(enough: int, folds: list[Array], samples: Sequence[Sample]) -> list[Array]:
    """The first folds, as few as hold `enough` objects."""
    objects = _objects_in(samples)
    held = np.cumsum([objects[fold].sum() for fold in folds])
    return folds[: np.searchsorted(held, enough) + 1]


def _objects_in(samples: Sequence[Sample]) -> Array:
    return np.array([(~sample.ignore).sum() for sample in samples])
