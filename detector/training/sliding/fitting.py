"""Fits a template to each view's pool of examples, and makes a detector of the templates."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, product

from detector.core.arrays import Array
from detector.models.nms import Nms
from detector.models.sliding.detector import SlidingWindowDetector
from detector.models.sliding.template import Template
from detector.training.sliding.geometry import SlidingJob
from detector.training.sliding.learners import Round
from detector.training.sliding.pool import ExamplePool
from detector.training.sliding.views import View

_ROWS_AT_ONCE = 2048


def fit(
    job: SlidingJob, views: Sequence[View], number: int, previous: Sequence[Template] = ()
) -> list[Template]:
    """Fit the templates of round `number`.

    A kernel stage joins in round `config.rounds`. After that round, only it is fitted again.
    """

    def fit_view(n: int) -> Template:
        view, pool = views[n], views[n].pool
        if previous and number > job.config.rounds:
            template = previous[n]
        else:
            template = _first_stage(job, view, pool.used, pool.alpha, number)
            _rescore(pool, template)
        if number >= job.config.rounds and job.config.later:
            template = _with_later_stages(job, template, pool, pool.used)
            _rescore(pool, template)
        return template

    return job.here("Fitting", fit_view, range(len(views)))


def fit_without(job: SlidingJob, views: Sequence[View], folds: list[Array]) -> list[list[Template]]:
    """Fit the fold models: for each fold, final templates that have seen none of its examples."""

    def fit_view(task: tuple[Array, View]) -> Template:
        held_out, view = task
        pool = view.pool
        rows = pool.used & ~held_out[pool.image]
        for side in (pool.positive, ~pool.positive):
            if not (rows & side).any():  # all of them come from one image
                rows |= pool.used & side
        template = _first_stage(job, view, rows, pool.alpha.copy(), job.config.rounds)
        return _with_later_stages(job, template, pool, rows)

    fitted = iter(job.here("Fitting the fold models", fit_view, list(product(folds, views))))
    return [list(islice(fitted, len(views))) for _ in folds]


def assemble(
    job: SlidingJob, views: Sequence[View], templates: Sequence[Template]
) -> tuple[SlidingWindowDetector, list[list[int]]]:
    """Return a detector with the mirrored templates added, and each view's templates' numbers."""
    pyramid, every, groups = job.framing.pyramid, list[Template](), []
    for view, template in zip(views, templates, strict=True):
        ours = [template, template.mirrored(pyramid.extractor)] if view.paired else [template]
        groups.append(list(range(len(every), len(every) + len(ours))))
        every += ours
    min_size = job.framing.first_step * min(template.window.height for template in every)
    nms = Nms(job.config.overlap, job.config.vote)
    return SlidingWindowDetector(pyramid, tuple(every), nms, min_size=min_size), groups


def _first_stage(job: SlidingJob, view: View, rows: Array, alpha: Array, number: int) -> Template:
    turn = Round(max(job.config.rounds - number, 0), job.seed + number, job.workers.closing)
    return Template(view.label, view.window, job.config.first.fit(view.pool, rows, alpha, turn))


def _with_later_stages(
    job: SlidingJob, template: Template, pool: ExamplePool, rows: Array
) -> Template:
    extractor = job.framing.pyramid.extractor
    return replace(
        template, stages=tuple(each.fit(pool, rows, extractor) for each in job.config.later)
    )


def _rescore(pool: ExamplePool, template: Template) -> None:
    for first in range(0, len(pool.X), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        pool.score[rows] = template.decision(pool.X[rows])
