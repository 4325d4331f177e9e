"""Templates on a shared pyramid: from an image to its final boxes."""

import math
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from detector.core import boxes as geometry
from detector.core.archive import require
from detector.core.arrays import Array, Boxes, Pixels
from detector.core.detections import Detections
from detector.core.errors import DetectError, require_chance, require_height
from detector.core.files import as_path
from detector.core.parallel import Workers, thread_count
from detector.core.suppression import suppress
from detector.features.pyramid import Footprint, PendingLevel, Pyramid
from detector.features.regions import Region
from detector.learn.calibration import sigmoid
from detector.media.image_files import require_within_limit
from detector.media.images import ImageLike, to_pixels
from detector.model.patch import Patch
from detector.model.scope import EVERYWHERE, Scope, as_regions
from detector.model.template import Template, footprint_of

DEFAULT_THRESHOLD = 0.5

Hits = tuple[Boxes, Array, int]
"""Boxes, log odds, and the number of the template that found them."""


@dataclass(frozen=True, eq=False)
class Detector:
    """A trained model. Immutable, and safe to share among threads."""

    pyramid: Pyramid
    templates: tuple[Template, ...]
    min_size: float
    """The height in pixels from which it looks for objects, unless told otherwise."""
    overlap: float = 0.65
    vote: float = 1.0
    """See `suppress` for this and `overlap`."""
    card: Mapping[str, Any] = field(default_factory=dict)
    """What it was trained on, and how it scores."""

    def __post_init__(self) -> None:
        require(self.templates, "a detector needs a template")
        require(all(t.fits(self.pyramid.extractor) for t in self.templates), "templates' sizes")
        require(0 < self.min_size < math.inf and 0 < self.overlap <= 1, "scan settings")
        require(0 <= self.vote < math.inf and isinstance(self.card, Mapping), "vote or card")

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(template.label for template in self.templates))

    def detect(
        self,
        image: ImageLike,
        threshold: float = DEFAULT_THRESHOLD,
        min_size: float | None = None,
        max_size: float | None = None,
        threads: int | None = 1,
        regions: ArrayLike | None = None,
    ) -> Detections:
        """The objects in a path, PIL image or RGB array, best first.

        `min_size` and `max_size` are object heights in pixels. `threads` spreads the pyramid's
        levels (None: one a core). `regions` are boxes that the objects' centres must lie in;
        each may go on with the least and the greatest height to look for there.
        """
        require_chance(threshold, "threshold")
        scope, count = self.scope(min_size, max_size, regions), thread_count(threads)
        pixels = to_pixels(image, self.upsampling(min_size))
        levels, scan = (
            self.levels(pixels, min_size, max_size, regions),
            partial(self.hits, scope=scope),
        )
        if count <= 1:
            hits = list(map(scan, levels))
        else:
            with ThreadPoolExecutor(count) as executor:
                hits = list(Workers(executor, count).map(scan, levels))
        found = self.finish([hit for level in hits for hit in level], *pixels.shape[1::-1])
        return found[(found.scores >= threshold) & scope.holds(found.boxes)]

    def scope(
        self, min_size: float | None, max_size: float | None, regions: ArrayLike | None = None
    ) -> Scope:
        require_height(min_size, "min_size", 1e9)
        require_height(max_size, "max_size")
        if max_size is not None and max_size < (min_size or self.min_size):
            raise DetectError(
                f"The largest size, {max_size:g} px, is under the smallest, "
                f"{min_size or self.min_size:g} px. Lower --min-size too."
            )
        level = 2 ** (0.999 / self.pyramid.levels_per_octave)  # each starts at or just under it
        most = math.inf if max_size is None else max_size * (1 + 1e-9)
        return Scope(
            (min_size or 0) / level, most, None if regions is None else as_regions(regions)
        )

    def score_boxes(self, image: ImageLike, boxes: ArrayLike) -> Detections:
        """These boxes, in order, each with the score and label of the best window close to it."""
        pixels, given = to_pixels(image), geometry.as_boxes(boxes)
        if np.isnan(given).any():
            raise DetectError("A box holds NaN.")
        given = geometry.clip(given, *pixels.shape[1::-1])
        odds = np.full((len(given), len(self.templates)), -np.inf)
        for i in np.flatnonzero((geometry.sizes(given) >= 1).all(axis=1)):
            for number, template in enumerate(self.templates):
                windows, _ = self.patch(pixels, given[i], template).nearby()
                odds[i, number] = template.log_odds(template.decision(windows)).max()
        labels = [self.templates[number].label for number in odds.argmax(axis=1)]
        return Detections(given, sigmoid(odds.max(axis=1)), labels)

    def patch(self, pixels: Pixels, box: Array, template: Template) -> Patch:
        """The features around `box`, framed for `template`."""
        frame, centre = template.frame, (box[:2] + box[2:]) / 2
        return Patch(self.pyramid, frame, pixels, centre, frame.step_for(box), self.first_step())

    def first_step(self, min_size: float | None = None) -> float:
        """The pixels a cell at which every template finds objects of `min_size`. By default, at
        which each finds the smallest that it was trained for."""
        require_height(min_size, "min_size", 1e9)
        if min_size is None:
            return self.min_size / self._footprint.height
        return min_size / max(template.frame.height for template in self.templates)

    def upsampling(self, min_size: float | None = None) -> float:
        """How much the image is enlarged to find objects of `min_size`."""
        return self.pyramid.extractor.cell / self.first_step(min_size)

    def levels(
        self,
        pixels: Pixels,
        min_size: float | None = None,
        max_size: float | None = None,
        regions: ArrayLike | None = None,
    ) -> Iterator[PendingLevel]:
        """The pyramid that `detect` scans."""
        first, scale = self.first_step(min_size), self.upsampling(min_size)
        last = self.scope(min_size, max_size).most / self._footprint.height
        height, width = pixels.shape[:2]
        require_within_limit(width * scale, height * scale, "Upsampled for this --min-size, it")
        frames = (template.frame for template in self.templates)
        if not any(f.cols * first <= width and f.rows * first <= height for f in frames):
            return iter(())
        parts = [Region()] if regions is None else self._regions(regions)
        return self.pyramid.levels(pixels, self._footprint, first, last, parts)

    def finish(self, hits: list[Hits], width: int, height: int) -> Detections:
        """Suppress within each label, clip, and turn log odds into scores."""
        parts = []
        for label in self.labels:
            ours = [hit for hit in hits if self.templates[hit[2]].label == label]
            if ours:
                boxes = geometry.clip(np.concatenate([hit[0] for hit in ours]), width, height)
                odds = np.concatenate([hit[1] for hit in ours])
                visible = (geometry.sizes(boxes) >= 1).all(axis=1)
                boxes, odds = boxes[visible], odds[visible]
                kept, boxes = suppress(boxes, odds, self.overlap, self.vote)
                boxes = geometry.clip(boxes, width, height)  # a mean can round past the edge
                parts.append(Detections(boxes, sigmoid(odds[kept]), [label] * len(kept)))
        return parts[0] if len(parts) == 1 else Detections.concatenate(parts).best_first()

    def save(self, path: str | os.PathLike[str]) -> None:
        from detector.model.store import save

        save(as_path(path, "The model's file"), self)

    def hits(self, pending: PendingLevel, scope: Scope = EVERYWHERE) -> list[Hits]:
        """What each template finds on one level, before suppression."""
        level, hits = pending.compute(), []
        for number, template in enumerate(self.templates):
            if not scope.covers(height := template.frame.height * level.step):
                continue
            cells, scores = template.scan(level)
            if len(cells) and scope.regions is not None:
                held = scope.holds(template.frame.boxes(level, cells), height)
                cells, scores = cells[held], scores[held]
            if len(cells):
                hits.append((template.boxes(level, cells), template.log_odds(scores), number))
        return hits

    def _regions(self, regions: ArrayLike) -> list[Region]:
        rows, heights = as_regions(regions), [template.frame.height for template in self.templates]
        rows[:, 4:] /= max(heights), min(heights)
        return [Region(*row) for row in rows.tolist()]

    @cached_property
    def _footprint(self) -> Footprint:
        return footprint_of(template.frame for template in self.templates)
