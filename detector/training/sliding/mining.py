"""Hard-negative mining: the current templates' false alarms become their next negatives."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from detector.core.arrays import Array, Pixels
from detector.core.errors import DetectError
from detector.core.sample import Sample
from detector.features.pyramid import Level, PendingLevel
from detector.media.images import read_image
from detector.models.sliding.patch import Patch
from detector.models.sliding.template import Template, Window, footprint_of
from detector.models.sliding.windows import whole_windows
from detector.training.augment import flipped
from detector.training.sliding.config import SlidingConfig
from detector.training.sliding.geometry import Geometry, SlidingJob
from detector.training.sliding.pool import WINDOWS_PER_IMAGE, Negatives
from detector.training.sliding.selection import Selection, Target
from detector.training.sliding.views import View

RANDOM_FROM = 400  # images that the first, random negatives come from
FEWEST_NEGATIVES = 20
PROBES = 6
BATCH_CELLS = 250_000  # the levels of a usual photo


Task = tuple[int, Sample]
Batches = list[Negatives | None]


def mine_hard_negatives(
    job: SlidingJob, views: Sequence[View], templates: Sequence[Template], round_number: int
) -> int:
    """Scan the training images, and add the false alarms to the pools. Return how many came up."""
    tasks, targets = _images_to_mine(job, job.config.parts), []
    for view, template in zip(views, templates, strict=True):
        typical = max(float(np.median(view.pool.score[: view.pool.positives])), 0.0)
        count = _quota(2 * view.pool.intake, tasks)
        learner = job.config.learners[len(template.stages)]
        cutoff = job.config.doubt * typical
        targets.append(Target(view.label, view.window, count, template, learner, cutoff))
    return _add_negatives(job, views, targets, tasks, round_number)


def sample_random_negatives(job: SlidingJob, views: Sequence[View]) -> None:
    """Fill the pools with random windows of background, for the first fit."""
    every = _images_to_mine(job, parts=False)
    shuffled = (every[i] for i in np.random.default_rng(job.seed).permutation(len(every)))
    tasks = [task for task in shuffled if not task[1].crop][:RANDOM_FROM]
    tasks += [task for task in every if task[1].crop]
    targets = [Target(view.label, view.window, _quota(view.pool.intake, tasks)) for view in views]
    _add_negatives(job, views, targets, tasks, 0)


def _quota(wanted: int, tasks: list[Task]) -> int:
    """Return how many windows each image may offer."""
    scenes = max(sum(not sample.crop for _, sample in tasks), 1)
    return int(np.clip(wanted // scenes + 1, *WINDOWS_PER_IMAGE))


def _add_negatives(
    job: SlidingJob, views: Sequence[View], targets: list[Target], tasks: list[Task], number: int
) -> int:
    for view in views:
        view.pool.open_round()
    miner = Miner(job.framing, job.config, targets, (job.seed, number))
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


def cut_negatives_again(job: SlidingJob, views: Sequence[View]) -> None:
    """Cut the pools' negatives from where they were mined: a checkpoint holds only that."""
    pools, targets = [v.pool for v in views], [Target(v.label, v.window, 0) for v in views]
    slots: dict[int, dict[int, list[list[int]]]] = defaultdict(dict)  # by round, image and view
    for n, pool in enumerate(pools):
        for slot in np.flatnonzero(pool.used & ~pool.positive).tolist():
            images = slots[int(pool.origin[slot, 0])]
            images.setdefault(int(pool.image[slot]), [[] for _ in pools])[n].append(slot)
    for number, images in slots.items():
        miner = Miner(job.framing, job.config, targets, (job.seed, number))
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


