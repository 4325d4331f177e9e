"""One view of one class: a window, the object's box in it, and the stages that score it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from detector.core.archive import require
from detector.core.arrays import Array, Boxes
from detector.features.extractor import Extractor
from detector.features.pyramid import Box, Footprint, Level
from detector.learn.classifier import Scanner, Window
from detector.model.stages import BoxRegressor, Rescorer

MAX_WINDOW = 256  # cells a side


@dataclass(frozen=True)
class Frame:
    """A window of `rows` x `cols` cells, with an object of `width` x `height` at its centre."""

    rows: int
    cols: int
    width: float
    height: float

    def __post_init__(self) -> None:
        require(all(isinstance(n, int) and 0 < n <= MAX_WINDOW for n in self.window), "window")
        require(0.5 < self.width <= MAX_WINDOW and 0.5 < self.height <= MAX_WINDOW, "object size")

    @property
    def window(self) -> Window:
        return self.rows, self.cols

    def window_size(self, extractor: Extractor) -> tuple[int, int]:
        """Width and height in pixels."""
        cell, spill = extractor.cell, extractor.spill
        return (self.cols + spill) * cell, (self.rows + spill) * cell

    def describe(self, extractor: Extractor) -> str:
        (width, height), cell = self.window_size(extractor), extractor.cell
        inner = f"{self.width * cell:.0f}x{self.height * cell:.0f}"
        return f"{width}x{height} px window around a {inner} px object"

    def boxes(self, level: Level, cells: Array) -> Boxes:
        """The objects' boxes, in pixels, for the windows that start at `cells`."""
        return level.to_pixels(cells, self._box)

    def owned(self, level: Level, cells: Array) -> Array:
        """Which of these windows `level` answers for."""
        x1, y1, x2, y2 = level.centres
        x, y = cells[:, 0] + self.cols / 2, cells[:, 1] + self.rows / 2
        return np.asarray((x >= x1) & (x < x2) & (y >= y1) & (y < y2))

    def owns_all(self, level: Level) -> bool:
        """Whether `level` answers for every window that fits in it."""
        (x1, y1, x2, y2), (rows, cols, _) = level.centres, level.grid.shape
        across = x1 <= self.cols / 2 and cols - self.cols / 2 < x2
        return across and y1 <= self.rows / 2 and rows - self.rows / 2 < y2

    def every_cell(self, level: Level) -> Array:
        """The first cells of all windows that fit in `level`."""
        rows, cols = level.grid.shape[0] - self.rows + 1, level.grid.shape[1] - self.cols + 1
        return np.indices((max(cols, 0), max(rows, 0))).reshape(2, -1).T

    def step_for(self, box: Array) -> float:
        """The pixels a cell at which `box` fits best. The longer side counts for more."""
        sides = np.array([self.width, self.height])
        return float(np.exp(np.average(np.log((box[2:] - box[:2]) / sides), weights=sides**2)))

    @cached_property
    def _box(self) -> Box:
        x, y = (self.cols - self.width) / 2, (self.rows - self.height) / 2
        return x, y, x + self.width, y + self.height


def footprint_of(frames: Iterable[Frame]) -> Footprint:
    cols, rows, widths, heights = zip(
        *((f.cols, f.rows, f.width, f.height) for f in frames), strict=True
    )
    return Footprint(max(cols) / 2, max(rows) / 2, min(widths), min(heights))


@dataclass(frozen=True, eq=False)
class Template:
    label: str
    frame: Frame
    first: Scanner
    later: tuple[Rescorer, ...] = ()
    regressor: BoxRegressor | None = None
    calibration: tuple[float, float] = (1.0, 0.0)
    """Slope and offset from the last stage's score to log odds."""

    def __post_init__(self) -> None:
        slope, offset = self.calibration
        require(isinstance(self.label, str), "a label must be text")
        require(slope > 0 and np.isfinite(slope + offset), "calibration must rise")

    def fits(self, extractor: Extractor) -> bool:
        """Whether every stage reads inside this extractor's windows."""
        shape = (*self.frame.window, extractor.channels)
        readers: list[Rescorer | BoxRegressor] = [*self.later, *filter(None, [self.regressor])]
        return self.first.takes(int(np.prod(shape)), extractor.dtype) and all(
            reader.picks.shape == shape for reader in readers
        )

    def scan(self, level: Level) -> tuple[Array, Array]:
        """The first cells and raw scores of the windows that pass every stage."""
        cells, scores = self.first.scan(level.grid, self.frame.window)
        if len(cells) and not self.frame.owns_all(level):
            owned = self.frame.owned(level, cells)
            cells, scores = cells[owned], scores[owned]
        for stage in self.later:
            if len(cells):
                scores = stage.rescore(level.grid, cells)
                cells, scores = cells[scores > stage.floor], scores[scores > stage.floor]
        return cells, scores

    def decision(self, X: Array) -> Array:
        """Raw scores of whole windows, with none rejected."""
        return (self.later[-1] if self.later else self.first).decision(X)

    def boxes(self, level: Level, cells: Array) -> Boxes:
        boxes = self.frame.boxes(level, cells)
        if self.regressor:
            self.regressor.correct(level.grid, cells, boxes)
        return boxes

    def log_odds(self, scores: Array) -> Array:
        return scores * self.calibration[0] + self.calibration[1]

    def mirrored(self, extractor: Extractor) -> "Template":
        order = extractor.mirror(*self.frame.window)
        return replace(
            self,
            first=self.first.permuted(order),
            later=tuple(stage.permuted(order) for stage in self.later),
            regressor=self.regressor.mirrored(order) if self.regressor else None,
        )
