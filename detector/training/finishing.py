"""After mining: choose C, fit the boxes, calibrate, and score on held-out images."""

from dataclasses import replace
from typing import Any

import numpy as np

from detector.core.arrays import Array
from detector.core.progress import log, progress
from detector.metrics.matching import IGNORED
from detector.metrics.protocols import LabelScore
from detector.model.detector import Detector
from detector.model.template import Template
from detector.training import holdout
from detector.training.config import Config
from detector.training.fitting import default_C
from detector.training.trainer import Examples, Trainer

SMALL_DATA = 300  # objects
C_FACTORS = (1, 0.3, 3)
ROUGH_GAP = 0.05  # enough to compare values of C
ROLL_GAIN = 0.002  # the held-out AP that rolled views must add to be kept


def choose_C(trainer: Trainer, folds: list[Array]) -> float:
    """On small data, the C that does best on held-out images. Otherwise that of the config."""
    config = trainer.config
    objects = sum(int((~sample.ignore).sum()) for sample in trainer.samples)
    if config.learner != "svm" or config.C or objects >= SMALL_DATA or not folds:
        return config.C
    merits = {}
    for factor in C_FACTORS:
        C = factor * float(np.median([default_C(pool, config) for pool in trainer.pools]))
        twin, groups, sightings = _watch(
            trainer, folds, replace(config, C=C, kernel="none", gap=ROUGH_GAP), None
        )
        lines = _calibrate(trainer, twin, groups, sightings)
        merits[C] = np.mean([_merit(holdout.score(twin, sightings, lines, k)) for k in twin.labels])
    best = max(merits, key=merits.__getitem__)
    log.info("Chose C = %.2g on held-out images.", best)
    return best


def _merit(result: LabelScore) -> float:
    """AP, with the squared error of the scores to part the many ties of a small set."""
    scores, outcome = (
        np.concatenate([f.scores for f in result.found]),
        np.concatenate(result.outcomes),
    )
    error = ((scores - (outcome >= 0)) ** 2)[outcome != IGNORED].sum()
    return result.ap - 0.1 * float(error) / max(result.curve.objects, 1)


def finish(
    trainer: Trainer, templates: list[Template], folds: list[Array]
) -> tuple[Detector, dict[str, Any]]:
    """The calibrated detector, and its held-out figures.

    Those come from twins of the templates, fitted to the same pools less the held-out images.
    """
    examples = trainer.regression_examples(templates)
    twin, groups, sightings = _watch(trainer, folds, trainer.config, examples)
    lines = _calibrate(trainer, twin, groups, sightings)
    detector, _ = trainer.assemble(trainer.with_regressors(templates, examples))
    results = [holdout.score(twin, sightings, lines, label) for label in twin.labels]
    results = [result for result in results if result.curve.objects]
    figures = {
        "protocol": "voc",
        "images": len(sightings),
        "objects": sum(result.curve.objects for result in results),
        "ap": float(np.mean([result.ap for result in results])),
        "log_average_miss_rate": float(np.mean([r.curve.log_average_miss_rate() for r in results])),
    }
    return holdout.calibrated(detector, lines), figures if folds else {}


def _watch(
    trainer: Trainer, folds: list[Array], config: Config, examples: Examples | None
) -> tuple[Detector, list[list[int]], list[holdout.Sighting]]:
    """Each fold as seen by a detector fitted without it. With no folds, the training images."""
    sightings: list[holdout.Sighting] = []
    left_out = folds or [np.zeros(len(trainer.samples), bool)]
    for fold, templates in zip(left_out, trainer.fit_without(left_out, config), strict=True):
        if examples:
            templates = trainer.with_regressors(templates, examples, fold)
        twin, groups = trainer.assemble(templates)
        samples = [trainer.samples[n] for n in np.flatnonzero(fold if folds else ~fold)]
        sightings += progress(
            trainer.scanners.map(holdout.Watcher(twin), samples), "Held-out images", len(samples)
        )
    return twin, groups, sightings


def _calibrate(
    trainer: Trainer, twin: Detector, groups: list[list[int]], sightings: list[holdout.Sighting]
) -> holdout.Lines:
    config = trainer.config
    prior = (3.0, 0.0) if config.learner == "svm" or config.kernel != "none" else (0.2, -1.0)
    lines: holdout.Lines = {}
    for label in twin.labels:
        ours = [
            (v, group) for v, group in zip(trainer.views, groups, strict=True) if v.label == label
        ]
        chosen = holdout.calibrate(twin, sightings, [g for view, g in ours if not view.roll], prior)
        if any(view.roll for view, _ in ours):
            rolled = holdout.calibrate(twin, sightings, [group for _, group in ours], prior)
            gain = (
                holdout.score(twin, sightings, rolled, label).ap
                - holdout.score(twin, sightings, chosen, label).ap
            )
            log.info(
                "Rolled views of %s: %+.3f held-out AP, %s.",
                label,
                gain,
                "kept" if gain > ROLL_GAIN else "dropped",
            )
            chosen = rolled if gain > ROLL_GAIN else chosen
        lines |= chosen
    return lines
