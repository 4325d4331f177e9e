"""How the first stage and the second look go together, chosen on held-out images."""

from dataclasses import dataclass, replace

import numpy as np

from detector.core.arrays import Array
from detector.core.candidates import Candidates
from detector.core.progress import log
from detector.core.sample import Sample
from detector.media.images import read_image
from detector.metrics.protocols import LabelScore, score_label
from detector.model.detector import Detector, as_detections
from detector.model.second_look import MIRRORED, SecondLook
from detector.training.calibration import figures_of, fit_correction
from detector.training.job import Training
from detector.training.transfer.plan import CROP_PIXELS, FLOOR, Plan
from detector.training.transfer.pool import spread

HIGHEST_FLOOR = -1.5
MOST_LOOKS = 300
PASSES = 0, 5, 2, 7, 4, 1, 6, 3  # rows of `TURNS`, each as unlike those before as can be
MOST_PASSES = 4
SHARES, IOUS = (0.3, 0.1, 0.55), (0.5, 0.35, 0.6)  # the first of each is the usual best
LEAST_GAIN = 0.1  # of AP, over the root of the held-out objects: less is chance


@dataclass(frozen=True)
class _Look:
    """The second look's outputs in one image. A task for any executor."""

    look: SecondLook

    def __call__(
        self, task: tuple[Sample, Candidates]
    ) -> tuple[Candidates, Array, tuple[int, int]]:
        pixels = read_image(task[0].path)
        height, width = pixels.shape[:2]
        found = self.look.worth_a_look(task[1], width * height)
        return found, self.look.outputs(pixels, found.boxes), (width, height)


def combine(
    job: Training, plan: Plan, first: Detector, look: SecondLook, proposals: dict[int, Candidates]
) -> tuple[SecondLook, float, list[LabelScore]]:
    """The calibrated second look, the IoU of suppression, and the scores on `proposals`' images."""
    samples = [job.samples[n] for n in proposals]
    look = _within_budget(job, plan, look, list(proposals.values()))
    seen = list(
        spread(
            job, "Held-out images", _Look(look), list(zip(samples, proposals.values(), strict=True))
        )
    )

    def scored(blend: tuple[float, float, float], iou: float) -> list[LabelScore]:
        stage, model = replace(look, blend=blend), replace(first, iou=iou)
        found = [
            as_detections(model.suppress(stage.judged(c, out), *size)) for c, out, size in seen
        ]
        return [score_label(samples, found, label) for label in plan.labels]

    trials = {(s, iou): scored((1 - s, s, 0), iou) for s in SHARES for iou in IOUS}
    figures = {key: figures_of(scores) for key, scores in trials.items()}
    usual = figures[SHARES[0], IOUS[0]]
    usual["ap"] += LEAST_GAIN / usual["objects"] ** 0.5
    share, iou = max(figures, key=lambda key: figures[key]["ap"])
    slope, offset = fit_correction(trials[share, iou], samples)
    log.info("Chose %.0f%% of the first stage's say, and NMS at IoU %g.", 100 * share, iou)
    blend = slope * (1 - share), slope * share, offset
    return replace(look, blend=blend), iou, scored(blend, iou)


def _within_budget(
    job: Training, plan: Plan, look: SecondLook, proposals: list[Candidates]
) -> SecondLook:
    """With a floor that lets about `plan.looks` through, and the passes that there is time for."""
    scores = np.sort(np.concatenate([found.scores for found in proposals]))[::-1]
    wanted = int(plan.looks * len(proposals))
    floor = min(scores[wanted], HIGHEST_FLOOR) if wanted < len(scores) else FLOOR
    look = replace(look, floor=float(floor), most=MOST_LOOKS)
    turns = PASSES if job.config.mirror else tuple(range(MIRRORED))
    if job.config.passes:
        return replace(look, passes=turns[: job.config.passes])
    spare = int(CROP_PIXELS / plan.crop**2 - np.count_nonzero(scores > floor) / len(proposals))
    # Passes for a few of many objects would set their scores apart from the others'.
    enough = spare >= np.count_nonzero(scores > HIGHEST_FLOOR) / len(proposals)
    return replace(look, passes=turns[:MOST_PASSES], spare=spare) if enough else look
