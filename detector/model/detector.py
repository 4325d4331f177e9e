"""Templates on a shared pyramid, then image stages: from an image to its final boxes."""

import math
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from detector.core import archive
from detector.core import boxes as geometry
from detector.core.archive import require
from detector.core.arrays import Array, Boxes, Pixels
from detector.core.candidates import Candidates
from detector.core.detections import Detections
from detector.core.errors import DetectError, require_chance, require_height
from detector.core.files import as_path
from detector.core.parallel import Workers, thread_count
from detector.core.suppression import suppress
from detector.features.pyramid import Footprint, Level, PendingLevel, Pyramid
from detector.features.regions import Region
from detector.learn.calibration import sigmoid
from detector.media.image_files import require_within_limit
from detector.media.images import ImageLike, to_pixels
from detector.model.kinds import PARTS
from detector.model.patch import Patch
from detector.model.scope import EVERYWHERE, Scope, as_regions
from detector.model.stages import ImageStage
from detector.model.template import Template, footprint_of

SHORTLIST_IOU = 0.5  # of the light suppression before image stages
# On a coarse pyramid: how many times taller than its window an object may be, and the share of
# `min_size` from which a box is kept.
COARSE_SPAN, COARSE_SLACK = 2.5, 0.85
SOFT_IOU = 0.65  # over this, even soft suppression drops a box
USUAL_AREA = 640 * 480


