"""Negatives: random windows at first, then the current templates' mistakes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Pixels
from detector.core.errors import DetectError
from detector.core.sample import Sample
from detector.features.pyramid import Level, PendingLevel, Pyramid
from detector.media.images import read_image
from detector.model.patch import Patch
from detector.model.template import Template, Window, footprint_of
from detector.model.windows import whole_windows
from detector.training.augment import relit
from detector.training.config import Config
from detector.training.job import Job
from detector.training.pool import WINDOWS_AN_IMAGE, Find
from detector.training.selection import Selection, Target
from detector.training.views import View

RANDOM_FROM = 400  # images that the first, random negatives come from
FEWEST_NEGATIVES = 20
PROBES = 6
BATCH_CELLS = 250_000  # the levels of a usual photo


Task = tuple[int, Sample]
Finds = list[Find | None]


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
                view.pool.offer(find, image)
                seen += len(find.scores)
    if min(view.pool.negatives for view in views) < FEWEST_NEGATIVES:
        raise DetectError(
            f"Too few negatives: the images have under {FEWEST_NEGATIVES} windows of "
            "background. Add photos without the object, in a folder named neg/."
        )
    return seen


def refill(job: Job, views: Sequence[View]) -> None:
    """Cuts the pools' negatives again, from where they were mined."""
    pools, targets = [v.pool for v in views], [Target(v.label, v.window, 0) for v in views]
    slots: dict[int, dict[int, list[list[int]]]] = defaultdict(dict)  # by round, image and view
    for n, pool in enumerate(pools):
        for slot in np.flatnonzero(pool.used & ~pool.positive).tolist():
            images = slots[int(pool.origin[slot, 0])]
            images.setdefault(int(pool.image[slot]), [[] for _ in pools])[n].append(slot)
    for number, images in slots.items():
        miner = Miner(job.pyramid, job.geometry.first_step, job.config, targets, (job.seed, number))
        tasks = [
            (
                (image, job.samples[image]),
                [p.origin[s, 1:] for p, s in zip(pools, ours, strict=True)],
            )
            for image, ours in images.items()
        ]
        cut = job.over_images("Cutting the negatives again", miner.again, tasks)
        for ours, windows in zip(images.values(), cut, strict=True):
            for pool, rows, features in zip(pools, ours, windows, strict=True):
                pool.X[rows] = features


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
        pixels, sample, levels, rng = self._seen(job)
        if sample.crop:
            return [self._whole_crop(pixels, target, rng) for target in self.targets]
        selections = [Selection(each, sample, self.config.near_iou) for each in self.targets]
        first = 0
        for batch in in_batches(levels):
            for selection in selections:
                selection.add(batch, (self.seed[1], first), rng)
            first += len(batch)
        return [selection.find for selection in selections]

    def again(self, job: tuple[Task, list[Array]]) -> list[Array]:
        """For each view, the windows that it once mined at these rows of level, x and y."""
        (pixels, sample, levels, _), wanted = self._seen(job[0]), job[1]
        windows = [target.window for target in self.targets]
        if sample.crop:
            return [self._crop_features(pixels, window) for window in windows]
        shapes = [
            (len(at), w.rows * w.cols * self.pyramid.extractor.channels)
            for at, w in zip(wanted, windows, strict=True)
        ]
        found = [np.empty(shape, self.pyramid.extractor.dtype) for shape in shapes]
        for number, pending in enumerate(levels):
            rows = [np.flatnonzero(at[:, 0] == number) for at in wanted]
            if any(map(len, rows)):
                grid = pending.compute().grid
                for ours, at, here, window in zip(found, wanted, rows, windows, strict=True):
                    ours[here] = whole_windows(grid, at[here, 1:], window.size)
        return found

    def _seen(
        self, job: Task
    ) -> tuple[Pixels, Sample, Iterator[PendingLevel], np.random.Generator]:
        """The image as this round sees it."""
        number, sample = job
        rng = np.random.default_rng([*self.seed, number])
        pixels, sample = self._varied(read_image(sample.path), sample, rng)
        # A fresh scale each round gives fresh windows.
        step = self.first_step * 2 ** (
            rng.random() / self.pyramid.levels_per_octave * rng.integers(2)
        )
        footprint = footprint_of(target.window for target in self.targets)
        return pixels, sample, self.pyramid.levels(pixels, footprint, step), rng

    def _varied(
        self, pixels: Pixels, sample: Sample, rng: np.random.Generator
    ) -> tuple[Pixels, Sample]:
        if self.config.mirror and rng.random() < 0.5:
            pixels, sample = flipped(pixels, sample)
        pixels = relit(pixels, self.config, rng)
        if sample.crop or min(pixels.shape[:2]) < 64:
            return pixels, sample
        x, y = rng.integers(8, size=2)
        return pixels[y:, x:], replace(sample, boxes=sample.boxes - (x, y, x, y))

    def _whole_crop(self, pixels: Pixels, target: Target, rng: np.random.Generator) -> Find | None:
        features = self._crop_features(pixels, target.window)
        score = target.template.decision(features) if target.template else np.zeros(1)
        origin = np.array([[self.seed[1], 0, 0, 0]])
        return (
            Find(features, score, target.priorities(score, rng), origin) if score[0] > -1 else None
        )

    def _crop_features(self, pixels: Pixels, window: Window) -> Array:
        size = np.array(pixels.shape[1::-1])
        step = float(min(size / (window.cols, window.rows)))
        patch = Patch(self.pyramid, window, pixels, size / 2, step, self.first_step)
        return patch.level().grid.reshape(1, -1)
