"""Cuts the positives: windows of the labelled objects, augmented and aligned to a template."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from detector.core.arrays import Array, Pixels
from detector.core.overlaps import greatest
from detector.features.pyramid import Level, Pyramid
from detector.media.images import read_image
from detector.models.sliding.patch import Patch
from detector.models.sliding.template import Template, Window
from detector.models.sliding.windows import whole_windows
from detector.training.augment import Augmentation, cropped, warped
from detector.training.sliding.config import SlidingConfig
from detector.training.sliding.geometry import SlidingJob

REALIGN_IOU = 0.7
ZOOM_JITTER = 0.2  # octaves, for each cell of shift


def completed(box: Array, window: Window, pixels: Pixels) -> Array:
    """Grow a box that the image's edge cut short past that edge, to the window's shape."""
    box, (height, width) = box.copy(), pixels.shape[:2]
    sides = box[2:] - box[:2]
    missing = sides[::-1] * (window.width / window.height, window.height / window.width) - sides
    for axis, limit in enumerate((width, height)):
        at_start, at_end = box[axis] <= 0.5, box[axis + 2] >= limit - 0.5
        if missing[axis] > 0 and at_start != at_end:
            box[axis if at_start else axis + 2] += missing[axis] * (-1 if at_start else 1)
    return box


@dataclass(frozen=True, eq=False)
class Member:
    """One object, as a view uses it."""

    image: int
    path: Path
    box: Array
    flipped: bool = False


@dataclass(frozen=True)
class Cut:
    """What to cut for one view."""

    window: Window
    copies: int
    roll: float = 0.0
    aligners: tuple[Template, Template] | None = None
    """The templates to align to: one for objects as they are, and one for mirrored objects."""


@dataclass(frozen=True)
class Cutter:
    """It cuts the objects of one image."""

    pyramid: Pyramid
    first_step: float
    config: SlidingConfig
    cuts: list[Cut]
    seed: int

    def __call__(self, members: list[tuple[int, Member]]) -> list[Array]:
        """Return (copies, features) windows for each pair of a cut's number and an object."""
        first = members[0][1]
        pixels, rng = read_image(first.path), np.random.default_rng([self.seed, first.image])
        return [self._windows(pixels, member, self.cuts[cut], rng) for cut, member in members]

    def _windows(self, pixels: Pixels, member: Member, cut: Cut, rng: np.random.Generator) -> Array:
        config, window = self.config, cut.window
        order = self.pyramid.extractor.mirror(*window.size) if member.flipped else slice(None)
        windows, patch = [], None
        aligner = cut.aligners and cut.aligners[member.flipped]
        varied = replace(config.augment, mirror=True) != Augmentation()
        for copy in range(cut.copies):
            if patch is None or varied or config.overhead or config.cropped:
                patch, box = self._patch(pixels, member, cut, rng, plain=copy == 0)
            noise = rng.uniform(-1, 1, 3) * config.jitter * (copy > 0)
            shift, zoom = noise[:2], 2 ** (ZOOM_JITTER * noise[2])
            if not aligner:
                windows.append(patch.level(shift, zoom).grid.ravel()[order])
                continue
            windows.append(_best_window(aligner, patch.levels_nearby(shift, zoom), box)[order])
        return np.array(windows)

    def _patch(
        self, pixels: Pixels, member: Member, cut: Cut, rng: np.random.Generator, plain: bool
    ) -> tuple[Patch, Array]:
        """Return one augmented copy of the object, and its box in that copy."""
        config, box = self.config, completed(member.box, cut.window, pixels)
        wobble = rng.uniform(-1, 1, 3) * (not plain)
        roll = (-cut.roll if member.flipped else cut.roll) + config.augment.tilt * wobble[0]
        stretch = np.exp(config.augment.stretch * wobble[1])
        view = roll, stretch, config.overhead * max(wobble[2], 0)
        if not plain and rng.random() < config.cropped:
            pixels, box = cropped(pixels, box, config.overhang, rng)
        centre, step = (box[:2] + box[2:]) / 2, cut.window.step_for(box)

        def alter(crop: Pixels, middle: Array, scale: float) -> Pixels:
            return config.augment.relit(warped(crop, middle, (box[3] - box[1]) * scale, *view), rng)

        return Patch(self.pyramid, cut.window, pixels, centre, step, self.first_step, alter), box


def _best_window(aligner: Template, levels: list[Level], box: Array) -> Array:
    """Return the features of the best-scoring window, among those that fit `box` well."""
    window = aligner.window
    scans = [aligner.first.scan(level.grid, window.size) for level in levels]
    boxes = [window.boxes(level, cells) for level, (cells, _) in zip(levels, scans, strict=True)]
    overlaps = greatest(np.concatenate(boxes), box[None])
    scores = np.concatenate([scores for _, scores in scans])
    best = int(np.where(overlaps >= min(REALIGN_IOU, overlaps.max()), scores, -np.inf).argmax())
    number, row = divmod(best, len(boxes[0]))
    return np.asarray(
        whole_windows(levels[number].grid, scans[number][0][row, None], window.size)[0]
    )


def cut_members(
    job: SlidingJob, cutter: Cutter, members: Sequence[Sequence[Member]]
) -> Iterator[tuple[int, Member, Array]]:
    """Yield each member's cut number, itself and its windows, in the order of the images."""
    by_image = defaultdict(list)
    for n, ours in enumerate(members):
        for member in ours:
            by_image[member.image].append((n, member))
    tasks = [by_image[image] for image in sorted(by_image)]
    for task, windows in zip(
        tasks, job.over_images("Cutting positives", cutter, tasks), strict=True
    ):
        for (n, member), copies in zip(task, windows, strict=True):
            yield n, member, copies
