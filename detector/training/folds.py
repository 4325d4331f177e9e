"""Which images are held out."""

from collections.abc import Sequence

import numpy as np

from detector.core.arrays import Array
from detector.core.progress import log
from detector.core.sample import Sample

FOLDS = 5
ENOUGH_OBJECTS = 150
MOST_IN_A_SCENE = 0.5  # of the objects
MOST_IMAGES = 400  # of a fold, with objects; and as many without


def choose_folds(
    samples: Sequence[Sample], related: list[tuple[int, int]], rng: np.random.Generator
) -> list[Array]:
    """Masks over the images: as few fifths as hold enough objects. One image cannot be split.

    `related` are pairs of duplicate or alike images. They stay together, or else a model would be
    scored on what it has learned by heart.
    """
    objects = _objects_in(samples)
    groups = _groups(related, objects)
    in_group = np.bincount(groups, objects)
    count = min(FOLDS, int(np.count_nonzero(in_group)))
    fold = np.empty(len(in_group), int)
    for kind in (np.flatnonzero(in_group), np.flatnonzero(in_group == 0)):
        rank = rng.permutation(len(kind))
        most = MOST_IMAGES * (10 if any(sample.crop for sample in samples) else 1)
        fold[kind] = np.where(rank < count * most, rank % count, -1)
    fold = fold[groups]
    masks = [fold == number for number in range(count)]
    masks = [mask for mask in masks if 0 < objects[mask].sum() < objects.sum()]
    return fewest_holding(ENOUGH_OBJECTS, masks, samples)


def _groups(related: list[tuple[int, int]], objects: Array) -> Array:
    """The number of each image's group. A scene that holds most of the objects, as a fixed camera's
    does, cannot be held out whole. It is cut into stretches, in the order of its images."""
    if not related:
        return np.arange(len(objects))
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(related)), np.transpose(related)), (len(objects),) * 2)
    count, groups = connected_components(links, directed=False)
    held = np.bincount(groups, objects)
    rows = np.flatnonzero(groups == held.argmax())
    if held.max() > MOST_IN_A_SCENE * objects.sum() and len(rows) > 1:
        log.warning(
            "%d images look alike, and hold most of the objects. So the held-out AP is for that "
            "same scene, and will be too high for any other.",
            len(rows),
        )
        groups[rows] = count + np.arange(len(rows)) * FOLDS // len(rows)
    return np.unique(groups, return_inverse=True)[1]


def fewest_holding(enough: int, folds: list[Array], samples: Sequence[Sample]) -> list[Array]:
    """The first folds, as few as hold `enough` objects."""
    objects = _objects_in(samples)
    held = np.cumsum([objects[fold].sum() for fold in folds])
    return folds[: np.searchsorted(held, enough) + 1]


def _objects_in(samples: Sequence[Sample]) -> Array:
    return np.array([(~sample.ignore).sum() for sample in samples])
