"""A template is one view of one class: a window, and the stages that score that window."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from detector.core.archive import require
from detector.core.arrays import Array, Boxes
from detector.core.candidates import NO_CANDIDATES, Candidates
from detector.features.extractor import Extractor
from detector.features.pyramid import Box, Footprint, Level
from detector.learn.stage import Scanner, Stage, WindowSize
from detector.models.base import NO_LIMITS, SearchLimits
from detector.models.sliding.stages import WindowStage

MAX_WINDOW = 256  # cells a side


@dataclass(frozen=True)
class Window:
    """A window of `rows` x `cols` cells, with an object of `width` x `height` at its centre."""

    rows: int
    cols: int
    width: float
    height: float

    def __post_init__(self) -> None:
        require(all(isinstance(n, int) and 0 < n <= MAX_WINDOW for n in self.size), "window")
        require(0.5 < self.width <= MAX_WINDOW and 0.5 < self.height <= MAX_WINDOW, "object size")

    @property
    def size(self) -> WindowSize:
        return self.rows, self.cols

    def in_pixels(self, extractor: Extractor) -> tuple[int, int]:
        """Return the window's width and height in pixels."""
        cell, spill = extractor.cell, extractor.spill
        return (self.cols + spill) * cell, (self.rows + spill) * cell

    def describe(self, extractor: Extractor) -> str:
        (width, height), cell = self.in_pixels(extractor), extractor.cell
        inner = f"{self.width * cell:.0f}x{self.height * cell:.0f}"
        return f"{width}x{height} px window around a {inner} px object"

    def boxes(self, level: Level, cells: Array) -> Boxes:
        """Return the objects' boxes, in pixels, for the windows that start at `cells`."""
        return level.to_pixels(cells, self._box)

    def owned(self, level: Level, cells: Array) -> Array:
        """Mark the windows that belong to `level`, and not to a neighbouring tile."""
        x1, y1, x2, y2 = level.centres
        x, y = cells[:, 0] + self.cols / 2, cells[:, 1] + self.rows / 2
        return np.asarray((x >= x1) & (x < x2) & (y >= y1) & (y < y2))

    def owns_all(self, level: Level) -> bool:
        """Check whether every window that fits in `level` belongs to it."""
        (x1, y1, x2, y2), (rows, cols, _) = level.centres, level.grid.shape
        across = x1 <= self.cols / 2 and cols - self.cols / 2 < x2
        return across and y1 <= self.rows / 2 and rows - self.rows / 2 < y2

    def every_cell(self, level: Level) -> Array:
        """Return the first cells of all windows that fit in `level`."""
        rows, cols = level.grid.shape[0] - self.rows + 1, level.grid.shape[1] - self.cols + 1
        return np.indices((max(cols, 0), max(rows, 0))).reshape(2, -1).T

    def step_for(self, box: Array) -> float:
        """Return the pixels per cell at which `box` fits best. The longer side counts for more."""
        sides = np.array([self.width, self.height])
        return float(np.exp(np.average(np.log((box[2:] - box[:2]) / sides), weights=sides**2)))

    @cached_property
    def _box(self) -> Box:
        x, y = (self.cols - self.width) / 2, (self.rows - self.height) / 2
        return x, y, x + self.width, y + self.height


def footprint_of(windows: Iterable[Window]) -> Footprint:
    cols, rows, widths, heights = zip(
        *((f.cols, f.rows, f.width, f.height) for f in windows), strict=True
    )
    return Footprint(max(cols) / 2, max(rows) / 2, min(widths), min(heights))


@dataclass(frozen=True, eq=False)
class Template:
    label: str
    window: Window
    first: Scanner
    stages: tuple[WindowStage, ...] = ()
    calibration: tuple[float, float] = (1.0, 0.0)
    """The slope and offset that turn the last stage's score into log odds."""

    def __post_init__(self) -> None:
        slope, offset = self.calibration
        require(isinstance(self.label, str), "a label must be text")
        require(slope > 0 and np.isfinite(slope + offset), "calibration must rise")

    def fits(self, extractor: Extractor) -> bool:
        """Check that every stage reads inside this extractor's windows."""
        shape = (*self.window.size, extractor.channels)
        return all(stage.fits(shape, extractor.dtype) for stage in (self.first, *self.stages))

    def scan(
        self, level: Level, number: int = 0, own_number: int = 0, limits: SearchLimits = NO_LIMITS
    ) -> Candidates:
        """Return the windows that pass every stage, with their raw scores.

        `number` is the level's and `own_number` the template's; the candidates note both.
        """
        window, height = self.window, self.window.height * level.step
        if not limits.covers(height):
            return NO_CANDIDATES
        cells, scores = self.first.scan(level.grid, window.size, level.shared)
        if not len(cells):
            return NO_CANDIDATES
        if not window.owns_all(level):
            owned = window.owned(level, cells)
            cells, scores = cells[owned], scores[owned]
        boxes = window.boxes(level, cells)
        found = Candidates.at(cells, boxes, scores, self.label, number, own_number)
        if limits.regions is not None:
            found = found[limits.in_regions(boxes, height)]
        for stage in self.stages:
            found = stage.refine(level, found) if len(found) else found
        return found

    @property
    def scorer(self) -> Stage:
        """The stage whose score a window ends with."""
        return [stage for stage in (self.first, *self.stages) if stage.scores][-1]

    def decision(self, X: Array) -> Array:
        """Return the raw scores of flattened windows, and reject none."""
        return self.scorer.decision(X)

    def raw_score(self, log_odds: Array | float) -> Array:
        """Undo the calibration."""
        return np.asarray((log_odds - self.calibration[1]) / self.calibration[0])

    def mirrored(self, extractor: Extractor) -> "Template":
        order = extractor.mirror(*self.window.size)
        stages = tuple(stage.mirrored(order) for stage in self.stages)
        return replace(self, first=self.first.mirrored(order), stages=stages)

    def without_rejection(self) -> "Template":
        stages = tuple(stage.without_rejection() for stage in self.stages)
        return replace(self, first=self.first.without_rejection(), stages=stages)

    def steps(self) -> Iterator[tuple[str, "Template"]]:
        """Yield each point at which windows are rejected: a name, and the template up to it."""
        for name, first in self.first.steps():
            yield name, replace(self, first=first, stages=())
        for n, stage in enumerate(self.stages):
            for name, part in stage.steps():
                yield name, replace(self, stages=(*self.stages[:n], part))

    def describe(self, extractor: Extractor) -> str:
        stages = ", ".join(stage.describe() for stage in (self.first, *self.stages))
        return f"{self.label}: {self.window.describe(extractor)}; {stages}"
