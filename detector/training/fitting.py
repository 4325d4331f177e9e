"""From each view's pool of examples to its template, and from templates to a detector."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, product

from detector.core.arrays import Array
from detector.model.detector import Detector
from detector.model.template import Template
from detector.training.job import Job
from detector.training.learners import Round
from detector.training.pool import ExamplePool
from detector.training.views import View

_ROWS_AT_ONCE = 2048


def fit(
    job: Job, views: Sequence[View], number: int, previous: Sequence[Template] = ()
) -> list[Template]:
    """The templates of round `number`. Later stages join from round `config.rounds`, and after
    that only they are refitted."""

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


def fit_without(job: Job, views: Sequence[View], folds: list[Array]) -> list[list[Template]]:
    """For each mask over the images, final templates fitted to none of their examples."""

    def fit_view(task: tuple[Array, View]) -> Template:
        held_out, view = task
        pool = view.pool
        rows = pool.used & ~held_out[pool.image]
        for side in (pool.positive, ~pool.positive):
            if not (rows & side).any():  # all of them come from one image
                rows |= pool.used & side
        template = _first_stage(job, view, rows, pool.alpha.copy(), job.config.rounds)
        return _with_later_stages(job, template, pool, rows)

    fitted = iter(job.here("Fitting the twins", fit_view, list(product(folds, views))))
    return [list(islice(fitted, len(views))) for _ in folds]


def assemble(
    job: Job, views: Sequence[View], templates: Sequence[Template]
) -> tuple[Detector, list[list[int]]]:
    """A detector with the mirrored twins added, and the numbers of each view's templates."""
    every: list[Template] = []
    groups = []
    for view, template in zip(views, templates, strict=True):
        twins = [template, template.mirrored(job.pyramid.extractor)] if view.paired else [template]
        groups.append(list(range(len(every), len(every) + len(twins))))
        every += twins
    min_size = job.geometry.first_step * min(template.window.height for template in every)
    return Detector(
        job.pyramid, tuple(every), min_size, job.config.overlap, job.config.vote
    ), groups


def _first_stage(job: Job, view: View, rows: Array, alpha: Array, number: int) -> Template:
    turn = Round(max(job.config.rounds - number, 0), job.seed + number, job.workers.closing)
    return Template(view.label, view.window, job.config.first.fit(view.pool, rows, alpha, turn))


def _with_later_stages(job: Job, template: Template, pool: ExamplePool, rows: Array) -> Template:
    extractor = job.pyramid.extractor
    return replace(
        template, stages=tuple(each.fit(pool, rows, extractor) for each in job.config.later)
    )


def _rescore(pool: ExamplePool, template: Template) -> None:
    for first in range(0, len(pool.X), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        pool.score[rows] = template.decision(pool.X[rows])
