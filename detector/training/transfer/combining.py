"""How the first stage and the second look go together, chosen on held-out images."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from detector.core.arrays import Array
from detector.core.candidates import Candidates
from detector.core.progress import log
from detector.core.sample import Sample
from detector.learn.perceptron import Perceptron
from detector.media.images import read_image
from detector.metrics.protocols import LabelScore, score_labels
from detector.model.detector import Detector, as_detections
from detector.model.second_look import MIRRORED, Blend, SecondLook
from detector.training.calibration import figures_of, fit_correction
from detector.training.job import Training
from detector.training.transfer.plan import CROP_PIXELS, FLOOR, Plan
from detector.training.transfer.pool import spread

HIGHEST_FLOOR = -1.5
PASSES = 0, 5, 2, 7, 4, 1, 6, 3  # rows of `TURNS`, each as unlike those before as can be
MOST_PASSES = 4
SHARES, IOUS = (0.3, 0.1, 0.55), (0.5, 0.35, 0.6)  # the first of each is the usual best
LEAST_GAIN = 0.1  # of AP, over the root of the held-out objects: less is chance


class Held(NamedTuple):
    sample: Sample
    proposals: Candidates
    judge: int
    """The number of the twin that has not seen it."""


@dataclass(frozen=True)
class _Look:
    """The second look's outputs in one image. A task for any executor."""

    looks: list[SecondLook]

    def __call__(self, held: Held) -> tuple[Candidates, Array, tuple[int, int]]:
        pixels, look = read_image(held.sample.path), self.looks[held.judge]
        height, width = pixels.shape[:2]
        found = look.worth_a_look(held.proposals)
        return found, look.outputs(pixels, found.boxes), (width, height)


def combine(
    job: Training, plan: Plan, first: Detector, looks: list[SecondLook], held: list[Held]
) -> tuple[Detector, list[LabelScore]]:
    """The calibrated detector, with the mean of all `looks`, and the twins' scores."""
    samples = [each.sample for each in held]
    seen = {}
    for look in _within_budget(job, plan, looks[0], [each.proposals for each in held]):
        task = _Look([replace(look, head=each.head) for each in looks])
        seen[look] = list(spread(job, "Held-out images", task, held))

    def scored(look: SecondLook, blend: Blend, iou: float) -> list[LabelScore]:
        stage, model = replace(look, blend=blend), replace(first, iou=iou)
        found = [model.suppress(stage.judged(c, out), *size) for c, out, size in seen[look]]
        detections = list(map(as_detections, found))
        return score_labels(samples, detections, plan.labels)

    trials = [(look, (1 - s, s, 0.0), iou) for look in seen for s in SHARES for iou in IOUS]
    figures = [figures_of(scored(*trial)) for trial in trials]
    figures[0]["ap"] += LEAST_GAIN / figures[0]["objects"] ** 0.5
    look, blend, iou = trials[np.argmax([each["ap"] for each in figures])]
    log.info(
        "Chose on held-out images: %s, %.0f%% of the score from the first stage, NMS at IoU %g.",
        *("1 pass" if len(look.passes) == 1 else "several passes", 100 * blend[1], iou),
    )
    slope, offset = fit_correction(scored(look, blend, iou), samples)
    blend = slope * blend[0], slope * blend[1], offset
    final = replace(look, head=Perceptron.mean_of([each.head for each in looks]), blend=blend)
    return replace(first, stages=(final,), iou=iou), scored(look, blend, iou)


def _within_budget(
    job: Training, plan: Plan, look: SecondLook, proposals: list[Candidates]
) -> list[SecondLook]:
    """With a floor that lets about `plan.looks` through: each number of passes that there is time
    for, the usual best first. More passes tell classes apart, but can merge neighbours."""
    scores = np.sort(np.concatenate([found.scores for found in proposals]))[::-1]
    wanted = int(plan.looks * len(proposals))
    floor = min(scores[wanted], HIGHEST_FLOOR) if wanted < len(scores) else FLOOR
    look = replace(look, floor=float(floor))
    turns = PASSES if job.config.mirror else tuple(range(MIRRORED))
    if job.config.passes:
        return [replace(look, passes=turns[: job.config.passes])]
    spare = int(CROP_PIXELS / plan.crop**2 - np.count_nonzero(scores > floor) / len(proposals))
    if spare < np.count_nonzero(scores > HIGHEST_FLOOR) / len(proposals):
        return [look]
    more = replace(look, passes=turns[:MOST_PASSES])
    return [more, look] if len(plan.labels) > 1 else [look, more]
