"""Negatives from one image: random windows at first, then the current templates' mistakes."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Boxes, Pixels
from detector.core.sample import Sample
from detector.features.pyramid import Level, Pyramid
from detector.media.images import read_image
from detector.model.patch import Patch
from detector.model.template import Frame, Template, footprint_of
from detector.model.windows import whole_windows
from detector.training.config import Config
from detector.training.variation import relit

IN_REGION = 0.3  # a window this far inside an ignored box is not mined
PART = 0.7  # a window this far inside an object, or around one, shows that object and no other


@dataclass(frozen=True)
class Quarry:
    """What to mine for one view."""

    label: str
    frame: Frame
    count: int
    template: Template | None = None
    doubt: float = np.inf
    """In a labelled image, a score above this is likely an unlabelled object."""


@dataclass(frozen=True)
class Candidates:
    """Windows on a list of levels, as parallel arrays."""

    levels: list[Level]
    frame: Frame
    level: Array
    cells: Array
    scores: Array
    boxes: Boxes

    @staticmethod
    def on(levels: list[Level], frame: Frame, hits: list[tuple[Array, Array]]) -> "Candidates":
        boxes = [frame.boxes(level, cells) for level, (cells, _) in zip(levels, hits, strict=True)]
        return Candidates(
            levels,
            frame,
            np.repeat(np.arange(len(hits)), [len(cells) for cells, _ in hits]),
            np.concatenate([np.zeros((0, 2), np.intp), *(cells for cells, _ in hits)]),
            np.concatenate([np.zeros(0), *(scores for _, scores in hits)]),
            np.concatenate([np.zeros((0, 4)), *boxes]),
        )

    def windows(self, rows: Array) -> Array:
        """The features of these rows, which must be sorted."""
        return np.concatenate(
            [
                whole_windows(
                    self.levels[n].grid, self.cells[rows[self.level[rows] == n]], self.frame.window
                )
                for n in np.unique(self.level[rows])
            ]
        )


def scan_levels(pyramid: Pyramid, pixels: Pixels, frames: list[Frame], step: float) -> list[Level]:
    return [pending.compute() for pending in pyramid.levels(pixels, footprint_of(frames), step)]


def flipped(pixels: Pixels, sample: Sample) -> tuple[Pixels, Sample]:
    boxes = geometry.mirrored(sample.boxes, pixels.shape[1])
    return np.asarray(cv2.flip(pixels, 1), np.uint8), replace(sample, boxes=boxes)


@dataclass(frozen=True)
class Miner:
    """Mines one image for every view. A task for any executor."""

    pyramid: Pyramid
    first_step: float
    config: Config
    quarries: list[Quarry]
    seed: tuple[int, int]

    def __call__(self, job: tuple[int, Sample]) -> list[tuple[Array, Array, Array] | None]:
        """For each view: windows, their scores, and their priorities for the pool."""
        number, sample = job
        rng = np.random.default_rng([*self.seed, number])
        pixels, sample = self._varied(read_image(sample.path), sample, rng)
        if sample.crop:
            return [self._whole_crop(pixels, quarry, rng) for quarry in self.quarries]
        # A fresh scale each round gives fresh windows.
        step = self.first_step * 2 ** (
            rng.random() / self.pyramid.levels_per_octave * rng.integers(2)
        )
        levels = scan_levels(self.pyramid, pixels, [q.frame for q in self.quarries], step)
        return [self._mine(levels, sample, quarry, rng) for quarry in self.quarries]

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
        self, pixels: Pixels, quarry: Quarry, rng: np.random.Generator
    ) -> tuple[Array, Array, Array] | None:
        size, frame = np.array(pixels.shape[1::-1]), quarry.frame
        step = float(min(size / (frame.cols, frame.rows)))
        window = (
            Patch(self.pyramid, frame, pixels, size / 2, step, self.first_step)
            .level()
            .grid.reshape(1, -1)
        )
        score = quarry.template.decision(window) if quarry.template else np.zeros(1)
        return (window, score, self._priorities(score, quarry, rng)) if score[0] > -1 else None

    def _mine(
        self, levels: list[Level], sample: Sample, quarry: Quarry, rng: np.random.Generator
    ) -> tuple[Array, Array, Array] | None:
        if quarry.template:
            hits = [quarry.template.scan(level) for level in levels]
        else:
            hits = [_random_cells(level, quarry, rng) for level in levels]
        found = Candidates.on(levels, quarry.frame, hits)
        rows = np.flatnonzero(self._safe(found, sample, quarry))
        priorities = self._priorities(found.scores[rows], quarry, rng)
        best = np.sort(np.argsort(-priorities, kind="stable")[: quarry.count])
        rows = rows[best]
        return (found.windows(rows), found.scores[rows], priorities[best]) if len(rows) else None

    def _priorities(self, scores: Array, quarry: Quarry, rng: np.random.Generator) -> Array:
        """An SVM needs the worst mistakes; boosting needs a fair sample of them."""
        by_score = quarry.template and (self.config.learner == "svm" or quarry.template.later)
        return scores if by_score else rng.random(len(scores))

    def _safe(self, found: Candidates, sample: Sample, quarry: Quarry) -> Array:
        """Which windows surely do not show the view's class."""
        boxes, ours = found.boxes, sample.labels == quarry.label
        if not len(sample.boxes):
            return np.ones(len(boxes), bool)
        safe = ~(geometry.iou(boxes, sample.boxes[ours]) > self.config.near_iou).any(axis=1)
        safe &= ~(geometry.covered(boxes, sample.boxes[ours & sample.ignore]) > IN_REGION).any(
            axis=1
        )
        explained = (geometry.covered(boxes, sample.boxes) > PART).any(axis=1)
        explained |= (geometry.iou(boxes, sample.boxes[~ours]) > 0.5).any(axis=1)
        if not sample.exhaustive:
            return np.asarray(safe & explained)
        doubted = np.flatnonzero(safe & ~explained & (found.scores > quarry.doubt))
        worst = doubted[np.argsort(-found.scores[doubted], kind="stable")[:200]]
        near_doubt = (geometry.iou(boxes, boxes[worst]) > self.config.near_iou).any(axis=1)
        return np.asarray(safe & ~near_doubt)


def _random_cells(level: Level, quarry: Quarry, rng: np.random.Generator) -> tuple[Array, Array]:
    cells = quarry.frame.every_cell(level)
    cells = cells[rng.choice(len(cells), min(len(cells), quarry.count // 4 + 1), replace=False)]
    cells = cells[quarry.frame.owned(level, cells)]
    return cells, np.zeros(len(cells))
