"""Fits box regression: a ridge regression from a window's features to its object's box."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from detector.core.arrays import Array, Boxes, Pixels
from detector.core.boxes import areas, as_boxes, moves
from detector.core.candidates import Candidates
from detector.core.overlaps import nearest
from detector.core.sample import Sample
from detector.features.pyramid import Level, Region
from detector.media.images import read_image
from detector.models.sliding.stages import BoxRegressor
from detector.models.sliding.template import Template, Window, footprint_of
from detector.models.sliding.windows import Picks, windows_of
from detector.training.augment import flipped
from detector.training.sliding.geometry import Geometry, SlidingJob
from detector.training.sliding.mining import in_batches
from detector.training.sliding.positives import completed

MOST_FEATURES = 4096
SAMPLED_FEATURES = 2048
MOST_EXAMPLES = 12000
FEWEST_OBJECTS = 10
LEAST_IOU = 0.4


Examples = list[list[tuple[int, Array, Array]]]
"""For each template and object: its image's number, features and regression targets."""


def regression_examples(job: SlidingJob, templates: Sequence[Template]) -> Examples:
    examples: Examples = [[] for _ in templates]
    if not job.config.regress:
        return examples
    tasks = [(n, s) for n, s in enumerate(job.samples) if not s.crop and not s.ignore.all()]
    tasks = [tasks[i] for i in np.random.default_rng(job.seed).permutation(len(tasks))]
    objects = np.cumsum(
        [(1 + job.config.augment.mirror) * (~sample.ignore).sum() for _, sample in tasks]
    )
    room = MOST_EXAMPLES // max(1, len(templates) // 2)
    tasks = tasks[: np.searchsorted(objects, room) + 1]
    per_object = int(np.clip(room // objects[len(tasks) - 1], 1, 8)) if tasks else 0
    first_only = [replace(template, stages=()) for template in templates]
    collector = Collector(job.framing, first_only, per_object, job.config.augment.mirror)
    for (image, _), found in zip(
        tasks, job.over_images("Examples for box regression", collector, tasks), strict=True
    ):
        for ours, objects_found in zip(examples, found, strict=True):
            ours += [(image, *example) for example in objects_found]
    return examples


def with_regressors(
    job: SlidingJob,
    templates: Sequence[Template],
    examples: Examples,
    held_out: Array | None = None,
) -> list[Template]:
    def fit_one(n: int) -> Template:
        template = templates[n]
        ours = [(X, y) for image, X, y in examples[n] if held_out is None or not held_out[image]]
        picks = choose_picks(template.window, job.framing.pyramid.extractor.channels)
        regressor = fit_regressor(ours, picks, job.config.ridge)
        return replace(template, stages=(*template.stages, regressor)) if regressor else template

    return job.here("Fitting box regression", fit_one, range(len(templates)))


def choose_picks(window: Window, channels: int) -> Picks:
    """Pick all of a small window's features, or a fixed random part of a large one's."""
    shape = (*window.size, channels)
    index = np.arange(np.prod(shape), dtype=np.int32)
    if len(index) > MOST_FEATURES:
        index = np.sort(np.random.default_rng(0).choice(index, SAMPLED_FEATURES, replace=False))
    return Picks(index, shape)


@dataclass(frozen=True)
class Collector:
    """It collects the windows that fire on one image's objects, with their boxes' errors."""

    geometry: Geometry
    templates: list[Template]
    per_object: int
    mirror: bool

    def __call__(self, job: tuple[int, Sample]) -> list[list[tuple[Array, Array]]]:
        """Return (n, picks) features and (n, 4) targets for each template and object."""
        number, sample = job
        rng, pixels = np.random.default_rng(number), read_image(sample.path)
        examples: list[list[tuple[Array, Array]]] = [[] for _ in self.templates]
        sides = [(pixels, sample), flipped(pixels, sample)] if self.mirror else [(pixels, sample)]
        for (pixels, sample), label in product(
            sides, dict.fromkeys(t.label for t in self.templates)
        ):
            boxes = sample.boxes[(sample.labels == label) & ~sample.ignore]
            ours = [n for n, template in enumerate(self.templates) if template.label == label]
            if len(boxes):
                found = self._of_class([self.templates[n] for n in ours], pixels, boxes, rng)
                for n, each in zip(ours, found, strict=True):
                    examples[n] += each
        return examples

    def _of_class(
        self, templates: list[Template], pixels: Pixels, boxes: Boxes, rng: np.random.Generator
    ) -> list[list[tuple[Array, Array]]]:
        """Scan only the positions and scales at which a window can overlap an object enough."""
        windows = [template.window for template in templates]
        truths = [as_boxes([completed(box, window, pixels) for box in boxes]) for window in windows]
        sides = np.sqrt([window.width * window.height for window in windows])
        reach = np.sqrt(areas(truths[0]) * [[LEAST_IOU], [1 / LEAST_IOU]]).T
        steps = reach / (sides.max(), sides.min())
        regions = [Region(*row) for row in np.hstack([truths[0], steps]).tolist()]
        pending = self.geometry.pyramid.levels(
            pixels, footprint_of(windows), self.geometry.first_step, regions=regions
        )
        best: list[dict[int, tuple[float, Array, Array]]] = [{} for _ in templates]
        for levels in in_batches(pending):
            for template, truth, ours in zip(templates, truths, best, strict=True):
                for column, example in self._examples(template, levels, truth, rng):
                    if column not in ours or example[0] > ours[column][0]:
                        ours[column] = example
        return [[example[1:] for example in ours.values()] for ours in best]

    def _examples(
        self, template: Template, levels: list[Level], truth: Boxes, rng: np.random.Generator
    ) -> Iterator[tuple[int, tuple[float, Array, Array]]]:
        """Yield each object's number, its best score, and some windows' features and targets."""
        found = Candidates.joined([template.scan(level, n) for n, level in enumerate(levels)])
        picks = choose_picks(template.window, self.geometry.pyramid.extractor.channels)
        overlaps, columns = nearest(found.boxes, truth)
        for column in np.unique(columns[overlaps > LEAST_IOU]).tolist():
            rows = np.flatnonzero((overlaps > LEAST_IOU) & (columns == column))
            best = rows[np.argsort(-found.scores[rows], kind="stable")[: 3 * self.per_object]]
            rows = np.sort(rng.permutation(best)[: self.per_object])
            features = windows_of(found[rows], levels, template.window.size)
            if len(picks.index) < features.shape[1]:
                features = features[:, picks.index]
            targets = moves(found.boxes[rows], truth[column, None])
            yield column, (found.scores[best[0]], features, targets)


def fit_regressor(
    examples: list[tuple[Array, Array]], picks: Picks, ridge: float
) -> BoxRegressor | None:
    """Return None for too few objects. `ridge` is in units of the features' total variance."""
    if len(examples) < FEWEST_OBJECTS:
        return None
    X = np.concatenate([features for features, _ in examples], dtype=np.float32)
    targets = np.concatenate([target for _, target in examples], dtype=np.float32)
    alpha = ridge * max(float(X[:2000].var(axis=0).sum()), 1e-6) * len(X) / len(examples)
    mean, typical = X.mean(axis=0), targets.mean(axis=0)
    X -= mean
    few = len(X) < X.shape[1]  # then the dual is the smaller system
    gram = X @ X.T if few else X.T @ X
    gram[np.diag_indices_from(gram)] += alpha
    solved = np.linalg.solve(gram, targets - typical if few else X.T @ (targets - typical))
    weights = np.ascontiguousarray((X.T @ solved if few else solved).T)
    return BoxRegressor(picks, weights, typical - weights @ mean)
