"""Filling the pools with positives."""

from collections.abc import Sequence

import numpy as np

from detector.model.template import Template
from detector.training.cutting import Cut, Cutter, cut_members
from detector.training.job import Job
from detector.training.views import View


def cut_positives(job: Job, views: Sequence[View], aligners: Sequence[Template] = ()) -> None:
    """As labelled, or each at its aligner's best window."""
    lenient = [template.without_rejection() for template in aligners]
    pairs = [(each, each.mirrored(job.pyramid.extractor)) for each in lenient]
    cuts = [
        Cut(view.window, view.copies, view.roll, pairs[n] if pairs else None)
        for n, view in enumerate(views)
    ]
    cutter = Cutter(job.pyramid, job.geometry.first_step, job.config, cuts, job.seed)
    filled = [0] * len(views)
    for n, member, windows in cut_members(job, cutter, [view.members for view in views]):
        view = views[n]
        if job.config.mirror and not view.paired:
            order = job.pyramid.extractor.mirror(*view.window.size)
            windows = np.concatenate([windows, windows[:, order]])
        rows = slice(filled[n], filled[n] + len(windows))
        view.pool.X[rows], view.pool.image[rows], filled[n] = windows, member.image, rows.stop
