"""Makes a trained detector reject the background early, and counts what each stage lets through.

A weak SVM leaves much of the background just inside its margin. Such windows are next to never
right and take most of a scan's time, so its rejection threshold is raised over all but a few.

A class with many views gets a gate: the mean of their weights, which runs first. Each view's
threshold for the gate is set to keep nearly all the windows that the view fires on.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from detector.core.arrays import Array
from detector.core.candidates import Candidates
from detector.core.sample import Sample
from detector.learn.linear import Linear
from detector.media.images import read_image
from detector.models.sliding.detector import SlidingWindowDetector
from detector.models.sliding.template import Template, footprint_of
from detector.models.sliding.windows import whole_windows
from detector.training.sliding.geometry import Geometry, SlidingJob
from detector.training.sliding.mining import in_batches
from detector.training.sliding.selection import safe_to_mine

MOST_FIRING = {0.003: -0.6, 0.02: np.inf}
"""The share of all windows that may be background and pass, and how far the threshold may rise.
A few that score well may be objects that nobody labelled."""
FEWEST_FIRING = 300  # that may pass in any image
PROBED_IMAGES = 4
ROID = 5000  # windows of an image, which stand for the rest

FEWEST_VIEWS = 4
GATE_IMAGES = 100
MOST_WINDOWS = 200  # of a level
FEWEST_WINDOWS = 300  # that a view must fire on, for its gate to be set
LOST = 0.002  # of the windows that a view fires on; more makes its gate faster

COUNTED_IMAGES = 20


def with_rejection_thresholds(job: SlidingJob, templates: Sequence[Template]) -> list[Template]:
    scenes = [sample for sample in job.samples if not sample.crop]
    if not scenes or all(t.stages or t.first.stricter(np.inf) is t.first for t in templates):
        return list(templates)
    probe = _Probe(job.framing, templates, job.config.near_iou)
    limits = list(job.scanners.map(probe, scenes[:: -(-len(scenes) // PROBED_IMAGES)]))
    return [
        replace(template, first=template.first.stricter(float(limit)))
        for template, limit in zip(templates, np.median(limits, axis=0), strict=True)
    ]


@dataclass(frozen=True)
class _Probe:
    """It finds each template's rejection threshold for one image, or for its first tile."""

    geometry: Geometry
    templates: Sequence[Template]
    near_iou: float

    def __call__(self, sample: Sample) -> Array:
        footprint = footprint_of(template.window for template in self.templates)
        pending = self.geometry.pyramid.levels(
            read_image(sample.path), footprint, self.geometry.first_step
        )
        levels, limits = next(in_batches(pending)), np.full(len(self.templates), -1e9)
        windows = sum(level.grid.shape[0] * level.grid.shape[1] for level in levels)
        for n, template in enumerate(self.templates):
            found = Candidates.joined([template.scan(level) for level in levels])
            found = found[:: (stride := len(found) // ROID + 1)]
            safe = safe_to_mine(found.boxes, sample, template.label, self.near_iou)[0]
            scores = np.sort(found.scores[safe])[::-1] + 1e-4  # blank windows all tie
            for share, highest in MOST_FIRING.items():
                if (allowed := int(max(share * windows, FEWEST_FIRING) / stride)) < len(scores):
                    limits[n] = max(limits[n], min(scores[allowed], highest))
        return limits


def with_gates(job: SlidingJob, detector: SlidingWindowDetector) -> SlidingWindowDetector:
    alike: dict[object, dict[int, Linear]] = defaultdict(dict)
    for number, template in enumerate(detector.templates):
        if isinstance(template.first, Linear):
            alike[template.label, template.window.size][number] = template.first
    gates: dict[int, Array] = {}
    for group in alike.values():
        if len(group) >= FEWEST_VIEWS:
            mean: Array = np.mean([each.weights for each in group.values()], axis=0)
            gates |= dict.fromkeys(group, mean)
    scenes = [sample for sample in job.samples if not sample.crop and len(sample.boxes)]
    if not (gates and scenes):
        return detector
    scenes, templates = scenes[:: len(scenes) // GATE_IMAGES + 1], list(detector.templates)
    seen = list(job.over_images("Setting the gates", _GateScores(detector, gates), scenes))
    for number, weights in gates.items():
        scores, first = [s for image in seen for s in image[number]], templates[number].first
        if len(scores) >= FEWEST_WINDOWS and isinstance(first, Linear):
            gate = Linear(weights, 0.0, float(np.quantile(scores, LOST)), "gate")
            templates[number] = replace(templates[number], first=replace(first, gate=gate))
    return replace(detector, templates=tuple(templates))


@dataclass(frozen=True)
class _GateScores:
    """It gives the gate's scores for the windows that each template fires on in one image."""

    detector: SlidingWindowDetector
    gates: dict[int, Array]

    def __call__(self, sample: Sample) -> dict[int, list[float]]:
        scores: dict[int, list[float]] = {number: [] for number in self.gates}
        for pending in self.detector.levels(read_image(sample.path)):
            level = pending.compute()
            for number, weights in self.gates.items():
                template = self.detector.templates[number]
                cells, _ = template.first.scan(level.grid, template.window.size, level.shared)
                cells = cells[:: len(cells) // MOST_WINDOWS + 1]
                scores[number] += (
                    whole_windows(level.grid, cells, template.window.size) @ weights
                ).tolist()
        return scores


def count_survivors(job: SlidingJob, detector: SlidingWindowDetector) -> dict[str, float]:
    """Return how many windows of a training image are left after each stage, on average."""
    scenes = [sample for sample in job.samples if not sample.crop]
    scenes = scenes[:: len(scenes) // COUNTED_IMAGES + 1]
    totals: Counter[str] = Counter()
    for counts in job.over_images("Counting windows", partial(_survivors, detector), scenes):
        totals.update(counts)
    return {stage: count / len(scenes) for stage, count in totals.items()}


def _survivors(detector: SlidingWindowDetector, sample: Sample) -> Counter[str]:
    counts: Counter[str] = Counter()
    steps = [step for template in detector.templates for step in template.steps()]
    for pending in detector.levels(read_image(sample.path)):
        level = pending.compute()
        for window in (template.window for template in detector.templates):
            counts["all windows"] += int(window.owned(level, window.every_cell(level)).sum())
        for name, part in steps:
            counts[name] += len(part.scan(level))
    return counts