@dataclass(frozen=True, eq=False)
class Detector:
    """A trained model. Immutable, and safe to share among threads."""

    pyramid: Pyramid
    templates: tuple[Template, ...]
    min_size: float
    """The height in pixels from which it looks for objects, unless told otherwise."""
    overlap: float = 0.65
    vote: float = 0.5
    """See `suppress` for this and `overlap`."""
    card: Mapping[str, Any] = field(default_factory=dict)
    """What it was trained on, and how it scores."""
    stages: tuple[ImageStage, ...] = ()
    iou: float = 1.0
    """Suppression also drops a box at this IoU with a better one."""
    exclusive: bool = False
    """One object gets one label: boxes suppress each other whatever their labels."""
    threshold: float = 0.5
    """The least score that it reports, unless told otherwise."""
    amodal: bool = False
    """Its image stages get the whole box of an object that the image's edge cuts."""
    growth: tuple[float, float] = (1.0, 1.0)
    """The least and the greatest factor on `min_size`: see `min_size_in`."""
    soft: float = 0.0
    """Soft NMS: a box that `overlap` or `iou` would drop stays, as it may be an object behind
    another. Its odds become its chance times this."""

    def __post_init__(self) -> None:
        require(self.templates, "a detector needs a template")
        require(all(t.fits(self.pyramid.extractor) for t in self.templates), "templates' sizes")
        require(0 < self.min_size < math.inf and 0 < self.overlap <= 1, "scan settings")
        require(0 <= self.vote < math.inf and isinstance(self.card, Mapping), "vote or card")
        require(0 < self.iou <= 1 and 0 <= self.threshold <= 1, "IoU or threshold")
        require(0.1 <= self.growth[0] <= 1 <= self.growth[1] <= 100, "growth")
        require(0 <= self.soft <= 1, "the share of soft suppression")

    @cached_property
    def labels(self) -> tuple[str, ...]:
        labels = tuple(dict.fromkeys(template.label for template in self.templates))
        for stage in self.stages:
            labels = stage.labels_from(labels)
        return labels

    def detect(
        self,
        image: ImageLike,
        threshold: float | None = None,
        min_size: float | None = None,
        max_size: float | None = None,
        threads: int | None = 1,
        regions: ArrayLike | None = None,
        *,
        bgr: bool = False,
    ) -> Detections:
        """The objects in a path, file, bytes, PIL image or array, best first.

        `threshold` is the model's own unless given. `min_size` and `max_size` are object heights
        in pixels. `threads` spreads the pyramid's levels (None: one a core). `regions` are boxes
        that the objects' centres must lie in; each may go on with the least and the greatest
        height to look for there. `bgr` says that an array has OpenCV's order of colours.
        """
        threshold = self.threshold if threshold is None else threshold
        require_chance(threshold, "threshold")
        scope = self.scope(min_size, max_size, regions)
        pixels = to_pixels(image, self.upsampling(min_size), bgr)
        found = self.find(pixels, scope, thread_count(threads))
        return as_detections(found, threshold).numbered(self.labels)

    def score_boxes(self, image: ImageLike, boxes: ArrayLike, *, bgr: bool = False) -> Detections:
        """These boxes, in order, each with the score and label of the best window close to it."""
        pixels, given = to_pixels(image, bgr=bgr), geometry.as_boxes(boxes)
        if np.isnan(given).any():
            raise DetectError("A box holds NaN.")
        given = geometry.clip(given, *pixels.shape[1::-1])
        found = self.judge_boxes(pixels, given)
        odds, labels = np.full(len(given), -np.inf), np.full(len(given), self.labels[0], object)
        odds[found.levels], labels[found.levels] = found.scores, found.labels
        return Detections(given, sigmoid(odds), labels).numbered(self.labels)

    def save(self, path: str | os.PathLike[str]) -> None:
        archive.save(as_path(path, "The model's file"), self, KINDS)

    def mirrored(self) -> "Detector":
        """The detector that finds in a mirror image what this one finds in the image."""
        return replace(
            self,
            templates=tuple(each.mirrored(self.pyramid.extractor) for each in self.templates),
            stages=tuple(stage.mirrored() for stage in self.stages),
        )

    def find(self, pixels: Pixels, scope: Scope = EVERYWHERE, threads: int = 1) -> Candidates:
        """The final candidates, best first, each with the window that it came from."""
        found = self.scan(pixels, scope, threads)
        if self._coarse and scope.min_size:
            found = found[geometry.sizes(found.boxes)[:, 1] >= COARSE_SLACK * scope.min_size]
        found = self.refine(pixels, found)
        found = self.suppress(found, *pixels.shape[1::-1])
        if self._coarse:
            found = found[geometry.sizes(found.boxes)[:, 1] <= scope.most]
        return found if scope.regions is None else found[scope.holds(found.boxes)]

    def scan(self, pixels: Pixels, scope: Scope = EVERYWHERE, threads: int = 1) -> Candidates:
        """What passes the templates' stages on all levels, with log odds."""
        levels, scan = enumerate(self.levels(pixels, scope)), partial(self._scan_level, scope)
        if threads <= 1:
            parts = list(map(scan, levels))
        else:
            with ThreadPoolExecutor(threads) as executor:
                parts = list(Workers(executor, threads).map(scan, levels))
        return self._calibrated([part for level in parts for part in level])

    def scan_boxes(self, pixels: Pixels, boxes: Boxes, nearby: bool = True) -> Candidates:
        """As `scan`, with no window rejected, on each box's own window and those `nearby`. The
        candidates keep these boxes, and a box's row stands in for their level."""
        parts = []
        for row in np.flatnonzero((geometry.sizes(boxes) >= 1).all(axis=1)).tolist():
            for number, template in enumerate(self._lenient):
                patch = self.patch(pixels, boxes[row], template)
                levels = patch.levels_nearby() if nearby else [patch.level()]
                parts += [template.scan(level, row, number) for level in levels]
        found = self._calibrated(parts)
        return found.changed(boxes=boxes[found.levels])

    def judge_boxes(self, pixels: Pixels, boxes: Boxes) -> Candidates:
        """The best candidate of `scan_boxes` for each box, through all stages."""
        found = _best_of_each_level(self.scan_boxes(pixels, boxes))
        for stage in self._lenient_stages:
            found = stage.refine(pixels, found)
        found = _best_of_each_level(found)
        return found.changed(boxes=boxes[found.levels])

    def refine(self, pixels: Pixels, found: Candidates) -> Candidates:
        """Through the image stages, which see each place only once."""
        found = shortlist(found, pixels, self.vote, self.amodal) if self.stages else found
        for stage in self.stages:
            found = stage.refine(pixels, found)
        return found

    def suppress(self, found: Candidates, width: int, height: int) -> Candidates:
        """Non-max suppression within each label. The boxes are clipped, and the best come first."""
        found, parts = _visible(found, width, height), []
        together = self.exclusive or len(self.labels) == 1
        for ours in [found] if together else (found[found.labels == k] for k in self.labels):
            if len(ours):
                ours = self._suppressed(ours)
                # A mean can round past the edge.
                parts.append(ours.changed(boxes=geometry.clip(ours.boxes, width, height)))
        found = Candidates.joined(parts)
        mixed = len(parts) > 1 or self.soft
        return found[np.argsort(-found.scores, kind="stable")] if mixed else found

    def scope(
        self, min_size: float | None, max_size: float | None, regions: ArrayLike | None = None
    ) -> Scope:
        require_height(min_size, "min_size", 1e9)
        require_height(max_size, "max_size")
        smallest = min_size or self.min_size * self.growth[0]
        if max_size is not None and max_size < smallest:
            raise DetectError(
                f"The largest size, {max_size:g} px, is under the smallest, {smallest:g} px. "
                "Lower --min-size too."
            )
        level = 2 ** (0.999 / self.pyramid.levels_per_octave)  # each starts at or just under it
        most = math.inf if max_size is None else max_size * (1 + 1e-9)
        places = None if regions is None else as_regions(regions)
        if places is not None and self._coarse:
            places[:, 4] /= COARSE_SPAN
        return Scope(min_size, (min_size or 0) / level, most, places)

    def levels(self, pixels: Pixels, scope: Scope = EVERYWHERE) -> Iterator[PendingLevel]:
        """The pyramid that `scan` covers."""
        height, width = pixels.shape[:2]
        first = self.first_step(scope.min_size)
        if scope.min_size is None:
            first *= self.min_size_in(width, height, scope.most) / self.min_size
        scale = self.pyramid.extractor.cell / first
        require_within_limit(width * scale, height * scale, "Upsampled for this --min-size, it")
        windows = [template.window for template in self.templates]
        if not any(w.cols * first <= width and w.rows * first <= height for w in windows):
            return iter(())
        parts, shortest = [Region()], self._footprint.height
        if scope.regions is not None:
            steps = scope.regions[:, 4:] / (max(w.height for w in windows), shortest)
            parts = [Region(*row) for row in np.hstack([scope.regions[:, :4], steps]).tolist()]
        return self.pyramid.levels(pixels, self._footprint, first, scope.most / shortest, parts)

    def patch(self, pixels: Pixels, box: Array, template: Template) -> Patch:
        """The features around `box`, framed for `template`."""
        window, centre = template.window, (box[:2] + box[2:]) / 2
        return Patch(self.pyramid, window, pixels, centre, window.step_for(box), self.first_step())

    def min_size_in(self, width: int, height: int, most: float = math.inf) -> float:
        """The default for this image. Within `growth`, it doubles as the sides grow fourfold, so
        the work grows only as they do. It leaves an octave under the greatest height wanted."""
        factor = min((width * height / USUAL_AREA) ** 0.25, most / (2 * self.min_size))
        return self.min_size * float(min(max(factor, self.growth[0]), self.growth[1]))

    def first_step(self, min_size: float | None = None) -> float:
        """The pixels a cell at which every template finds objects of `min_size`. By default, at
        which each finds the smallest that it was trained for."""
        if min_size is None:
            return self.min_size / self._footprint.height
        return min_size / max(template.window.height for template in self.templates)

    def upsampling(self, min_size: float | None = None) -> float:
        """How much the image is enlarged to find objects of `min_size`."""
        return self.pyramid.extractor.cell / self.first_step(min_size)

    def _scan_level(self, scope: Scope, job: tuple[int, PendingLevel]) -> list[Candidates]:
        level: Level = job[1].compute()
        return [
            found
            for number, template in enumerate(self.templates)
            if len(found := template.scan(level, job[0], number, scope))
        ]

    def _suppressed(self, found: Candidates) -> Candidates:
        overlap, iou = (1.0, SOFT_IOU) if self.soft else (self.overlap, self.iou)
        kept, boxes = suppress(found.boxes, found.scores, overlap, self.vote, iou)
        found = found[kept].changed(boxes=boxes)
        if not self.soft:
            return found
        kept = suppress(boxes, found.scores, self.overlap, 0, self.iou)[0]
        scores = math.log(self.soft) - np.logaddexp(0, -found.scores)
        scores[kept] = found.scores[kept]
        return found.changed(scores=scores)

    def _calibrated(self, parts: list[Candidates]) -> Candidates:
        found = Candidates.joined(parts)
        slopes, offsets = self._calibrations.take(found.templates, axis=1)
        return found.changed(scores=found.scores * slopes + offsets)

    @property
    def _coarse(self) -> bool:
        """With one level an octave, a window's height says little of its object's."""
        return self.pyramid.levels_per_octave == 1

    @cached_property
    def _calibrations(self) -> Array:
        return np.transpose([template.calibration for template in self.templates])

    @cached_property
    def _lenient(self) -> list[Template]:
        return [template.without_rejection() for template in self.templates]

    @cached_property
    def _lenient_stages(self) -> list[ImageStage]:
        return [stage.without_rejection() for stage in self.stages]

    @cached_property
    def _footprint(self) -> Footprint:
        return footprint_of(template.window for template in self.templates)


KINDS: archive.Kinds = {**PARTS, "detector": Detector}


def as_detections(found: Candidates, threshold: float = 0.0) -> Detections:
    """Those whose chance of being right is at least `threshold`."""
    chances = sigmoid(found.scores)
    rows = chances >= threshold
    return Detections(found.boxes[rows], chances[rows], found.labels[rows])


def shortlist(found: Candidates, pixels: Pixels, vote: float, amodal: bool = False) -> Candidates:
    """What image stages get: the best candidates of each place, best first."""
    found = found if amodal else _visible(found, *pixels.shape[1::-1])
    kept, boxes = suppress(found.boxes, found.scores, 1.0, vote, SHORTLIST_IOU)
    return found[kept].changed(boxes=boxes)


def _visible(found: Candidates, width: int, height: int) -> Candidates:
    found = found.changed(boxes=geometry.clip(found.boxes, width, height))
    sides = geometry.sizes(found.boxes)
    return found if sides.min(initial=1) >= 1 else found[(sides >= 1).all(axis=1)]


def _best_of_each_level(found: Candidates) -> Candidates:
    found = found[np.argsort(-found.scores, kind="stable")]
    return found[np.unique(found.levels, return_index=True)[1]]
