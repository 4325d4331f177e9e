"""Negatives: random windows at first, then the current templates' mistakes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Boxes, Pixels
from detector.core.candidates import Candidates
from detector.core.errors import DetectError
from detector.core.overlaps import greatest
from detector.core.sample import Sample
from detector.features.pyramid import Level, PendingLevel, Pyramid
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
PROBES = 6
BATCH_CELLS = 400_000  # about the levels of one tile
MOST_DOUBTED = 200  # windows of an image
FIRST_LOOK = 1000  # windows, of which it is asked whether they are safe before any more are


class Find(NamedTuple):
    """One image's negatives for one view."""

    windows: Array
    scores: Array
    priorities: Array


Task = tuple[int, Sample]
Finds = list[Find | None]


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

    def stricter(self, finds: Sequence["Find | None"]) -> "Target":
        """The pool takes the better half of what the images may offer; a quarter is given up."""
        if self.template is None or self.template.stages:
            return self
        offered = np.full((len(finds), self.count), -np.inf)
        for row, find in zip(offered, finds, strict=True):
            if find:
                row[: len(find.scores)] = find.scores
        first = self.template.first.over(float(np.quantile(offered, 0.25, method="lower")))
        return replace(self, template=replace(self.template, first=first))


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
    miner = Miner(job.pyramid, job.geometry.first_step, config, targets, (job.seed, number))
    seen = 0
    for (image, _), finds in _mined(job, miner, tasks):
        for view, find in zip(views, finds, strict=True):
            if find:
                view.pool.offer(*find, image)
                seen += len(find.scores)
    if min(view.pool.negatives for view in views) < FEWEST_NEGATIVES:
        raise DetectError(
            f"Too few negatives: the images have under {FEWEST_NEGATIVES} windows of "
            "background. Add photos without the object, in a folder named neg/."
        )
    return seen


