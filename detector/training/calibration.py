"""Choosing settings, calibrating and scoring, on images that the fitted templates have not seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from detector.core.arrays import Array
from detector.core.boxes import as_boxes
from detector.core.candidates import Candidates
from detector.core.progress import log
from detector.core.sample import Sample
from detector.learn.calibration import fit_platt
from detector.media.images import read_image
from detector.metrics.curve import Curve
from detector.metrics.matching import IGNORED
from detector.metrics.protocols import LabelScore, score, score_label
from detector.metrics.tables import Found, Truth
from detector.model.detector import Detector, as_detections
from detector.model.template import Template
from detector.training.fitting import assemble, fit_without
from detector.training.floors import with_raised_floors
from detector.training.job import Job
from detector.training.regression import Examples, with_regressors
from detector.training.selection import PART
from detector.training.views import View

SMALL_DATA = 300  # objects
ROLL_GAIN = 0.002  # the held-out AP that rolled views must add to be kept

Calibrations = dict[int, tuple[float, float]]
"""Slope and offset, by the number of the template. A template with none is not used."""


@dataclass(frozen=True)
class HeldOutImage:
    sample: Sample
    size: tuple[int, int]
    found: Candidates
    """Every window that fired, with its raw score, before suppression."""


@dataclass(frozen=True)
class HeldOut:
    """Images as twins of the templates saw them, fitted to the same pools less those images."""

    twin: Detector
    groups: list[list[int]]
    """The numbers of each view's templates."""
    images: list[HeldOutImage]

    def score(self, calibrations: Calibrations, label: str) -> LabelScore:
        ours = {n: ab for n, ab in calibrations.items() if self.twin.templates[n].label == label}
        lines = np.array([ours.get(n, (0, 0)) for n in range(len(self.twin.templates))])
        found = []
        for image in self.images:
            used = image.found[lines[image.found.templates, 0] > 0]
            slopes, offsets = lines[used.templates].T
            used = used.changed(scores=used.scores * slopes + offsets)
            found.append(as_detections(self.twin.suppress(used, *image.size)))
        return score_label([image.sample for image in self.images], found, label)

    def calibrate(self, groups: list[list[int]], prior: tuple[float, float]) -> Calibrations:
        """For the templates of one label. Each group (a view and its mirror) is fitted alone, so
        that views compete fairly; then one more fit corrects for their competing."""
        fitted: Calibrations = {}
        for group in groups:
            fitted |= self._refitted(dict.fromkeys(group, prior))
        return self._refitted(fitted) if len(groups) > 1 else fitted

    def _refitted(self, calibrations: Calibrations) -> Calibrations:
        result = self.score(calibrations, self.twin.templates[next(iter(calibrations))].label)
        slope, offset = fit_correction([result], [image.sample for image in self.images])
        return {n: (slope * a, slope * b + offset) for n, (a, b) in calibrations.items()}


@dataclass(frozen=True)
class _Scan:
    """Scans a held-out image with uncalibrated templates. A task for any executor."""

    detector: Detector

    def __call__(self, sample: Sample) -> HeldOutImage:
        pixels = read_image(sample.path)
        height, width = pixels.shape[:2]
        if sample.crop:
            box = sample.boxes[:1] if len(sample.boxes) else as_boxes([0, 0, width, height])
            found = self.detector.scan_boxes(pixels, box, nearby=False)
        else:
            found = self.detector.scan(pixels)
        return HeldOutImage(sample, (width, height), found)


def hold_out(
    job: Job, views: Sequence[View], folds: list[Array], examples: Examples | None = None
) -> HeldOut:
    """Each fold as seen by a detector fitted without it. With no folds, the training images."""
    images: list[HeldOutImage] = []
    left_out = folds or [np.zeros(len(job.samples), bool)]
    for fold, templates in zip(left_out, fit_without(job, views, left_out), strict=True):
        templates = with_raised_floors(job, templates)
        if examples:
            templates = with_regressors(job, templates, examples, fold)
        twin, groups = assemble(job, views, templates)
        samples = [job.samples[n] for n in np.flatnonzero(fold if folds else ~fold).tolist()]
        images += job.over_images("Held-out images", _Scan(twin), samples)
    return HeldOut(twin, groups, images)


def tuned(job: Job, views: Sequence[View], folds: list[Array]) -> Job:
    """On small data, with the learner's setting that does best on held-out images."""
    if job.objects >= SMALL_DATA or not folds:
        return job
    merits = {}
    for name, learner, quick in job.config.first.alternatives([view.pool for view in views]):
        trial = replace(job, config=replace(job.config, first=quick, later=()))
        held = hold_out(trial, views, folds)
        fitted = _calibrations(trial, views, held)
        merits[name, learner] = np.mean([_merit(held.score(fitted, k)) for k in held.twin.labels])
    if not merits:
        return job
    name, learner = max(merits, key=merits.__getitem__)
    log.info("Chose %s on held-out images.", name)
    return replace(job, config=replace(job.config, first=learner))


