"""Chooses the cell, the window and the upsampling from the labelled boxes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detector.core.arrays import Array
from detector.core.errors import DetectError
from detector.core.sample import Sample
from detector.features.pyramid import Pyramid
from detector.models.sliding.template import MAX_WINDOW, Window
from detector.training.method import SMALLEST_SIDE, Framing, Job, sizes_by_label
from detector.training.sliding.config import SlidingConfig

SMALL_PERCENTILE = 4  # the few boxes under this do not set the cost of every scan
ODD_SHAPE = 3.5  # times wider, or narrower, than its class's median
SMALLEST_SHARE = 0.7  # of `min_size`: a box under this has too few pixels to teach anything


@dataclass(frozen=True)
class Geometry(Framing):
    pyramid: Pyramid
    heights: dict[str, float]
    """The height of each class's object, in cells."""
    aspects: dict[str, float]
    """Each label's median width over height."""
    margins: dict[str, float]
    min_size: float

    @property
    def first_step(self) -> float:
        return self.min_size / min(self.heights.values())

    def window(self, label: str, aspect: float | None = None) -> Window:
        height = self.heights[label]
        width = max(height * (aspect or self.aspects[label]), 1.0)
        spare = 2 * self.margins[label] - self.pyramid.extractor.spill
        rows, cols = (max(round(side + spare), 2) for side in (height, width))
        if max(rows, cols) > MAX_WINDOW:
            raise DetectError(f"A window of {cols}x{rows} cells is too large. Raise `cell`.")
        return Window(rows, cols, width, height)

    def unfit(self, width: float, height: float, label: str) -> str | None:
        if min(width, height) < SMALLEST_SIDE:
            return "too small"
        if label not in self.aspects:
            return "of a class that the training split lacks"
        if abs(math.log(width / height / self.aspects[label])) > math.log(ODD_SHAPE):
            return "an odd shape"
        return (
            "too small" if height < SMALLEST_SHARE * self.first_step * self.heights[label] else None
        )

    @property
    def upsampling(self) -> float:
        return self.pyramid.extractor.cell / self.first_step

    def describe(self, label: str) -> str | None:
        if label not in self.heights:
            return None
        extractor, window = self.pyramid.extractor, self.window(label)
        smallest = self._from(self.first_step * window.height)
        return f"{window.describe(extractor)}, {extractor.cell} px cells, {smallest}"


SlidingJob = Job[SlidingConfig, Geometry]


def choose_geometry(samples: Sequence[Sample], config: SlidingConfig) -> Geometry:
    shapes = sizes_by_label(samples)
    aspects = {label: float(np.median(wh[:, 0] / wh[:, 1])) for label, wh in shapes.items()}
    small = {label: _small_height(wh, aspects[label]) for label, wh in shapes.items()}
    ideal = {label: math.sqrt(config.object_cells / aspects[label]) for label in shapes}
    room = min(small[label] / ideal[label] for label in shapes)  # pixels per cell, if not upsampled
    options = config.extractor.cells
    cell = config.cell or next((c for c in options if room / c >= 0.85), options[-1])
    heights = {
        label: config.object_height / cell
        or min(max(small[label] / cell, config.first.squeeze * ideal[label]), ideal[label])
        for label in shapes
    }
    step = min(small[label] / heights[label] for label in shapes)
    if step > cell:  # large objects: leave room for smaller ones, but do not scan for specks
        step = max(cell, step / 2)
    margins = {
        label: 0.0 if _only_tight_crops(samples, label) else config.margin for label in shapes
    }
    levels = config.levels_per_octave, config.anchors_per_octave
    pyramid = Pyramid(config.extractor(cell), *levels, config.overhang)
    min_size = config.min_size or step * min(heights.values())
    return Geometry(pyramid, heights, aspects, margins, min_size)


def _small_height(shapes: Array, aspect: float) -> float:
    """Return a low percentile of the heights, which one stray box among few does not move."""
    usual = np.abs(np.log(shapes[:, 0] / shapes[:, 1] / aspect)) <= math.log(ODD_SHAPE)
    heights = shapes[usual if usual.any() else slice(None), 1]
    low = np.percentile(heights, SMALL_PERCENTILE, method="higher")
    return float(low // 4 * 4 if low >= 32 else low)


def _only_tight_crops(samples: Sequence[Sample], label: str) -> bool:
    """Crops cut at the object's edge have no context for a margin to learn."""
    return all(s.crop and not s.boxes[0, :2].any() for s in samples if label in s.labels)
