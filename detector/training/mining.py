"""Negatives: random windows at first, then the current templates' mistakes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Pixels
from detector.core.candidates import Candidates
from detector.core.errors import DetectError
from detector.core.sample import Sample
from detector.features.pyramid import Level, Pyramid
from detector.media.images import read_image
from detector.model.patch import Patch
from detector.model.template import Template, Window, footprint_of
from detector.model.windows import windows_of
from detector.training.augment import relit
from detector.training.config import Config
from detector.training.job import Job
from detector.training.learners import Learner
from detector.training.pool import WINDOWS_AN_IMAGE
from detector.training.views import View

RANDOM_FROM = 400  # images that the first, random negatives come from
FEWEST_NEGATIVES = 20
IN_REGION = 0.3  # a window this far inside an ignored box is not mined
PART = 0.7  # a window this far inside an object, or around one, shows that object and no other


@dataclass(frozen=True)
class Target:
    """What to mine for one view."""

    label: str
    window: Window
    count: int
    template: Template | None = None
    learner: Learner | None = None
    """Of its last stage."""
    doubt: float = np.inf
    """In a labelled image, a score above this is likely an unlabelled object."""

    def priorities(self, scores: Array, rng: np.random.Generator) -> Array:
        return self.learner.priorities(scores, rng) if self.learner else rng.random(len(scores))


def mine(job: Job, views: Sequence[View], templates: Sequence[Template], number: int) -> int:
    """Offer the pools the templates' mistakes, or with none random windows; returns how many."""
    config, tasks = job.config, _images_to_mine(job, bool(templates))
    scenes, targets = max(sum(not sample.crop for _, sample in tasks), 1), []
    for n, view in enumerate(views):
        pool = view.pool
        count = int(np.clip((2 if templates else 1) * pool.intake // scenes + 1, *WINDOWS_AN_IMAGE))
        target = Target(view.label, view.window, count)
        if templates:
            typical = max(float(np.median(pool.score[: pool.positives])), 0.0)
            learner = config.learners[len(templates[n].stages)]
            target = replace(
                target, template=templates[n], learner=learner, doubt=config.doubt * typical
            )
        targets.append(target)
        pool.open_round()
    miner, seen = (
        Miner(job.pyramid, job.geometry.first_step, config, targets, (job.seed, number)),
        0,
    )
    for (image, _), finds in zip(tasks, job.over_images("Mining", miner, tasks), strict=True):
        for view, find in zip(views, finds, strict=True):
            if find:
                view.pool.offer(*find, image)
                seen += len(find[0])
    if min(view.pool.negatives for view in views) < FEWEST_NEGATIVES:
        raise DetectError(
            f"Too few negatives: the images have under {FEWEST_NEGATIVES} windows of "
            "background. Add photos without the object, in a folder named neg/."
        )
    return seen


def _images_to_mine(job: Job, by_score: bool) -> list[tuple[int, Sample]]:
    tasks = [
        (n, sample)
        for n, sample in enumerate(job.samples)
        if not len(sample.boxes)
        or (not sample.crop and (sample.exhaustive or (by_score and job.config.parts)))
    ]
    if by_score:
        return tasks
    order = np.random.default_rng(job.seed).permutation(len(tasks))
    scenes = [tasks[i] for i in order if not tasks[i][1].crop][:RANDOM_FROM]
    return scenes + [task for task in tasks if task[1].crop]


def safe_to_mine(found: Candidates, sample: Sample, target: Target, near_iou: float) -> Array:
    """Which windows surely do not show the target's class."""
    boxes, ours = found.boxes, sample.labels == target.label
    if not len(sample.boxes):
        return np.ones(len(boxes), bool)
    safe = ~(geometry.iou(boxes, sample.boxes[ours]) > near_iou).any(axis=1)
    safe &= ~(geometry.covered(boxes, sample.boxes[ours & sample.ignore]) > IN_REGION).any(axis=1)
    explained = (geometry.covered(boxes, sample.boxes) > PART).any(axis=1)
    explained |= (geometry.iou(boxes, sample.boxes[~ours]) > 0.5).any(axis=1)
    if not sample.exhaustive:
        return np.asarray(safe & explained)
    doubted = np.flatnonzero(safe & ~explained & (found.scores > target.doubt))
    worst = doubted[np.argsort(-found.scores[doubted], kind="stable")[:200]]
    return np.asarray(safe & ~(geometry.iou(boxes, boxes[worst]) > near_iou).any(axis=1))


def scan_levels(
    pyramid: Pyramid, pixels: Pixels, windows: list[Window], step: float
) -> list[Level]:
    return [pending.compute() for pending in pyramid.levels(pixels, footprint_of(windows), step)]


def flipped(pixels: Pixels, sample: Sample) -> tuple[Pixels, Sample]:
    boxes = geometry.mirrored(sample.boxes, pixels.shape[1])
    return np.asarray(cv2.flip(pixels, 1), np.uint8), replace(sample, boxes=boxes)


@dataclass(frozen=True)
class Miner:
    """Mines one image for every view. A task for any executor."""

    pyramid: Pyramid
    first_step: float
    config: Config
    targets: list[Target]
    seed: tuple[int, int]

    def __call__(self, job: tuple[int, Sample]) -> list[tuple[Array, Array, Array] | None]:
        """For each view: windows, their scores, and their priorities for the pool."""
        number, sample = job
        rng = np.random.default_rng([*self.seed, number])
        pixels, sample = self._varied(read_image(sample.path), sample, rng)
        if sample.crop:
            return [self._whole_crop(pixels, target, rng) for target in self.targets]
        # A fresh scale each round gives fresh windows.
        step = self.first_step * 2 ** (
            rng.random() / self.pyramid.levels_per_octave * rng.integers(2)
        )
        levels = scan_levels(self.pyramid, pixels, [q.window for q in self.targets], step)
        return [self._mine(levels, sample, target, rng) for target in self.targets]

    def _varied(
        self, pixels: Pixels, sample: Sample, rng: np.random.Generator
    ) -> tuple[Pixels, Sample]:
        if self.config.mirror and rng.random() < 0.5:
            pixels, sample = flipped(pixels, sample)
        pixels = relit(pixels, self.config, rng)
        if sample.crop or min(pixels.shape[:2]) < 64:
            return pixels, sample
        x, y = rng.integers(8, size=2)
        return np.ascontiguousarray(pixels[y:, x:]), replace(
            sample, boxes=sample.boxes - (x, y, x, y)
        )

    def _whole_crop(
        self, pixels: Pixels, target: Target, rng: np.random.Generator
    ) -> tuple[Array, Array, Array] | None:
        size, window = np.array(pixels.shape[1::-1]), target.window
        step = float(min(size / (window.cols, window.rows)))
        patch = Patch(self.pyramid, window, pixels, size / 2, step, self.first_step)
        features = patch.level().grid.reshape(1, -1)
        score = target.template.decision(features) if target.template else np.zeros(1)
        return (features, score, target.priorities(score, rng)) if score[0] > -1 else None

    def _mine(
        self, levels: list[Level], sample: Sample, target: Target, rng: np.random.Generator
    ) -> tuple[Array, Array, Array] | None:
        scan = target.template.scan if target.template else partial(_random_windows, target, rng)
        found = Candidates.joined([scan(level, number) for number, level in enumerate(levels)])
        found = found[safe_to_mine(found, sample, target, self.config.near_iou)]
        priorities = target.priorities(found.scores, rng)
        best = np.sort(np.argsort(-priorities, kind="stable")[: target.count])
        if not len(best):
            return None
        return (
            windows_of(found[best], levels, target.window.size),
            found.scores[best],
            priorities[best],
        )


def _random_windows(
    target: Target, rng: np.random.Generator, level: Level, number: int
) -> Candidates:
    cells = target.window.every_cell(level)
    cells = cells[rng.choice(len(cells), min(len(cells), target.count // 4 + 1), replace=False)]
    cells = cells[target.window.owned(level, cells)]
    boxes = target.window.boxes(level, cells)
    return Candidates.at(cells, boxes, np.zeros(len(cells)), target.label, number, 0)
