"""Computes the features around one box as a scan would, without scanning the image."""

import math
from collections.abc import Callable

import numpy as np

from detector.core.arrays import Array, Pixels
from detector.features.extractor import Lattice
from detector.features.pyramid import Level, Pyramid, rescale
from detector.models.sliding.template import Window

_ANYWHERE = (-math.inf, -math.inf, math.inf, math.inf)


class Patch:
    """The part of an image around an object whose cells are about `step` pixels wide.

    It is resized to the anchor that a scan from `first_step` would use. `alter` may change its
    pixels first; it gets them with the object's centre among them, and their scale.
    """

    def __init__(
        self,
        pyramid: Pyramid,
        window: Window,
        image: Pixels,
        centre: Array,
        step: float,
        first_step: float,
        alter: Callable[[Pixels, Array, float], Pixels] | None = None,
    ) -> None:
        self.extractor, self.window = pyramid.extractor, window
        self.centre, self.step = centre, step
        anchor = math.floor(math.log2(step / first_step) * pyramid.anchors_per_octave + 0.1)
        self.scale = self.extractor.cell / first_step * 2 ** (-anchor / pyramid.anchors_per_octave)
        reach = (np.array([window.cols, window.rows]) * 0.6 + self.extractor.context) * step
        size = np.array(image.shape[1::-1])
        self.corner = np.clip(centre - reach, 0, size - 1).astype(int)
        (left, top), (right, bottom) = self.corner, np.clip(centre + reach, self.corner + 1, size)
        crop = rescale(image[top : int(bottom), left : int(right)], self.scale)
        if alter:
            crop = alter(crop, (centre - self.corner) * self.scale, self.scale)
        self.prepared = self.extractor.prepare(np.ascontiguousarray(crop))

    def level(self, shift: Array | float = 0.0, zoom: float = 1.0, spare: int = 0) -> Level:
        """Return the window moved by `shift` cells and scaled by `zoom`, and `spare` more cells."""
        step = self.step * zoom
        rows = self.window.rows + 2 * spare
        cols = self.window.cols + 2 * spare
        origin = self.centre + (shift - np.array([cols, rows]) / 2) * step
        x, y = (origin - self.corner) * self.scale
        grid = self.extractor.grid(self.prepared, Lattice(x, y, step * self.scale, rows, cols))
        return Level(grid, origin[0], origin[1], step, _ANYWHERE)

    def levels_nearby(self, shift: Array | float = 0.0, zoom: float = 1.0) -> list[Level]:
        """Return three small levels, which hold the 27 windows within one cell and one scale."""
        return [self.level(shift, zoom * nudge, spare=1) for nudge in (1, 2**-0.125, 2**0.125)]