def calibrate(
    job: Job, views: Sequence[View], templates: list[Template], held: HeldOut
) -> tuple[Detector, list[LabelScore]]:
    """The calibrated detector, and how its twins score."""
    detector, fitted = assemble(job, views, templates)[0], _calibrations(job, views, held)
    kept = tuple(replace(detector.templates[n], calibration=fitted[n]) for n in sorted(fitted))
    scores = job.here("Scoring", partial(held.score, fitted), held.twin.labels)
    return replace(detector, templates=kept), scores


def figures_of(results: list[LabelScore]) -> dict[str, Any]:
    """For a model's card."""
    curves = {result.curve: result.ap for result in results if result.curve.objects}
    return {
        "protocol": "voc",
        "images": results[0].curve.images,
        "objects": sum(curve.objects for curve in curves),
        "ap": float(np.mean(list(curves.values()))),
        "log_average_miss_rate": float(np.mean([c.log_average_miss_rate() for c in curves])),
    }


def best_threshold(results: list[LabelScore], samples: Sequence[Sample]) -> float:
    """The one with the best F1 over all classes. Between two scores any would do: the choice is
    then the nearest to half of that F1, which is best for true chances (Lipton and others, 2014).
    """
    objects = sum(result.curve.objects for result in results)
    curve = Curve.of(*_judged(results, samples), objects, len(samples))
    if not curve.f1.any():
        return Detector.threshold
    best = int(curve.f1.argmax())
    high, low = np.append(curve.thresholds, 0)[best : best + 2]
    return float(
        f"{np.clip(curve.f1[best] / 2, low + (high - low) / 4, high - (high - low) / 4):.3g}"
    )


def fit_correction(results: list[LabelScore], samples: Sequence[Sample]) -> tuple[float, float]:
    """The slope and offset that make these detections' log odds true."""
    chances, right = _judged(results, samples)
    chances = chances.clip(1e-300, 1 - 1e-15)
    return fit_platt(np.log(chances / (1 - chances)), right, (1.0, 0.0))


def known_only(results: list[LabelScore], samples: Sequence[Sample]) -> list[LabelScore]:
    """Scored again without the detections that may be objects that nobody labelled."""
    if all(sample.exhaustive or not len(sample.boxes) for sample in samples):
        return results
    return [
        score(r.label, r.found[_is_known(r.found, samples)], r.truth, r.curve.images, "voc")
        for r in results
    ]


def _judged(results: list[LabelScore], samples: Sequence[Sample]) -> tuple[Array, Array]:
    """The scores of the detections that are known to be right or wrong, and which are right."""
    found = Found.joined([result.found for result in results])
    outcome = np.concatenate([result.outcomes for result in results])
    known = _is_known(found, samples) & (outcome != IGNORED)
    return found.scores[known], outcome[known] >= 0


def _is_known(found: Found, samples: Sequence[Sample]) -> Array:
    """Where labels are incomplete, a box away from all of them may well be right."""
    truth = Truth.of(samples)
    known = np.array([s.exhaustive or not len(s.boxes) for s in samples])[found.images]
    on_label = (found.nearest(truth)[0] > 0.5) | (found.nearest(truth, share=True)[0] > PART)
    return np.asarray(known | on_label)


def _merit(result: LabelScore) -> float:
    """AP, with the squared error of the scores to part the many ties of a small set."""
    error = ((result.found.scores - (result.outcomes >= 0)) ** 2)[result.outcomes != IGNORED].sum()
    return result.ap - 0.1 * float(error) / max(result.curve.objects, 1)


def _calibrations(job: Job, views: Sequence[View], held: HeldOut) -> Calibrations:
    def of_label(label: str) -> Calibrations:
        ours = [pair for pair in zip(views, held.groups, strict=True) if pair[0].label == label]
        prior = job.config.learners[-1].prior
        chosen = held.calibrate([group for view, group in ours if not view.roll], prior)
        if not any(view.roll for view, _ in ours):
            return chosen
        rolled = held.calibrate([group for _, group in ours], prior)
        gain = held.score(rolled, label).ap - held.score(chosen, label).ap
        verdict = "kept" if gain > ROLL_GAIN else "dropped"
        log.info("Rolled views of %s: %+.3f held-out AP, %s.", label, gain, verdict)
        return rolled if gain > ROLL_GAIN else chosen

    parts = job.here("Calibrating", of_label, held.twin.labels)
    return {number: line for part in parts for number, line in part.items()}
