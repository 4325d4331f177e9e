"""Chooses the SVM's C and calibrates each template, on out-of-fold results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from detector.core.arrays import Array
from detector.core.candidates import Candidates
from detector.core.progress import log
from detector.core.sample import Sample
from detector.media.images import read_image
from detector.metrics.matching import IGNORED
from detector.metrics.protocols import LabelScore, score_label
from detector.models.base import as_detections
from detector.models.sliding.detector import SlidingWindowDetector
from detector.models.sliding.template import Template
from detector.training.calibration import fit_correction
from detector.training.cross_validation import out_of_fold
from detector.training.sliding.early_rejection import with_rejection_thresholds
from detector.training.sliding.fitting import assemble, fit_without
from detector.training.sliding.geometry import SlidingJob
from detector.training.sliding.regression import Examples, with_regressors
from detector.training.sliding.views import View

SMALL_DATA = 300  # objects
ROLL_GAIN = 0.002  # the held-out AP that rolled views must add to be kept

Calibrations = dict[int, tuple[float, float]]
"""A slope and an offset for each template's number. A template with none is not used."""


@dataclass(frozen=True)
class HeldOutImage:
    sample: Sample
    size: tuple[int, int]
    found: Candidates
    """Every window that fired, with its raw score, before suppression."""


@dataclass(frozen=True)
class HeldOut:
    """The held-out images, as their fold models saw them."""

    model: SlidingWindowDetector
    """One of the fold models. They differ only in their weights."""
    groups: list[list[int]]
    """The numbers of each view's templates."""
    images: list[HeldOutImage]

    def score(self, calibrations: Calibrations, label: str) -> LabelScore:
        ours = {n: ab for n, ab in calibrations.items() if self.model.templates[n].label == label}
        lines = np.array([ours.get(n, (0, 0)) for n in range(len(self.model.templates))])
        found = []
        for image in self.images:
            used = image.found[lines[image.found.templates, 0] > 0]
            slopes, offsets = lines[used.templates].T
            used = used.changed(scores=used.scores * slopes + offsets)
            found.append(as_detections(self.model.nms(used, image.size, [label])))
        return score_label([image.sample for image in self.images], found, label)

    def calibrate(self, groups: list[list[int]], prior: tuple[float, float]) -> Calibrations:
        """Calibrate the templates of one class.

        Each group (a view and its mirror image) is fitted alone, so that views compete fairly. One
        more fit then corrects for their competing.
        """
        fitted: Calibrations = {}
        for group in groups:
            fitted |= self._refitted(dict.fromkeys(group, prior))
        return self._refitted(fitted) if len(groups) > 1 else fitted

    def _refitted(self, calibrations: Calibrations) -> Calibrations:
        result = self.score(calibrations, self.model.templates[next(iter(calibrations))].label)
        slope, offset = fit_correction([result], [image.sample for image in self.images])
        return {n: (slope * a, slope * b + offset) for n, (a, b) in calibrations.items()}


def _scan(model: SlidingWindowDetector, sample: Sample) -> HeldOutImage:
    pixels = read_image(sample.path)
    height, width = pixels.shape[:2]
    box = sample.boxes[0] if len(sample.boxes) else np.array([0.0, 0, width, height])
    found = model.scan_box(pixels, box, nearby=False) if sample.crop else model.scan(pixels)
    return HeldOutImage(sample, (width, height), found)


def cross_validate(
    job: SlidingJob, views: Sequence[View], folds: list[Array], examples: Examples | None = None
) -> HeldOut:
    """Fit a detector without each fold, and scan that fold with it."""
    left_out, tasks = folds or [np.zeros(len(job.samples), bool)], []
    for fold, templates in zip(left_out, fit_without(job, views, left_out), strict=True):
        templates = with_rejection_thresholds(job, templates)
        if examples:
            templates = with_regressors(job, templates, examples, fold)
        model, groups = assemble(job, views, templates)
        tasks.append(partial(_scan, model))
    return HeldOut(model, groups, list(out_of_fold(job, folds, tasks, job.samples).values()))


def tuned(job: SlidingJob, views: Sequence[View], folds: list[Array]) -> SlidingJob:
    """On small data, return the job with the learner's setting that does best out of fold."""
    if job.objects >= SMALL_DATA or not folds:
        return job
    merits = {}
    for name, learner, quick in job.config.first.alternatives([view.pool for view in views]):
        trial = replace(job, config=replace(job.config, first=quick, later=()))
        held = cross_validate(trial, views, folds)
        fitted = _calibrations(trial, views, held)
        merits[name, learner] = np.mean([_merit(held.score(fitted, k)) for k in held.model.labels])
    if not merits:
        return job
    name, learner = max(merits, key=merits.__getitem__)
    log.info("Chose %s on held-out images.", name)
    return replace(job, config=replace(job.config, first=learner))


def calibrate(
    job: SlidingJob, views: Sequence[View], templates: list[Template], held: HeldOut
) -> tuple[SlidingWindowDetector, list[LabelScore]]:
    """Return the calibrated detector, and the out-of-fold scores."""
    detector, fitted = assemble(job, views, templates)[0], _calibrations(job, views, held)
    kept = tuple(replace(detector.templates[n], calibration=fitted[n]) for n in sorted(fitted))
    scores = job.here("Scoring", partial(held.score, fitted), held.model.labels)
    return replace(detector, templates=kept), scores


def _merit(result: LabelScore) -> float:
    """Return the AP, less a little of the scores' squared error to break a small set's ties."""
    error = ((result.found.scores - (result.outcomes >= 0)) ** 2)[result.outcomes != IGNORED].sum()
    return result.ap - 0.1 * float(error) / max(result.curve.objects, 1)


def _calibrations(job: SlidingJob, views: Sequence[View], held: HeldOut) -> Calibrations:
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

    parts = job.here("Calibrating", of_label, held.model.labels)
    return {number: line for part in parts for number, line in part.items()}
