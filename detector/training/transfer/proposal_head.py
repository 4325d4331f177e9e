"""Trains the first stage, on cells of randomly scaled parts of the photos."""

import time
from dataclasses import dataclass, replace

import cv2
import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Boxes, Pixels
from detector.core.boxes import ORIENTATIONS
from detector.core.progress import log
from detector.core.sample import Sample
from detector.features.pyramid import halved
from detector.learn.perceptron import BOX_UNIT, OBJECT, TARGETS, Descent, Perceptron, Scaler
from detector.models.network.backbone import Backbone
from detector.models.network.detector import ProposalDetector
from detector.models.network.proposals import DenseFeatures, features_for
from detector.training.augment import Augmentation
from detector.training.checkpoint import Checkpoint
from detector.training.transfer.examples import (
    Pool,
    Share,
    image_weights,
    read_photo,
    rows_within,
    shares_of,
    with_effort,
)
from detector.training.transfer.plan import TYPICAL, Plan, TransferJob

OWN_SIZES = -0.15, 1.15  # octaves over `Plan.size`: the objects that a level answers for
NEAR_SIZES = -0.5, 1.6  # those that it may find too
CENTRE, NEAR_CENTRE = 0.17, 0.33  # of an object's sides
VIEW = 224  # pixels per side
FROM_A_VIEW = 64  # examples at most
VIEWS, SCALER_VIEWS, VIEWS_IN_A_TASK = 2200, 32, 8  # the first in each round
UNITS = 64
DESCENT = Descent(steps=1200, rate=2e-3, dropout=0.3, decay=0.7)


