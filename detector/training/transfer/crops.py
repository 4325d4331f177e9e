"""Examples for the second look: the first stage's boxes and the true ones, moved a little."""

from dataclasses import dataclass

import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Boxes
from detector.core.sample import Sample
from detector.learn.perceptron import BOX_UNIT, TARGETS, Scaler
from detector.model.second_look import TURNS, CropFeatures, turned
from detector.training.augment import relit
from detector.training.config import Config
from detector.training.mining import IN_REGION
from detector.training.transfer.photos import paired, pairs_now, random_tilts, read_photo, turns_for
from detector.training.transfer.pool import Share

WRONG_IOU, RIGHT_IOU = 0.35, 0.65  # between them, the chance wanted rises
BOXED_IOU = 0.3


@dataclass(frozen=True)
class CropExamples:
    """Those of one photo. A task for any executor."""

    features: CropFeatures
    config: Config
    labels: tuple[str, ...]
    rarity: Array
    """For each label, how often its objects are drawn."""
    scaler: Scaler | None
    smallest: float
    """Of the objects' sides, in pixels."""

    def __call__(self, share: Share) -> tuple[Array, Array]:
        rng, features = np.random.default_rng(share.seed), self.features
        scale = features.height / features.context / self.smallest
        pixels, sample, factor = read_photo(share.sample, scale)
        proposals = share.proposals * factor
        if pairs_now(sample, rng):
            pixels, sample = paired(pixels, sample, rng)
            proposals = _around_neighbours(sample.boxes)
        boxes = self._boxes(sample, proposals, pixels.shape[1::-1], share.amount, rng)
        turns = rng.integers(turns_for(self.config), size=len(boxes))
        crops = features.crops(
            pixels, boxes, random_tilts(len(boxes), self.config, rng) @ TURNS[turns]
        )
        for crop in crops:
            crop[:] = relit(crop, self.config, rng)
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
        wrong = proposals[~(geometry.iou(proposals, objects.boxes) > RIGHT_IOU).any(axis=1)]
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
            moves, back = (
                geometry.moves(boxes[near], objects.boxes[owner]),
                TURNS[turns[near]].transpose(0, 2, 1),
            )
            targets["box"][near], targets["boxed"] = turned(moves, back) / BOX_UNIT, near
            targets["label"][near] = np.where(
                best[near] > 0.45, np.searchsorted(self.labels, objects.labels[owner]), -1
            )
        return targets


def _around_neighbours(boxes: Boxes) -> Boxes:
    """The box around each two that touch, or nearly do."""
    near = geometry.scaled(boxes[:100], 1.2)
    first, second = (boxes[rows] for rows in np.triu(geometry.iou(near, near), 1).nonzero())
    return np.hstack([np.minimum(first, second)[:, :2], np.maximum(first, second)[:, 2:]])
