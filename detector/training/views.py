"""Sorting a class's objects into views, each of which gets a template."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from detector.core.arrays import Array
from detector.model.template import Frame

OBJECTS_PER_VIEW = 900
MOST_VIEWS = 3
SHAPE_WEIGHT = 1.5  # one unit of log aspect, against appearance of unit spread


@dataclass(frozen=True, eq=False)
class Member:
    """One object, as a view uses it."""

    image: int
    path: Path
    box: Array
    flipped: bool = False


@dataclass(frozen=True, eq=False)
class View:
    label: str
    frame: Frame
    members: list[Member]
    paired: bool = False
    """Its template is used in the mirror too. Otherwise it may be trained on both sides."""
    roll: float = 0.0


def view_count(objects: int, asked: int) -> int:
    """Small data gets one template."""
    return max(
        1, min(asked, objects // 10) if asked else min(objects // OBJECTS_PER_VIEW, MOST_VIEWS)
    )


def cluster(
    looks: Array, mirrored: Array, aspects: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """k-means in which each object may also be mirrored: its cluster, and whether it is.

    `looks` and `mirrored` are (objects, features).
    """
    from sklearn.decomposition import PCA

    both = np.vstack([looks, mirrored]).astype(np.float32)
    both = PCA(min(24, *both.shape), random_state=0).fit_transform(both)
    both /= max(np.sqrt(both.var(axis=0).sum()), 1e-9)
    shape = SHAPE_WEIGHT * np.log(np.tile(aspects, 2))
    points = np.column_stack([both, shape]).reshape(2, len(looks), -1)
    _, clusters, flips = min((_k_means(points, count, rng) for _ in range(8)), key=lambda r: r[0])
    return clusters, flips.astype(bool)


def _k_means(points: Array, count: int, rng: np.random.Generator) -> tuple[float, Array, Array]:
    objects = np.arange(points.shape[1])
    centres = points[0, rng.choice(objects, count, replace=False)]
    for _ in range(25):
        costs = ((points[:, :, None] - centres) ** 2).sum(axis=3).transpose(1, 0, 2)
        flips, clusters = np.divmod(costs.reshape(len(objects), -1).argmin(axis=1), count)
        for k in np.unique(clusters):
            centres[k] = points[flips, objects][clusters == k].mean(axis=0)
    return float(costs[objects, flips, clusters].sum()), clusters, flips
