"""Calibration and scoring on images that the fitted templates have not seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from detector.core.arrays import Array, Boxes
from detector.core.boxes import covered, iou
from detector.core.detections import Detections
from detector.core.sample import Sample
from detector.learn.calibration import fit_platt
from detector.media.images import read_image
from detector.metrics.matching import IGNORED
from detector.metrics.protocols import LabelScore, score_label
from detector.model.detector import Detector
from detector.training.mining import PART

FOLDS = 5
ENOUGH_OBJECTS = 150
MOST_IMAGES = 400  # of a fold, with objects; and as many without


def choose_folds(
    samples: Sequence[Sample], twins: list[tuple[int, int]], rng: np.random.Generator
) -> list[Array]:
    """Masks over the images: as few fifths as hold enough objects. One image cannot be split.

    Each pair of `twins`, an image and its copy, stays together.
    """
    objects = np.array([(~sample.ignore).sum() for sample in samples])
    count = min(FOLDS, int(np.count_nonzero(objects)))
    fold = np.empty(len(samples), int)
    for group in (np.flatnonzero(objects), np.flatnonzero(objects == 0)):
        rank = rng.permutation(len(group))
        most = MOST_IMAGES * (10 if any(sample.crop for sample in samples) else 1)
        fold[group] = np.where(rank < count * most, rank % count, -1)
    for first, copy in twins:
        fold[copy] = fold[first]
    masks = [fold == number for number in range(count)]
    masks = [mask for mask in masks if 0 < objects[mask].sum() < objects.sum()]
    held = np.cumsum([objects[mask].sum() for mask in masks])
    return masks[: np.searchsorted(held, ENOUGH_OBJECTS) + 1]


@dataclass(frozen=True)
class Sighting:
    """One held-out image, with every window that fired, before suppression."""

    sample: Sample
    size: tuple[int, int]
    hits: list[tuple[Boxes, Array, int]]
    """Boxes, raw scores, and the number of the template."""


@dataclass(frozen=True)
class Watcher:
    """Scans a held-out image with uncalibrated templates. A task for any executor."""

    detector: Detector

    def __call__(self, sample: Sample) -> Sighting:
        pixels = read_image(sample.path)
        height, width = pixels.shape[:2]
        if sample.crop:
            box = sample.boxes[:1] if len(sample.boxes) else np.array([[0.0, 0, width, height]])
            hits = [
                (
                    box,
                    np.array(
                        [
                            t.decision(
                                self.detector.patch(pixels, box[0], t).level().grid.reshape(1, -1)
                            ).max()
                        ]
                    ),
                    n,
                )
                for n, t in enumerate(self.detector.templates)
            ]
        else:
            hits = [
                hit for level in self.detector.levels(pixels) for hit in self.detector.hits(level)
            ]
        return Sighting(sample, (width, height), hits)


Lines = dict[int, tuple[float, float]]
"""Calibrations by the number of the template. A template with none is not used."""


def score(
    detector: Detector, sightings: list[Sighting], lines: Lines, label: str, protocol: str = "voc"
) -> LabelScore:
    found: list[Detections] = []
    for sighting in sightings:
        hits = [
            (boxes, raw * lines[n][0] + lines[n][1], n)
            for boxes, raw, n in sighting.hits
            if n in lines
        ]
        found.append(detector.finish(hits, *sighting.size))
    return score_label([sighting.sample for sighting in sightings], found, label, protocol)


def calibrate(
    detector: Detector,
    sightings: list[Sighting],
    groups: list[list[int]],
    prior: tuple[float, float],
) -> Lines:
    """Lines for the templates of one label. Each group (a view and its mirror) is fitted alone,
    so that views compete fairly; then one more fit corrects for their competing."""
    lines: Lines = {}
    for group in groups:
        lines |= _refitted(detector, sightings, dict.fromkeys(group, prior))
    return _refitted(detector, sightings, lines) if len(groups) > 1 else lines


def _refitted(detector: Detector, sightings: list[Sighting], lines: Lines) -> Lines:
    result = score(detector, sightings, lines, detector.templates[next(iter(lines))].label)
    chances = np.concatenate([found.scores for found in result.found]).clip(1e-300, 1 - 1e-15)
    outcome = np.concatenate(result.outcomes)
    pairs = zip(result.found, sightings, strict=True)
    known = np.concatenate([_judgeable(found, sighting.sample) for found, sighting in pairs])
    known &= outcome != IGNORED
    odds = np.log(chances / (1 - chances))
    slope, offset = fit_platt(odds[known], outcome[known] >= 0, (1.0, 0.0))
    return {n: (slope * line[0], slope * line[1] + offset) for n, line in lines.items()}


def _judgeable(found: Detections, sample: Sample) -> Array:
    """Where labels are incomplete, a box away from all of them may well be right."""
    if sample.exhaustive or not len(sample.boxes):
        return np.ones(len(found), bool)
    on_label = (iou(found.boxes, sample.boxes) > 0.5) | (covered(found.boxes, sample.boxes) > PART)
    return np.asarray(on_label.any(axis=1))


def calibrated(detector: Detector, lines: Lines) -> Detector:
    templates = tuple(replace(detector.templates[n], calibration=lines[n]) for n in sorted(lines))
    return replace(detector, templates=templates)
