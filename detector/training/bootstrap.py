"""The method: fit templates, add their mistakes to the examples, and fit again."""

import time
from collections.abc import Sequence

from detector.core.arrays import Array
from detector.core.progress import log
from detector.model.template import Template
from detector.training.calibration import calibrate, hold_out, tuned
from detector.training.checkpoint import Checkpoint
from detector.training.fitting import fit
from detector.training.floors import with_raised_floors
from detector.training.gating import with_gates
from detector.training.geometry import Geometry
from detector.training.job import Job, Trained, Training
from detector.training.mining import mine, refill
from detector.training.pool import STATE
from detector.training.positives import cut_positives
from detector.training.regression import regression_examples, with_regressors
from detector.training.views import View, choose_views


def train_templates(
    training: Training, geometry: Geometry, folds: list[Array], checkpoint: Checkpoint
) -> Trained:
    job = Job(**vars(training), geometry=geometry)
    views = choose_views(job)
    templates = _bootstrap(job, views, checkpoint)
    if (chosen := tuned(job, views, folds)) is not job:
        job, templates = chosen, fit(chosen, views, job.config.rounds)
    templates = with_raised_floors(job, templates)
    examples = regression_examples(job, templates)
    held = hold_out(job, views, folds, examples)
    detector, scores = calibrate(job, views, with_regressors(job, templates, examples), held)
    detector = with_gates(job, detector)
    return Trained(detector, job.config, scores, [image.sample for image in held.images])


def _bootstrap(job: Job, views: Sequence[View], checkpoint: Checkpoint) -> list[Template]:
    config, pools = job.config, [view.pool for view in views]
    state = {f"{key}{n}": getattr(pool, key) for n, pool in enumerate(pools) for key in STATE}
    done, aligners = checkpoint.restore(state)
    if done:
        refill(job, views)
    else:
        mine(job, views, (), 0)
    cut_positives(job, views, aligners)
    templates: list[Template] = []
    for number in range(done, config.all_rounds):
        started = time.perf_counter()
        templates = fit(job, views, number, templates)
        mined = mine(job, views, templates, number + 1)
        if config.realign and number == min(1, config.rounds - 1):
            cut_positives(job, views, aligners := templates)
        if number < config.rounds:  # later rounds need the first stage, too
            checkpoint.save(number + 1, state, aligners)
        log.info(
            "Round %d of %d: mined %d hard negatives; "
            "%d positives and %d negatives in the pool (%.0f s)",
            number + 1,
            config.all_rounds,
            mined,
            sum(pool.positives for pool in pools),
            sum(pool.negatives for pool in pools),
            time.perf_counter() - started,
        )
    log.info("Fitting the final templates, and their twins for the held-out images.")
    return fit(job, views, config.all_rounds, templates)