def _mined(job: SlidingJob, miner: "Miner", tasks: list[Task]) -> Iterator[tuple[Task, Batches]]:
    """Mine a few images first, to learn what score has any chance of a slot in the pool.

    That saves much time, because a young template fires on half of all windows.
    """
    scenes = [task for task in tasks if not task[1].crop]
    probes = scenes[:: len(scenes) // PROBES] if len(scenes) > 3 * PROBES else []
    probed = list(job.scanners.map(miner, probes))
    yield from zip(probes, probed, strict=True)
    if probes:
        columns = zip(miner.targets, zip(*probed, strict=True), strict=True)
        miner = replace(miner, targets=[target.probed(finds) for target, finds in columns])
    done = {number for number, _ in probes}
    rest = [task for task in tasks if task[0] not in done]
    yield from zip(rest, job.over_images("Mining", miner, rest), strict=True)


def _images_to_mine(job: SlidingJob, parts: bool) -> list[Task]:
    """With `parts`, also take the images in which only parts of labelled objects are safe."""
    numbered = enumerate(job.samples)
    return [
        (n, s) for n, s in numbered if not len(s.boxes) or (not s.crop and (s.exhaustive or parts))
    ]


def in_batches(levels: Iterable[PendingLevel]) -> Iterator[list[Level]]:
    """Compute as many levels at a time as fit in `BATCH_CELLS`. Each list is emptied after use."""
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


@dataclass(frozen=True)
class Miner:
    """It mines one image for every view."""

    geometry: Geometry
    config: SlidingConfig
    targets: list[Target]
    seed: tuple[int, int]

    def __call__(self, job: Task) -> Batches:
        pixels, sample, levels, rng = self._seen(job)
        if sample.crop:
            return [self._whole_crop(pixels, target, rng) for target in self.targets]
        selections = [Selection(each, sample, self.config.near_iou) for each in self.targets]
        first = 0
        for batch in in_batches(levels):
            for selection in selections:
                selection.add(batch, (self.seed[1], first), rng)
            first += len(batch)
        return [selection.negatives for selection in selections]

    def again(self, job: tuple[Task, list[Array]]) -> list[Array]:
        """Cut the windows that each view once mined at these rows of level, x and y."""
        (pixels, sample, levels, _), wanted = self._seen(job[0]), job[1]
        windows = [target.window for target in self.targets]
        if sample.crop:
            return [self._crop_features(pixels, window) for window in windows]
        shapes = [
            (len(at), w.rows * w.cols * self.geometry.pyramid.extractor.channels)
            for at, w in zip(wanted, windows, strict=True)
        ]
        found = [np.empty(shape, self.geometry.pyramid.extractor.dtype) for shape in shapes]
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
        """Return the image as this round's augmentation shows it, and its pyramid."""
        number, sample = job
        rng = np.random.default_rng([*self.seed, number])
        pixels, sample = self._varied(read_image(sample.path), sample, rng)
        # A fresh scale each round gives fresh windows.
        step = self.geometry.first_step * 2 ** (
            rng.random() / self.geometry.pyramid.levels_per_octave * rng.integers(2)
        )
        footprint = footprint_of(target.window for target in self.targets)
        return pixels, sample, self.geometry.pyramid.levels(pixels, footprint, step), rng

    def _varied(
        self, pixels: Pixels, sample: Sample, rng: np.random.Generator
    ) -> tuple[Pixels, Sample]:
        if self.config.augment.mirror and rng.random() < 0.5:
            pixels, sample = flipped(pixels, sample)
        pixels = self.config.augment.relit(pixels, rng)
        if sample.crop or min(pixels.shape[:2]) < 64:
            return pixels, sample
        x, y = rng.integers(8, size=2)
        return pixels[y:, x:], replace(sample, boxes=sample.boxes - (x, y, x, y))

    def _whole_crop(
        self, pixels: Pixels, target: Target, rng: np.random.Generator
    ) -> Negatives | None:
        features = self._crop_features(pixels, target.window)
        score = target.template.decision(features) if target.template else np.zeros(1)
        origin = np.array([[self.seed[1], 0, 0, 0]])
        if score[0] <= -1:  # it is outside the margin
            return None
        return Negatives(features, score, target.priorities(score, rng), origin)

    def _crop_features(self, pixels: Pixels, window: Window) -> Array:
        size = np.array(pixels.shape[1::-1])
        step = float(min(size / (window.cols, window.rows)))
        patch = Patch(
            self.geometry.pyramid, window, pixels, size / 2, step, self.geometry.first_step
        )
        return patch.level().grid.reshape(1, -1)
