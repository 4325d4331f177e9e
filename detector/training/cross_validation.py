"""The cross-validation of every training method.

A method fits one more model for each fold, on all images but that fold's. What those fold models
find in their folds are the out-of-fold results. They choose settings, calibrate the scores, and
give the held-out AP.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from detector.core.arrays import Array
from detector.core.progress import log
from detector.core.sample import Sample
from detector.training.method import Config, Framing, Job

T = TypeVar("T")
R = TypeVar("R")

FOLDS = 5
ENOUGH_OBJECTS = 150
MOST_IN_A_SCENE = 0.5  # of the objects
MOST_IMAGES = 400  # of a fold, with objects; and as many without


def choose_folds(
    samples: Sequence[Sample], related: list[tuple[int, int]], rng: np.random.Generator
) -> list[Array]:
    """Return a mask over the images for each fold: as few fifths as hold enough objects.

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
    held = np.cumsum([objects[mask].sum() for mask in masks])
    return masks[: np.searchsorted(held, ENOUGH_OBJECTS) + 1]


def out_of_fold(
    job: Job[Config, Framing],
    folds: list[Array],
    tasks: Sequence[Callable[[T], R]],
    items: Sequence[T],
) -> dict[int, R]:
    """Run each fold's task on that fold's images, and return the results by image number.

    `items` has the tasks' input for each image. With no folds there is one task, and it runs on the
    training images.
    """
    results: dict[int, R] = {}
    for fold, task in zip(folds or [np.ones(len(job.samples), bool)], tasks, strict=True):
        rows = np.flatnonzero(fold).tolist()
        found = job.over_images("Held-out images", task, [items[n] for n in rows])
        results |= zip(rows, found, strict=True)
    return results


def _groups(related: list[tuple[int, int]], objects: Array) -> Array:
    """Return the number of each image's group.

    A scene that holds most of the objects, as a fixed camera's does, cannot be held out whole. It
    is cut into stretches, in the order of its images.
    """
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


def _objects_in(samples: Sequence[Sample]) -> Array:
    return np.array([(~sample.ignore).sum() for sample in samples])
