"""Trains a two-stage detector: a proposal network that finds any object, then an RoI head.

Both are perceptrons on a frozen backbone's features. Out-of-fold results choose how the two stages
are combined.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from detector.core.arrays import Array
from detector.core.candidates import NO_CANDIDATES, Candidates
from detector.core.progress import log
from detector.core.sample import Sample
from detector.learn.perceptron import Perceptron
from detector.media.images import read_image
from detector.metrics.protocols import LabelScore, score_labels
from detector.models.base import as_detections
from detector.models.network.detector import ProposalDetector, TwoStageDetector
from detector.models.network.pretrained import mobilenet
from detector.models.network.roi_head import Blend, RoiHead
from detector.training.calibration import figures_of, fit_correction
from detector.training.checkpoint import Checkpoint
from detector.training.cross_validation import fewest_holding, out_of_fold
from detector.training.method import Trained
from detector.training.transfer.plan import CROP_PIXELS, REJECT_BELOW, TransferJob
from detector.training.transfer.proposal_head import train_proposal_networks
from detector.training.transfer.roi_head import train_roi_heads

HELD_OUT_OBJECTS = 25  # with fewer, one more fold is held out, which takes one more fit
MOST_PROPOSING = 600  # images whose false alarms the RoI head learns from
LIKELY = -1.5  # the RoI head always sees the proposals over these log odds
TTA_ORDER = 0, 5, 2, 7, 4, 1, 6, 3  # rows of `ORIENTATIONS`, each as unlike those before as can be
USUAL_TTA = 4  # orientations
SHARES, IOUS = (0.3, 0.1, 0.55), (0.5, 0.35, 0.6)  # the first of each is the usual best
LEAST_GAIN = 0.1  # of AP, over the root of the held-out objects: less is chance


def train_two_stage(job: TransferJob, folds: list[Array], checkpoint: Checkpoint) -> Trained:
    backbone, folds = mobilenet(job.weights), fewest_holding(HELD_OUT_OBJECTS, folds, job.samples)
    first, *fold_firsts = train_proposal_networks(job, backbone, folds, checkpoint)
    tasks = [partial(_propose, each) for each in fold_firsts or [first]]
    held = out_of_fold(job, folds, tasks, job.samples)
    heads = train_roi_heads(job, backbone, folds, held | _more_proposals(job, first, held))
    return _combine(job, folds, first, heads, held)


def _propose(first: ProposalDetector, sample: Sample) -> Candidates:
    return first.propose(read_image(sample.path))[: 100 + 4 * len(sample.boxes)]


def _more_proposals(
    job: TransferJob, first: ProposalDetector, held: dict[int, Candidates]
) -> dict[int, Candidates]:
    """Run the first stage on enough of the images that are not held out."""
    order = np.random.default_rng(job.seed).permutation(len(job.samples)).tolist()
    rows = [n for n in order[: int(MOST_PROPOSING * max(job.config.effort, 1))] if n not in held]
    found = job.over_images("Proposing", partial(_propose, first), [job.samples[n] for n in rows])
    return dict(zip(rows, found, strict=True))


def _rescore(
    head: RoiHead, item: tuple[Sample, Candidates]
) -> tuple[Candidates, Array, tuple[int, ...]]:
    pixels, found = read_image(item[0].path), item[1][item[1].scores > head.reject_below]
    return found, head.outputs(pixels, found.boxes), pixels.shape[1::-1]


def _combine(
    job: TransferJob,
    folds: list[Array],
    first: ProposalDetector,
    heads: list[RoiHead],
    held: dict[int, Candidates],
) -> Trained:
    """Choose the settings with the best out-of-fold AP, and calibrate. The final RoI head is the
    mean of all `heads`."""
    samples, labels, outputs = [job.samples[n] for n in held], job.framing.labels, {}
    items = [(sample, held.get(n, NO_CANDIDATES)) for n, sample in enumerate(job.samples)]
    for option in _affordable(job, heads[0], list(held.values())):
        tasks = [partial(_rescore, replace(option, head=each.head)) for each in heads[1:] or heads]
        outputs[option] = out_of_fold(job, folds, tasks, items).values()

    def scored(option: RoiHead, blend: Blend, iou: float) -> list[LabelScore]:
        head, nms = replace(option, blend=blend), replace(first.nms, iou=iou)
        found = (nms(head.rescored(c, out), size, labels) for c, out, size in outputs[option])
        return score_labels(samples, list(map(as_detections, found)), labels)

    trials = [(option, (1 - s, s, 0.0), iou) for option in outputs for s in SHARES for iou in IOUS]
    figures = [figures_of(scored(*trial)) for trial in trials]
    figures[0]["ap"] += LEAST_GAIN / figures[0]["objects"] ** 0.5
    option, blend, iou = trials[np.argmax([each["ap"] for each in figures])]
    log.info(
        "Chose on held-out images: %s test-time augmentation, %.0f%% of the score from the first "
        "stage, NMS at IoU %g.",
        *("no" if len(option.orientations) == 1 else "some", 100 * blend[1], iou),
    )
    slope, offset = fit_correction(scored(option, blend, iou), samples)
    blend = slope * blend[0], slope * blend[1], offset
    head = replace(option, head=Perceptron.mean_of([each.head for each in heads]), blend=blend)
    nms = replace(first.nms, iou=iou)
    detector = TwoStageDetector(first.proposals, nms, roi_head=head, min_size=first.min_size)
    return Trained(detector, job.config, scored(option, blend, iou), samples)


def _affordable(job: TransferJob, head: RoiHead, proposals: list[Candidates]) -> list[RoiHead]:
    """Return the head with each test-time augmentation that there is time for, usual best first.

    More orientations tell classes apart, but can merge neighbours. Each option's rejection
    threshold lets about `Plan.rois` proposals of a photo through.
    """
    plan, scores = job.framing, np.sort(np.concatenate([each.scores for each in proposals]))[::-1]
    wanted = int(plan.rois * len(proposals))
    least = float(min(scores[wanted], LIKELY) if wanted < len(scores) else REJECT_BELOW)
    head = replace(head, reject_below=least)
    turns = TTA_ORDER if job.config.augment.mirror else (0, 1, 2, 3)
    if job.config.passes:
        return [replace(head, orientations=turns[: job.config.passes])]
    spare = int(CROP_PIXELS / plan.crop**2 - np.count_nonzero(scores > least) / len(proposals))
    if spare < np.count_nonzero(scores > LIKELY) / len(proposals):
        return [head]
    more = replace(head, orientations=turns[:USUAL_TTA])
    return [more, head] if len(plan.labels) > 1 else [head, more]
