"""Trains the RoI head, on the first stage's proposals and on the true boxes, moved a little."""

import time
from dataclasses import dataclass, replace

import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Boxes
from detector.core.boxes import ORIENTATIONS, turned
from detector.core.candidates import NO_CANDIDATES, Candidates
from detector.core.overlaps import greatest
from detector.core.progress import log
from detector.core.sample import Sample
from detector.learn.perceptron import BOX_UNIT, TARGETS, Descent, Perceptron, Scaler
from detector.models.network.backbone import Backbone
from detector.models.network.roi_head import RoiFeatures, RoiHead
from detector.training.augment import Augmentation
from detector.training.calibration import IN_REGION
from detector.training.transfer.examples import (
    Pool,
    Share,
    image_weights,
    rarity_of_labels,
    read_photo,
    rows_within,
    shares_of,
    with_effort,
)
from detector.training.transfer.plan import TransferJob

WRONG_IOU, RIGHT_IOU = 0.35, 0.65  # between them, the chance wanted rises
BOXED_IOU = 0.3
PIXELS, MOST_CROPS = 950e6, 80_000  # in all
SCALER_CROPS, CROPS_IN_A_TASK = 600, 96
UNITS = 128
DESCENT = Descent(steps=6000, rate=1e-3, dropout=0.3, decay=1.0)
LONG_VECTOR = 3600  # features; with more, a step takes longer, and there are fewer


def train_roi_heads(
    job: TransferJob, backbone: Backbone, folds: list[Array], proposals: dict[int, Candidates]
) -> list[RoiHead]:
    """Train the RoI head on all images, and one more for each held-out fold."""
    plan = job.framing
    started, features = time.perf_counter(), plan.roi_features(backbone)
    inputs, rng = features.length, np.random.default_rng([job.seed, 1])
    count = min(with_effort(job, min(PIXELS / plan.crop**2, MOST_CROPS)), rows_within(job, inputs))
    rarity = np.array(list(map(rarity_of_labels(job).get, plan.labels)), float)
    weights = image_weights(job, np.isin(np.arange(len(job.samples)), list(proposals)))

    def with_proposals(share: Share) -> Share:
        boxes = proposals.get(share.image, NO_CANDIDATES).boxes
        return share._replace(proposals=boxes[: 8 + 2 * len(share.sample.boxes)])

    def cut(scaler: Scaler | None, count: int) -> Pool:
        task = CropExamples(
            features, job.config.augment, plan.labels, rarity, scaler, plan.size / plan.scale
        )
        shares = shares_of(job, count, CROPS_IN_A_TASK, weights, rng)
        return Pool.of(job, task, list(map(with_proposals, shares)))

    scaler = Scaler.of(cut(None, SCALER_CROPS).X)
    pool = cut(scaler, count)
    heads = [
        Perceptron.random(inputs, UNITS, len(plan.labels), len(ORIENTATIONS), rng)
        for _ in range(1 + len(folds))
    ]
    steps = DESCENT.steps * min(LONG_VECTOR / inputs, 1)
    descent = replace(DESCENT, steps=with_effort(job, steps))
    log.info(
        "Fitting the RoI head to %d crops, cut in %.0f s.",
        len(pool.X),
        time.perf_counter() - started,
    )
    heads = pool.fit(job, heads, folds, descent, job.config.rounds)
    return [RoiHead(features, scaler.folded_into(head), plan.labels) for head in heads]


@dataclass(frozen=True)
class CropExamples:
    """It makes the examples of one photo."""

    features: RoiFeatures
    augment: Augmentation
    labels: tuple[str, ...]
    rarity: Array
    """For each label, how often its objects are drawn."""
    scaler: Scaler | None
    smallest: float
    """The side of the smallest objects, in pixels."""

    def __call__(self, share: Share) -> tuple[Array, Array]:
        rng, features = np.random.default_rng(share.seed), self.features
        scale = features.height / features.context / self.smallest
        pixels, sample, factor, is_paired = read_photo(share.sample, scale, rng)
        proposals = _around_neighbours(sample.boxes) if is_paired else share.proposals * factor
        boxes = self._boxes(sample, proposals, pixels.shape[1::-1], share.amount, rng)
        turns = rng.integers(self.augment.orientations, size=len(boxes))
        crops = features.crops(
            pixels, boxes, self.augment.tilts(len(boxes), rng) @ ORIENTATIONS[turns]
        )
        for crop in crops:
            crop[:] = self.augment.relit(crop, rng)
        X = features(crops)
        return self.scaler(X) if self.scaler else X, self._targets(boxes, turns, sample)

    def _boxes(
        self,
        sample: Sample,
        proposals: Boxes,
        size: tuple[int, ...],
        count: int,
        rng: np.random.Generator,
    ) -> Boxes:
        objects = sample.select(~sample.ignore)
        wrong = proposals[greatest(proposals, objects.boxes) <= RIGHT_IOU]
        rarity = self.rarity[np.searchsorted(self.labels, objects.labels)]
        on_objects = rng.binomial(count, 0.6 if len(wrong) else 1) if len(rarity) else 0
        chosen = [np.zeros((0, 4))]
        if on_objects:
            spread = rng.choice([0.06, 0.12, 0.22], (on_objects, 1), p=[0.45, 0.4, 0.15])
            true = rng.choice(objects.boxes, on_objects, p=rarity / rarity.sum())
            chosen.append(
                geometry.moved(true, rng.normal(0, spread, (on_objects, 4)) * (0.8, 0.8, 1.3, 1.3))
            )
        if len(wrong):
            by_rank = 1 / (np.arange(len(wrong)) + 2)
            drawn = rng.choice(wrong, count - on_objects, p=by_rank / by_rank.sum())
            chosen.append(geometry.moved(drawn, rng.normal(0, 0.06, drawn.shape)))
        boxes = geometry.clip(np.concatenate(chosen), *size)
        return boxes[(geometry.sizes(boxes) >= 1).all(axis=1)]

    def _targets(self, boxes: Boxes, turns: Array, sample: Sample) -> Array:
        targets, objects = np.zeros(len(boxes), TARGETS), sample.select(~sample.ignore)
        overlaps = geometry.iou(boxes, objects.boxes)
        best = overlaps.max(axis=1, initial=0)
        unsure = (geometry.covered(boxes, sample.boxes[sample.ignore]) > IN_REGION).any(axis=1)
        targets["object"] = ((best - WRONG_IOU) / (RIGHT_IOU - WRONG_IOU)).clip(0, 1)
        targets["weight"] = (best > BOXED_IOU) | (sample.exhaustive & ~unsure)
        targets["variant"] = turns
        targets["label"], near = -1, best > BOXED_IOU
        if near.any():
            owner = overlaps[near].argmax(axis=1)
            moves = geometry.moves(boxes[near], objects.boxes[owner])
            back = ORIENTATIONS[turns[near]].transpose(0, 2, 1)
            targets["box"][near], targets["boxed"] = turned(moves, back) / BOX_UNIT, near
            targets["label"][near] = np.where(
                best[near] > 0.45, np.searchsorted(self.labels, objects.labels[owner]), -1
            )
        return targets


def _around_neighbours(boxes: Boxes) -> Boxes:
    """Return the box around each two objects that touch, or nearly do."""
    near = geometry.scaled(boxes[:100], 1.2)
    first, second = (boxes[rows] for rows in np.triu(geometry.iou(near, near), 1).nonzero())
    return np.hstack([np.minimum(first, second)[:, :2], np.maximum(first, second)[:, 2:]])