def train_proposal_networks(
    job: TransferJob, backbone: Backbone, folds: list[Array], checkpoint: Checkpoint
) -> list[ProposalDetector]:
    """Train the first stage on all images, and one more for each held-out fold.

    Each round mines hard negatives in new views with the head so far, and goes on fitting to those.
    """
    config, plan = job.config, job.framing
    features = features_for(plan.maps_to_scan(backbone))
    rng = np.random.default_rng(job.seed)
    heads = [Perceptron.random(features, UNITS, 0, 0, rng) for _ in range(1 + len(folds))]
    views = max(min(with_effort(job, VIEWS), rows_within(job, features) // FROM_A_VIEW), 1)
    weights = image_weights(job)

    def mine(head: Perceptron, scaler: Scaler | None, count: int, number: int) -> Pool:
        hidden = plan.dense_features(backbone, head)
        task = DenseExamples(plan, config.augment, hidden, head.output[:, OBJECT], scaler)
        shares = shares_of(
            job, count, VIEWS_IN_A_TASK, weights, np.random.default_rng([job.seed, number])
        )
        return Pool.of(job, task, shares, FROM_A_VIEW)

    scaler = Scaler.of(mine(heads[0], None, SCALER_VIEWS, 0).X)
    for number in range(checkpoint.restore(_state(heads))[0], config.rounds):
        started = time.perf_counter()
        pool = mine(scaler.folded_into(heads[0]), scaler, views, number + 1)
        rate = DESCENT.rate * (1 - number / config.rounds)
        descent = replace(DESCENT, steps=with_effort(job, DESCENT.steps), rate=rate)
        heads = pool.fit(job, heads, folds, descent, number)
        checkpoint.save(number + 1, _state(heads))
        log.info(
            "Round %d of %d: %d examples from %d views (%.0f s)",
            *(number + 1, config.rounds, len(pool.X), views, time.perf_counter() - started),
        )
        del pool
    return [plan.first_stage(backbone, scaler.folded_into(head), config) for head in heads]


def _state(heads: list[Perceptron]) -> dict[str, Array]:
    return {f"head{n}_{k}": a for n, head in enumerate(heads) for k, a in enumerate(head.arrays)}


@dataclass(frozen=True)
class DenseExamples:
    """It makes the examples of some views of one photo."""

    plan: Plan
    augment: Augmentation
    features: DenseFeatures
    filter: Array
    scaler: Scaler | None

    def __call__(self, share: Share) -> tuple[Array, Array]:
        rng = np.random.default_rng(share.seed)
        pixels, sample, factor, _ = read_photo(share.sample, 1.3 * self.plan.scale, rng)
        halves, parts = [pixels], []
        for _ in range(share.amount):
            view, boxes = self._view(halves, sample, self.plan.scale / factor, rng)
            hidden, maps = self.features.with_maps(view)
            hidden = hidden[
                : -(-len(view) // self.plan.cell), : -(-view.shape[1] // self.plan.cell)
            ]
            cells = np.indices(hidden.shape[:2]).reshape(2, -1)[::-1].T
            targets = self._targets(cells, boxes, sample, view.shape[1::-1])
            rows = self._chosen(targets, (hidden @ self.filter).ravel(), rng)
            X = self.features.inputs_at(maps, cells[rows])
            parts.append((self.scaler(X) if self.scaler else X, targets[rows]))
        return np.concatenate([X for X, _ in parts]), np.concatenate([each for _, each in parts])

    def _view(
        self, halves: list[Pixels], sample: Sample, first: float, rng: np.random.Generator
    ) -> tuple[Pixels, Boxes]:
        """Cut a view, mostly around an object and at a scale at which that is to be found."""
        size, objects = np.array(halves[0].shape[1::-1]), np.flatnonzero(~sample.ignore)
        if len(objects) and rng.random() < 0.7:
            labels = sample.labels[objects]
            box = sample.boxes[rng.choice(objects[labels == rng.choice(np.unique(labels))]), None]
            scale = self.plan.size * 2 ** rng.uniform(*OWN_SIZES) / geometry.areas(box)[0] ** 0.5
            centre = geometry.centres(box)[0] + rng.uniform(-0.3, 0.3, 2) * VIEW / scale
        else:
            levels = max(np.log2(size.min() * first / self.plan.size), 0)
            scale = first * 2 ** (0.3 - min(rng.exponential(1.2), levels + 0.3))
            centre = rng.random(2) * size
        stretch = np.exp(self.augment.stretch * rng.uniform(-1, 1) * np.array([1, -1]))
        turn = ORIENTATIONS[rng.integers(self.augment.orientations)]
        reach = np.minimum(size, VIEW / scale) / 2
        centre = centre.clip(reach, size - reach)
        shape = np.ceil(np.abs(turn) @ (2 * reach * scale * stretch)).astype(int)
        upright = turn * (scale * stretch)
        matrix = self.augment.tilts(1, rng)[0] @ upright
        octave = int(np.clip(-np.log2(scale) + 0.01, 0, np.log2(size.min())))
        shift = shape / 2 - matrix @ centre
        warp = np.column_stack(
            [matrix * 2**octave, shift + matrix.sum(axis=1) * 2**octave / 2 - 0.5]
        )
        view = cv2.warpAffine(
            halved(halves, octave), warp, shape.tolist(), borderMode=cv2.BORDER_REPLICATE
        )
        boxes = geometry.around(
            geometry.centres(sample.boxes) @ matrix.T + shift,
            np.sqrt(geometry.sizes(sample.boxes) ** 2 @ (matrix**2).T),  # as an ellipse's box grows
        )
        return self.augment.relit(np.asarray(view, np.uint8), rng), boxes

    def _targets(self, cells: Array, boxes: Boxes, sample: Sample, size: tuple[int, ...]) -> Array:
        plan, targets = self.plan, np.zeros(len(cells), TARGETS)
        targets["weight"], targets["label"] = sample.exhaustive, -1
        shown = geometry.clip(boxes, *size)
        share = geometry.areas(shown) / geometry.areas(boxes).clip(1e-9)
        octaves = np.log2(geometry.areas(boxes).clip(1e-9) ** 0.5 / plan.size)
        near = (NEAR_SIZES[0] < octaves) & (octaves < NEAR_SIZES[1])
        points = (cells + 0.5) * plan.cell
        for x1, y1, x2, y2 in shown[sample.crowd | (near & (sample.ignore | (share < 0.7)))]:
            targets["weight"][((points > (x1, y1)) & (points < (x2, y2))).all(axis=1)] = 0
        rows = np.flatnonzero(near & ~sample.ignore & (share >= 0.7))
        if not len(rows):
            return targets
        shown, octaves = shown[rows], octaves[rows]
        reach = np.maximum(geometry.sizes(shown), 0.72 * plan.cell / CENTRE)  # some cell is in it
        apart = np.linalg.norm((points[:, None] - geometry.centres(shown)) / reach, axis=2)
        own = (OWN_SIZES[0] <= octaves) & (octaves <= OWN_SIZES[1])
        positive = (apart < CENTRE) & own
        owner = np.where(positive, apart - 1, apart).argmin(axis=1)
        close = apart.min(axis=1) < NEAR_CENTRE
        targets["object"] = positive.any(axis=1)
        targets["weight"][close] = targets["object"][close]
        moves = geometry.moves(plan.anchors(cells[close]), shown[owner[close]])
        targets["box"][close] = (moves - (0, 0, TYPICAL, TYPICAL)) / BOX_UNIT
        targets["boxed"] = close
        return targets

    def _chosen(self, targets: Array, scores: Array, rng: np.random.Generator) -> Array:
        """Choose the objects' cells, their neighbours, the hardest background, and random cells."""
        share = FROM_A_VIEW // 8
        positives = rng.permutation(np.flatnonzero(targets["object"]))[: 3 * share]
        beside = rng.permutation(np.flatnonzero(targets["boxed"] > targets["object"]))[
            : min(len(positives) + 2, share)
        ]
        background = np.flatnonzero(targets["weight"] > targets["object"])
        ranked = background[np.argsort(-scores[background], kind="stable")]
        hard, rest = np.split(ranked, [min(4 * share, len(ranked) // 8)])
        return np.concatenate(
            [positives, beside, rng.permutation(hard)[: 3 * share], rng.permutation(rest)[:share]]
        )
