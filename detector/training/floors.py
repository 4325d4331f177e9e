"""A weak SVM leaves much of the background just inside its margin. Such windows are next to never
right and take most of a scan's time, so its floor is raised over all but a few of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from detector.core.arrays import Array
from detector.core.candidates import Candidates
from detector.core.sample import Sample
from detector.features.pyramid import Pyramid
from detector.media.images import read_image
from detector.model.template import Template, footprint_of
from detector.training.job import Job
from detector.training.mining import in_batches
from detector.training.selection import safe_to_mine

MOST_FIRING = {0.003: -0.6, 0.02: np.inf}
"""The share of all windows that may be background and pass, and how far the floor rises for that.
A few that score well may be objects that nobody labelled."""
FEWEST_FIRING = 300  # that may pass in any image
IMAGES = 4
JUDGED = 5000  # windows of an image, which stand for the rest


def with_raised_floors(job: Job, templates: Sequence[Template]) -> list[Template]:
    scenes = [sample for sample in job.samples if not sample.crop]
    if not scenes or all(t.stages or t.first.over(np.inf) is t.first for t in templates):
        return list(templates)
    probe = _Probe(job.pyramid, job.geometry.first_step, templates, job.config.near_iou)
    floors = list(job.scanners.map(probe, scenes[:: -(-len(scenes) // IMAGES)]))
    return [
        replace(template, first=template.first.over(float(floor)))
        for template, floor in zip(templates, np.median(floors, axis=0), strict=True)
    ]


@dataclass(frozen=True)
class _Probe:
    """Each template's floor for one image, or its first tile. A task for any executor."""

    pyramid: Pyramid
    first_step: float
    templates: Sequence[Template]
    near_iou: float

    def __call__(self, sample: Sample) -> Array:
        footprint = footprint_of(template.window for template in self.templates)
        pending = self.pyramid.levels(read_image(sample.path), footprint, self.first_step)
        levels, floors = next(in_batches(pending)), np.full(len(self.templates), -1e9)
        windows = sum(level.grid.shape[0] * level.grid.shape[1] for level in levels)
        for n, template in enumerate(self.templates):
            found = Candidates.joined([template.scan(level) for level in levels])
            found = found[:: (stride := len(found) // JUDGED + 1)]
            safe = safe_to_mine(found.boxes, sample, template.label, self.near_iou)[0]
            scores = np.sort(found.scores[safe])[::-1] + 1e-4  # blank windows all tie
            for share, highest in MOST_FIRING.items():
                if (allowed := int(max(share * windows, FEWEST_FIRING) / stride)) < len(scores):
                    floors[n] = max(floors[n], min(scores[allowed], highest))
        return floors
