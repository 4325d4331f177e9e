"""Chooses which windows of one image become negatives for one view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from detector.core.arrays import Array, Boxes
from detector.core.candidates import Candidates
from detector.core.overlaps import greatest
from detector.core.sample import Sample
from detector.features.pyramid import Level
from detector.models.sliding.template import Template, Window
from detector.models.sliding.windows import windows_of
from detector.training.calibration import IN_REGION, PART
from detector.training.sliding.learners import Learner
from detector.training.sliding.pool import Negatives

MOST_SUSPECTS = 200  # windows of an image that may be unlabelled objects
FIRST_CHECKED = 1000  # windows; more are checked for safety only if too few of these pass


@dataclass(frozen=True)
class Target:
    """What to mine for one view."""

    label: str
    window: Window
    count: int
    template: Template | None = None
    learner: Learner | None = None
    """The learner of the template's last stage."""
    cutoff: float = np.inf
    """The mining cut-off: in a labelled image, a higher score is likely an unlabelled object."""

    def priorities(self, scores: Array, rng: np.random.Generator) -> Array:
        return self.learner.priorities(scores, rng) if self.learner else rng.random(len(scores))

    def probed(self, finds: Sequence[Negatives | None]) -> "Target":
        """Reject the lowest quarter of what these images offered. The pool takes only half."""
        offered = np.full((len(finds), self.count), -np.inf)
        for row, find in zip(offered, finds, strict=True):
            if find:
                row[: len(find.scores)] = find.scores
        return self.stricter(float(np.quantile(offered, 0.25, method="lower")))

    def stricter(self, least: float) -> "Target":
        if self.template is None or self.template.stages:
            return self
        first = self.template.first.stricter(least)
        return replace(self, template=replace(self.template, first=first))


def safe_to_mine(boxes: Boxes, sample: Sample, label: str, near_iou: float) -> tuple[Array, Array]:
    """Mark the windows that show no object of this class, and those that show nothing known."""
    ours = sample.labels == label
    if not len(sample.boxes):
        return np.ones(len(boxes), bool), np.zeros(len(boxes), bool)
    safe = greatest(boxes, sample.boxes[ours]) <= near_iou
    safe &= greatest(boxes, sample.boxes[ours & sample.ignore], share=True) <= IN_REGION
    explained = greatest(boxes, sample.boxes, share=True) > PART
    explained |= greatest(boxes, sample.boxes[~ours]) > 0.5
    return safe & (explained | sample.exhaustive), ~explained


class Selection:
    """It keeps one view's best negatives in one image, whose levels come a batch at a time."""

    def __init__(self, target: Target, sample: Sample, near_iou: float) -> None:
        self._target, self._sample, self._near_iou = target, sample, near_iou
        self._suspects = self.boxes = np.zeros((0, 4))
        self.negatives: Negatives | None = None

    def add(self, levels: list[Level], origin: tuple[int, int], rng: np.random.Generator) -> None:
        """`origin` is the round, and the number of the first of these levels."""
        target = self._target
        scan = target.template.scan if target.template else partial(_random_windows, target, rng)
        found = Candidates.joined([scan(level, number) for number, level in enumerate(levels)])
        self._note_suspects(found[found.scores > target.cutoff])
        priorities = target.priorities(found.scores, rng)
        rows = _first_passing(
            priorities, target.count, lambda rows: self._usable(found.boxes[rows])
        )
        rows, parts, boxes = np.sort(rows), [self.negatives] if self.negatives else [], self.boxes
        if len(rows):
            windows = windows_of(found[rows], levels, target.window.size)
            origins = np.column_stack(
                [np.add(origin, found.levels[rows, None] * (0, 1)), found.cells[rows]]
            )
            parts.append(Negatives(windows, found.scores[rows], priorities[rows], origins))
            boxes = np.vstack([boxes, found.boxes[rows]])
        if self.negatives:
            both = Negatives(*map(np.concatenate, zip(*parts, strict=True)))
            rows = _first_passing(both.priorities, target.count, lambda r: self._usable(boxes[r]))
            parts, boxes = [Negatives(*(column[rows] for column in both))], boxes[rows]
        self.negatives, self.boxes = parts[0] if len(boxes) else None, boxes
        if self.negatives and len(boxes) == target.count:
            self._target = target.stricter(self.negatives.scores.min())

    def _note_suspects(self, strong: Candidates) -> None:
        def suspect(rows: Array) -> Array:
            return np.asarray(np.logical_and(*self._judged(strong.boxes[rows])))

        rows = _first_passing(strong.scores, MOST_SUSPECTS, suspect)
        self._suspects = np.vstack([self._suspects, strong.boxes[rows]])

    def _judged(self, boxes: Boxes) -> tuple[Array, Array]:
        return safe_to_mine(boxes, self._sample, self._target.label, self._near_iou)

    def _usable(self, boxes: Boxes) -> Array:
        return self._judged(boxes)[0] & (greatest(boxes, self._suspects) <= self._near_iou)


def _first_passing(priorities: Array, count: int, passes: Callable[[Array], Array]) -> Array:
    """Return the rows of highest priority that pass, and test no more rows than that takes."""
    order, rows, start = np.argsort(-priorities, kind="stable"), np.zeros(0, np.intp), 0
    while len(rows) < count and len(part := order[start : 2 * start + FIRST_CHECKED]):
        rows, start = np.append(rows, part[passes(part)]), start + len(part)
    return rows[:count]


def _random_windows(
    target: Target, rng: np.random.Generator, level: Level, number: int
) -> Candidates:
    shape = np.maximum(np.subtract(level.grid.shape[:2], target.window.size) + 1, 0)
    chosen = rng.choice(shape.prod(), min(shape.prod(), target.count // 4 + 1), replace=False)
    cells = np.column_stack(np.divmod(chosen, max(shape[0], 1)))
    cells = cells[target.window.owned(level, cells)]
    boxes = target.window.boxes(level, cells)
    return Candidates.at(cells, boxes, np.zeros(len(cells)), target.label, number, 0)
