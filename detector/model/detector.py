"""Templates on a shared pyramid: from an image to its final boxes."""

import math
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from detector.core import boxes as geometry
from detector.core.archive import require
from detector.core.arrays import Array, Boxes, Pixels
from detector.core.detections import Detections
from detector.core.errors import DetectError
from detector.core.parallel import Workers, core_count
from detector.core.suppression import suppress
from detector.features.pyramid import Footprint, PendingLevel, Pyramid
from detector.features.regions import Region
from detector.learn.calibration import sigmoid
from detector.media.images import ImageLike, require_within_limit, to_pixels
from detector.model.patch import Patch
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
        if not 0 <= threshold <= 1:
            raise DetectError(f"The threshold is a chance from 0 to 1, not {threshold}.")
        pixels = to_pixels(image, self.upsampling(min_size))
        levels = self.levels(pixels, min_size, max_size, regions)
        count = threads or core_count()
        if count <= 1:
            hits = list(map(self.hits, levels))
        else:
            with ThreadPoolExecutor(count) as executor:
                hits = list(Workers(executor, count).map(self.hits, levels))
        found = self.finish([hit for level in hits for hit in level], *pixels.shape[1::-1])
        return found[found.scores >= threshold]

    def score_boxes(self, image: ImageLike, boxes: ArrayLike) -> Detections:
        """These boxes, in order, each with the score and label of the best window close to it."""
        pixels, given = to_pixels(image), geometry.as_boxes(boxes)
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
        """The pixels a cell at which the shortest template finds objects of `min_size`."""
        if min_size is not None and not 0 < min_size < math.inf:
            raise DetectError(f"The smallest size must be a height above 0, not {min_size}.")
        return (min_size or self.min_size) / self._footprint.height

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
        last = math.inf if max_size is None else max_size / self._footprint.height
        if not last >= first:
            raise DetectError(
                f"The largest size, {max_size:g} px, is under the smallest, "
                f"{min_size or self.min_size:g} px. Lower --min-size too."
            )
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

        save(Path(path), self)

    def hits(self, pending: PendingLevel) -> list[Hits]:
        """What each template finds on one level, before suppression."""
        level, hits = pending.compute(), []
        for number, template in enumerate(self.templates):
            cells, scores = template.scan(level)
            if len(cells):
                hits.append((template.boxes(level, cells), template.log_odds(scores), number))
        return hits

    def _regions(self, regions: ArrayLike) -> list[Region]:
        rows = np.array(regions, np.float64, ndmin=2)
        if not rows.size:
            return []
        if rows.shape[1:] not in ((4,), (6,)) or np.isnan(rows).any():
            raise DetectError("A region is x1, y1, x2, y2, then optionally two heights.")
        heights = [template.frame.height for template in self.templates]
        rows[:, 4:] /= (max(heights), min(heights))[: rows.shape[1] - 4]
        return [Region(*row) for row in rows.tolist()]

    @cached_property
    def _footprint(self) -> Footprint:
        return footprint_of(template.frame for template in self.templates)
