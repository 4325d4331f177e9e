"""Sorts a class's objects into views, each of which gets a pool of examples and a template."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from detector.core.arrays import Array
from detector.core.errors import DetectError
from detector.core.progress import log
from detector.features.hog import Hog
from detector.features.pyramid import Pyramid
from detector.models.sliding.template import Template, Window
from detector.training.sliding.config import SlidingConfig
from detector.training.sliding.geometry import SlidingJob
from detector.training.sliding.pool import WINDOWS_PER_IMAGE, ExamplePool
from detector.training.sliding.positives import Cut, Cutter, Member, cut_members

OBJECTS_PER_VIEW = 900
MOST_VIEWS = 3
MOST_COPIES = 12
MOST_OBJECTS = 20000  # of one label
SHAPE_WEIGHT = 1.5  # one unit of log aspect, against appearance of unit spread


@dataclass(frozen=True, eq=False)
class Group:
    """Objects of one class that look alike."""

    label: str
    window: Window
    members: list[Member]
    paired: bool = False
    """Its template is used in the mirror too. Otherwise it may be trained on both sides."""
    roll: float = 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class View(Group):
    """A group with the examples that its template is fitted to."""

    copies: int
    pool: ExamplePool


def choose_views(job: SlidingJob) -> list[View]:
    groups = [group for label in job.framing.heights for group in _groups_of(job, label)]
    if not groups:
        raise DetectError("There are no positives: every box was left out.")
    return [_with_pool(job, group, job.config.memory_mb * 2**20 // len(groups)) for group in groups]


def _with_pool(job: SlidingJob, group: Group, budget: int) -> View:
    """At most half of the `budget`, in bytes, goes to positives."""
    config, extractor = job.config, job.framing.pyramid.extractor
    shape = (*group.window.size, extractor.channels)
    sides = 1 + (config.augment.mirror and not group.paired)
    room = max(budget // (math.prod(shape) * np.dtype(extractor.dtype).itemsize), 200)
    members = _some(group.members, room // 2 // sides, np.random.default_rng(job.seed))
    if len(members) < len(group.members):
        log.warning(
            "There is memory for %d of %d objects of %s in one view. Raise memory_mb to use all.",
            *(len(members), len(group.members), group.label),
        )
    wanted = round(config.first.positives_wanted / 2 / len(members))
    copies = max(
        1, min(config.copies or min(wanted, MOST_COPIES), room // 2 // (sides * len(members)))
    )
    positives = sides * copies * len(members)
    supply = len(job.samples) * WINDOWS_PER_IMAGE[1] * (config.rounds + 1)
    negatives = min(config.negatives, room - positives, supply)
    pool = ExamplePool(positives, negatives, shape, extractor.dtype)
    return View(
        group.label, group.window, members, group.paired, group.roll, copies=copies, pool=pool
    )


def _groups_of(job: SlidingJob, label: str) -> list[Group]:
    config, geometry, rng = job.config, job.framing, np.random.default_rng(job.seed)
    members = [
        Member(n, sample.path, box)
        for n, sample in enumerate(job.samples)
        for box in sample.boxes[(sample.labels == label) & ~sample.ignore]
    ]
    if len(members) > MOST_OBJECTS:
        log.warning("Training on %d of the %d objects of %s.", MOST_OBJECTS, len(members), label)
    members = _some(members, MOST_OBJECTS, rng)
    count = view_count(len(members), config.views)
    if count == 1:
        return [Group(label, geometry.window(label), members)] if members else []
    aspects = np.array([(m.box[2] - m.box[0]) / (m.box[3] - m.box[1]) for m in members])
    clusters, flips = cluster(*_appearances(job, label, members), aspects, count, rng)
    groups = [
        Group(
            label,
            geometry.window(label, float(np.median(aspects[clusters == k]))),
            [replace(members[i], flipped=bool(flips[i])) for i in np.flatnonzero(clusters == k)],
            config.augment.mirror,
        )
        for k in np.unique(clusters)
    ]
    if config.roll:
        upright = _some(members, 2 * len(members) // count, rng)
        either_way = [
            replace(m, flipped=config.augment.mirror and rng.random() < 0.5) for m in upright
        ]
        rolls = [config.roll] if config.augment.mirror else [config.roll, -config.roll]
        groups += [
            Group(label, geometry.window(label), either_way, config.augment.mirror, roll)
            for roll in rolls
        ]
    return groups


def _appearances(job: SlidingJob, label: str, members: list[Member]) -> tuple[Array, Array]:
    """Return a coarse HOG of each member, and of its mirror image if mirroring is on."""
    aspect, hog = job.framing.aspects[label], Hog(8)
    width, height = 6 * aspect**0.5, 6 / aspect**0.5
    window = Window(round(height) + 1, round(width) + 1, max(width, 1), max(height, 1))
    cutter = Cutter(
        Pyramid(hog), job.framing.first_step, SlidingConfig(), [Cut(window, 1)], job.seed
    )
    hogs = np.concatenate([windows for _, _, windows in cut_members(job, cutter, [members])])
    return hogs, hogs[:, hog.mirror(*window.size)] if job.config.augment.mirror else hogs


def _some(members: list[Member], most: int, rng: np.random.Generator) -> list[Member]:
    """Draw at most `most` of them, and keep their order."""
    return [members[i] for i in np.sort(rng.permutation(len(members))[:most])]


def view_count(objects: int, asked: int) -> int:
    """Small data gets one template."""
    return max(
        1, min(asked, objects // 10) if asked else min(objects // OBJECTS_PER_VIEW, MOST_VIEWS)
    )


def cluster(
    hogs: Array, mirrored: Array, aspects: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Run k-means in which objects may be mirrored. Return each one's cluster, and if it is.

    `hogs` and `mirrored` are (objects, features).
    """
    from sklearn.decomposition import PCA

    both = np.vstack([hogs, mirrored]).astype(np.float32)
    both = PCA(min(24, *both.shape), random_state=0).fit_transform(both)
    both /= max(np.sqrt(both.var(axis=0).sum()), 1e-9)
    shape = SHAPE_WEIGHT * np.log(np.tile(aspects, 2))
    points = np.column_stack([both, shape]).reshape(2, len(hogs), -1)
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


def cut_positives(
    job: SlidingJob, views: Sequence[View], aligners: Sequence[Template] = ()
) -> None:
    """Put the objects into the pools: as labelled, or each at its aligner's best window."""
    lenient = [template.without_rejection() for template in aligners]
    pairs = [(each, each.mirrored(job.framing.pyramid.extractor)) for each in lenient]
    cuts = [
        Cut(view.window, view.copies, view.roll, pairs[n] if pairs else None)
        for n, view in enumerate(views)
    ]
    cutter = Cutter(job.framing.pyramid, job.framing.first_step, job.config, cuts, job.seed)
    filled = [0] * len(views)
    for n, member, windows in cut_members(job, cutter, [view.members for view in views]):
        view = views[n]
        if job.config.augment.mirror and not view.paired:
            order = job.framing.pyramid.extractor.mirror(*view.window.size)
            windows = np.concatenate([windows, windows[:, order]])
        rows = slice(filled[n], filled[n] + len(windows))
        view.pool.X[rows], view.pool.image[rows], filled[n] = windows, member.image, rows.stop