def _mined(job: Job, miner: "Miner", tasks: list[Task]) -> Iterator[tuple[Task, Finds]]:
    """A young template fires on half of all windows. So a few images go first, and show what
    score a window needs to have any chance of a place in the pool."""
    scenes = [task for task in tasks if not task[1].crop]
    probes = scenes[:: len(scenes) // PROBES] if len(scenes) > 3 * PROBES else []
    probed = list(job.scanners.map(miner, probes))
    yield from zip(probes, probed, strict=True)
    if probes:
        columns = zip(miner.targets, zip(*probed, strict=True), strict=True)
        miner = replace(miner, targets=[target.stricter(finds) for target, finds in columns])
    done = {number for number, _ in probes}
    rest = [task for task in tasks if task[0] not in done]
    yield from zip(rest, job.over_images("Mining", miner, rest), strict=True)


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


def safe_to_mine(boxes: Boxes, sample: Sample, label: str, near_iou: float) -> tuple[Array, Array]:
    """Which windows do not show a labelled object of this class, and which show nothing known."""
    ours = sample.labels == label
    if not len(sample.boxes):
        return np.ones(len(boxes), bool), np.zeros(len(boxes), bool)
    safe = greatest(boxes, sample.boxes[ours]) <= near_iou
    safe &= greatest(boxes, sample.boxes[ours & sample.ignore], share=True) <= IN_REGION
    explained = greatest(boxes, sample.boxes, share=True) > PART
    explained |= greatest(boxes, sample.boxes[~ours]) > 0.5
    return safe & (explained | sample.exhaustive), ~explained


class Selection:
    """One view's best negatives in one image, whose levels come a batch at a time."""

    def __init__(self, target: Target, sample: Sample, near_iou: float) -> None:
        self._target, self._sample, self._near_iou = target, sample, near_iou
        self._doubted = self.boxes = np.zeros((0, 4))
        self.find: Find | None = None

    def add(self, levels: list[Level], rng: np.random.Generator) -> None:
        target = self._target
        scan = target.template.scan if target.template else partial(_random_windows, target, rng)
        found = Candidates.joined([scan(level, number) for number, level in enumerate(levels)])
        self._doubt(found[found.scores > target.doubt])
        priorities = target.priorities(found.scores, rng)
        rows = _first_passing(
            priorities, target.count, lambda rows: self._usable(found.boxes[rows])
        )
        rows, parts, boxes = np.sort(rows), [self.find] if self.find else [], self.boxes
        if len(rows):
            windows = windows_of(found[rows], levels, target.window.size)
            parts.append(Find(windows, found.scores[rows], priorities[rows]))
            boxes = np.vstack([boxes, found.boxes[rows]])
        if self.find:
            both = Find(*map(np.concatenate, zip(*parts, strict=True)))
            rows = _first_passing(both.priorities, target.count, lambda r: self._usable(boxes[r]))
            parts, boxes = [Find(*(column[rows] for column in both))], boxes[rows]
        self.find, self.boxes = parts[0] if len(boxes) else None, boxes

    def _doubt(self, strong: Candidates) -> None:
        def suspect(rows: Array) -> Array:
            return np.asarray(np.logical_and(*self._judged(strong.boxes[rows])))

        rows = _first_passing(strong.scores, MOST_DOUBTED, suspect)
        self._doubted = np.vstack([self._doubted, strong.boxes[rows]])

    def _judged(self, boxes: Boxes) -> tuple[Array, Array]:
        return safe_to_mine(boxes, self._sample, self._target.label, self._near_iou)

    def _usable(self, boxes: Boxes) -> Array:
        return self._judged(boxes)[0] & (greatest(boxes, self._doubted) <= self._near_iou)


def _first_passing(priorities: Array, count: int, passes: Callable[[Array], Array]) -> Array:
    """The rows of highest priority that pass. It asks of no more than it must."""
    order, rows, start = np.argsort(-priorities, kind="stable"), np.zeros(0, np.intp), 0
    while len(rows) < count and len(part := order[start : 2 * start + FIRST_LOOK]):
        rows, start = np.append(rows, part[passes(part)]), start + len(part)
    return rows[:count]


def in_batches(levels: Iterable[PendingLevel]) -> Iterator[list[Level]]:
    """Computed, and as many at a time as fit in `BATCH_CELLS`. Each list is emptied after use."""
    batch, cells = list[Level](), 0
    for pending in levels:
        size = pending.lattice.rows * pending.lattice.cols
        if batch and cells + size > BATCH_CELLS:
            yield batch
            batch.clear()
            cells = 0
        batch.append(pending.compute())
        cells += size
    yield batch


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

    def __call__(self, job: Task) -> Finds:
        number, sample = job
        rng = np.random.default_rng([*self.seed, number])
        pixels, sample = self._varied(read_image(sample.path), sample, rng)
        if sample.crop:
            return [self._whole_crop(pixels, target, rng) for target in self.targets]
        # A fresh scale each round gives fresh windows.
        step = self.first_step * 2 ** (
            rng.random() / self.pyramid.levels_per_octave * rng.integers(2)
        )
        footprint = footprint_of(target.window for target in self.targets)
        selections = [Selection(each, sample, self.config.near_iou) for each in self.targets]
        for levels in in_batches(self.pyramid.levels(pixels, footprint, step)):
            for selection in selections:
                selection.add(levels, rng)
        return [selection.find for selection in selections]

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

    def _whole_crop(self, pixels: Pixels, target: Target, rng: np.random.Generator) -> Find | None:
        size, window = np.array(pixels.shape[1::-1]), target.window
        step = float(min(size / (window.cols, window.rows)))
        patch = Patch(self.pyramid, window, pixels, size / 2, step, self.first_step)
        features = patch.level().grid.reshape(1, -1)
        score = target.template.decision(features) if target.template else np.zeros(1)
        return Find(features, score, target.priorities(score, rng)) if score[0] > -1 else None


def _random_windows(
    target: Target, rng: np.random.Generator, level: Level, number: int
) -> Candidates:
    shape = np.maximum(np.subtract(level.grid.shape[:2], target.window.size) + 1, 0)
    chosen = rng.choice(shape.prod(), min(shape.prod(), target.count // 4 + 1), replace=False)
    cells = np.column_stack(np.divmod(chosen, max(shape[0], 1)))
    cells = cells[target.window.owned(level, cells)]
    boxes = target.window.boxes(level, cells)
    return Candidates.at(cells, boxes, np.zeros(len(cells)), target.label, number, 0)
