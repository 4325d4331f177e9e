"""The sliding-window detector: templates are scanned over an image pyramid, then suppressed."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from detector.core.archive import require
from detector.core.arrays import Array, Boxes, Pixels
from detector.core.candidates import Candidates
from detector.core.detections import Detections
from detector.core.errors import counted
from detector.core.parallel import map_in_threads
from detector.features.pyramid import Footprint, PendingLevel, Pyramid, regions_of
from detector.media.image_files import require_within_limit
from detector.models.base import NO_LIMITS, Detector, SearchLimits, as_detections
from detector.models.nms import Nms
from detector.models.sliding.patch import Patch
from detector.models.sliding.template import Template, footprint_of


@dataclass(frozen=True, eq=False)
class SlidingWindowDetector(Detector):
    """By default each template is a linear SVM on HOG features (Dalal and Triggs, 2005)."""

    pyramid: Pyramid
    templates: tuple[Template, ...]
    """There is one for each view of each class."""
    nms: Nms = field(default_factory=Nms)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.templates, "a detector needs a template")
        require(all(t.fits(self.pyramid.extractor) for t in self.templates), "templates' sizes")

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(template.label for template in self.templates))

    def find(self, pixels: Pixels, limits: SearchLimits, threads: int) -> Detections:
        found = self.scan(pixels, limits, threads)
        found = self.nms(found, pixels.shape[1::-1], self.labels)
        if limits.regions is not None:
            found = found[limits.in_regions(found.boxes)]
        return as_detections(found)

    def scan(
        self, pixels: Pixels, limits: SearchLimits = NO_LIMITS, threads: int = 1
    ) -> Candidates:
        """Slide every template over every level. Return the windows that fire, with log odds."""
        levels = enumerate(self.levels(pixels, limits))
        # Each template starts on the level at, or just under, the smallest size.
        least = (limits.min_size or 0) / 2 ** (0.999 / self.pyramid.levels_per_octave)
        scan = partial(self._scan_level, replace(limits, min_size=least) if least else limits)
        parts = map_in_threads(scan, levels, threads)
        return self._calibrated([part for level in parts for part in level])

    def levels(self, pixels: Pixels, limits: SearchLimits = NO_LIMITS) -> Iterator[PendingLevel]:
        """Yield the levels of the pyramid that `scan` covers."""
        (height, width), first = pixels.shape[:2], self.first_step(limits.min_size)
        scale = self.upsampling(limits.min_size)
        require_within_limit(width * scale, height * scale, "Upsampled for this --min-size, it")
        windows = [template.window for template in self.templates]
        if not any(w.cols * first <= width and w.rows * first <= height for w in windows):
            return iter(())
        shortest, tallest = self._footprint.height, max(w.height for w in windows)
        regions, last = regions_of(limits.regions, tallest, shortest), limits.max_size / shortest
        return self.pyramid.levels(pixels, self._footprint, first, last, regions)

    def first_step(self, min_size: float | None = None) -> float:
        """Return the pixels per cell at which every template finds objects of `min_size`.

        By default it is that at which each finds the smallest objects that it was trained on.
        """
        if min_size is None:
            return self.min_size / self._footprint.height
        return min_size / max(template.window.height for template in self.templates)

    def upsampling(self, min_size: float | None = None) -> float:
        return self.pyramid.extractor.cell / self.first_step(min_size)

    def rescore(self, pixels: Pixels, boxes: Boxes) -> Candidates:
        """Each box gets the score of the best window close to it."""
        near = (self.scan_box(pixels, box) for box in boxes)
        return Candidates.joined([found[[found.scores.argmax()]] for found in near])

    def scan_box(self, pixels: Pixels, box: Array, nearby: bool = True) -> Candidates:
        """Score the window that frames `box`, and those `nearby`. Each candidate has that box."""
        parts = []
        for number, template in enumerate(self._lenient):
            patch = self.patch(pixels, box, template)
            levels = patch.levels_nearby() if nearby else [patch.level()]
            parts += [template.scan(level, 0, number) for level in levels]
        found = self._calibrated(parts)
        return found.changed(boxes=np.tile(box, (len(found), 1)))

    def patch(self, pixels: Pixels, box: Array, template: Template) -> Patch:
        """Compute the features around `box`, framed for `template`."""
        window, centre = template.window, (box[:2] + box[2:]) / 2
        return Patch(self.pyramid, window, pixels, centre, window.step_for(box), self.first_step())

    def mirrored(self) -> "SlidingWindowDetector":
        extractor = self.pyramid.extractor
        return replace(self, templates=tuple(each.mirrored(extractor) for each in self.templates))

    def design(self) -> list[str]:
        extractor, scales = self.pyramid.extractor, counted(self.pyramid.levels_per_octave, "scale")
        return [
            f"Features: {extractor.name}, {extractor.cell} px cells, {scales} per octave",
            f"Templates: {len(self.templates)}",
            *(f"  {template.describe(extractor)}" for template in self.templates),
        ]

    def _scan_level(self, limits: SearchLimits, task: tuple[int, PendingLevel]) -> list[Candidates]:
        level = task[1].compute()
        return [
            found
            for number, template in enumerate(self.templates)
            if len(found := template.scan(level, task[0], number, limits))
        ]

    def _calibrated(self, parts: list[Candidates]) -> Candidates:
        found = Candidates.joined(parts)
        slopes, offsets = self._calibrations.take(found.templates, axis=1)
        return found.changed(scores=found.scores * slopes + offsets)

    @cached_property
    def _calibrations(self) -> Array:
        return np.transpose([template.calibration for template in self.templates])

    @cached_property
    def _lenient(self) -> list[Template]:
        return [template.without_rejection() for template in self.templates]

    @cached_property
    def _footprint(self) -> Footprint:
        return footprint_of(template.window for template in self.templates)
