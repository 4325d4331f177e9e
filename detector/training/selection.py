"""Which windows of one image to take as negatives for one view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from detector.core.arrays import Array, Boxes
from detector.core.candidates import Candidates
from detector.core.overlaps import greatest
from detector.core.sample import Sample
from detector.features.pyramid import Level
from detector.model.template import Template, Window
from detector.model.windows import windows_of
from detector.training.learners import Learner
from detector.training.pool import Find

IN_REGION = 0.3  # a window this far inside an ignored box is not mined
PART = 0.7  # a window this far inside an object, or around one, shows that object and no other
MOST_DOUBTED = 200  # windows of an image
FIRST_LOOK = 1000  # windows, of which it is asked whether they are safe before any more are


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
        offered = np.full((len(finds), self.count), -np.inf)
        for row, find in zip(offered, finds, strict=True):
            if find:
                row[: len(find.scores)] = find.scores
        return self.over(float(np.quantile(offered, 0.25, method="lower")))

    def over(self, floor: float) -> "Target":
        if self.template is None or self.template.stages:
            return self
        first = self.template.first.over(floor)
        return replace(self, template=replace(self.template, first=first))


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

    def add(self, levels: list[Level], origin: tuple[int, int], rng: np.random.Generator) -> None:
        """`origin` is the round, and the number of the first of these levels."""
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
            origins = np.column_stack(
                [np.add(origin, found.levels[rows, None] * (0, 1)), found.cells[rows]]
            )
            parts.append(Find(windows, found.scores[rows], priorities[rows], origins))
            boxes = np.vstack([boxes, found.boxes[rows]])
        if self.find:
            both = Find(*map(np.concatenate, zip(*parts, strict=True)))
            rows = _first_passing(both.priorities, target.count, lambda r: self._usable(boxes[r]))
            parts, boxes = [Find(*(column[rows] for column in both))], boxes[rows]
        self.find, self.boxes = parts[0] if len(boxes) else None, boxes
        if self.find and len(boxes) == target.count:
            self._target = target.over(self.find.scores.min())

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


def _random_windows(
    target: Target, rng: np.random.Generator, level: Level, number: int
) -> Candidates:
    shape = np.maximum(np.subtract(level.grid.shape[:2], target.window.size) + 1, 0)
    chosen = rng.choice(shape.prod(), min(shape.prod(), target.count // 4 + 1), replace=False)
    cells = np.column_stack(np.divmod(chosen, max(shape[0], 1)))
    cells = cells[target.window.owned(level, cells)]
    boxes = target.window.boxes(level, cells)
    return Candidates.at(cells, boxes, np.zeros(len(cells)), target.label, number, 0)
