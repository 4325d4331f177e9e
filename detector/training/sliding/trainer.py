"""The method of Dalal and Triggs (2005): fit, mine hard negatives, and fit again."""

import time
from collections.abc import Sequence
from dataclasses import replace

from detector.core.arrays import Array
from detector.core.progress import log
from detector.models.sliding.template import Template
from detector.training.calibration import best_threshold
from detector.training.checkpoint import Checkpoint
from detector.training.method import Trained
from detector.training.sliding.early_rejection import (
    count_survivors,
    with_gates,
    with_rejection_thresholds,
)
from detector.training.sliding.fitting import fit
from detector.training.sliding.geometry import SlidingJob
from detector.training.sliding.mining import (
    cut_negatives_again,
    mine_hard_negatives,
    sample_random_negatives,
)
from detector.training.sliding.pool import STATE
from detector.training.sliding.regression import regression_examples, with_regressors
from detector.training.sliding.validation import calibrate, cross_validate, tuned
from detector.training.sliding.views import View, choose_views, cut_positives


def fit_and_mine(job: SlidingJob, views: Sequence[View], checkpoint: Checkpoint) -> list[Template]:
    """Return a template for each view. A view's pool holds its positives and its negatives."""
    config, templates = job.config, list[Template]()
    rounds_done, aligners = _fill_pools(job, views, checkpoint)
    for number in range(rounds_done, config.all_rounds):
        started = time.perf_counter()
        templates = fit(job, views, number, templates)
        mined = mine_hard_negatives(job, views, templates, number + 1)
        if config.realign and number == min(1, config.rounds - 1):
            cut_positives(job, views, aligners := templates)
        _end_round(job, views, checkpoint, number + 1, aligners, mined, started)
    log.info("Fitting the final templates, and the fold models for the held-out images.")
    return fit(job, views, config.all_rounds, templates)


def train_sliding_window(job: SlidingJob, folds: list[Array], checkpoint: Checkpoint) -> Trained:
    """Fit the templates, add box regression, and calibrate them on out-of-fold results."""
    views = choose_views(job)
    templates = fit_and_mine(job, views, checkpoint)
    if (chosen := tuned(job, views, folds)) is not job:
        job, templates = chosen, fit(chosen, views, job.config.rounds)
    templates = with_rejection_thresholds(job, templates)
    examples = regression_examples(job, templates)
    held = cross_validate(job, views, folds, examples)
    detector, scores = calibrate(job, views, with_regressors(job, templates, examples), held)
    detector = with_gates(job, detector)
    detector = replace(detector, card={"survivors": count_survivors(job, detector)})
    held_out = [image.sample for image in held.images]
    if folds:
        detector = replace(detector, threshold=best_threshold(scores, held_out))
    return Trained(detector, job.config, scores, held_out)


def _fill_pools(
    job: SlidingJob, views: Sequence[View], checkpoint: Checkpoint
) -> tuple[int, Sequence[Template]]:
    """Start with the labelled objects and random background, or where a checkpoint left off.

    It returns the rounds that are done, and the templates to which the positives are aligned.
    """
    rounds_done, aligners = checkpoint.restore(_state(views))
    (cut_negatives_again if rounds_done else sample_random_negatives)(job, views)
    cut_positives(job, views, aligners)
    return rounds_done, aligners


def _end_round(
    job: SlidingJob,
    views: Sequence[View],
    checkpoint: Checkpoint,
    done: int,
    aligners: Sequence[Template],
    mined: int,
    started: float,
) -> None:
    if done <= job.config.rounds:  # a kernel round would need the first stage saved, too
        checkpoint.save(done, _state(views), aligners)
    positives = sum(v.pool.positives for v in views)
    negatives = sum(v.pool.negatives for v in views)
    log.info(
        "Round %d of %d: mined %d hard negatives; "
        "%d positives and %d negatives in the pool (%.0f s)",
        *(done, job.config.all_rounds, mined, positives, negatives, time.perf_counter() - started),
    )


def _state(views: Sequence[View]) -> dict[str, Array]:
    return {f"{key}{n}": getattr(v.pool, key) for n, v in enumerate(views) for key in STATE}
