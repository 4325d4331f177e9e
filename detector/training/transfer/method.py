"""The method: a dense first stage that finds any object, then a second look at what it finds.

Both are perceptrons on a frozen network's features. Each has twins that are fitted without the
held-out images; the twins' results on those choose how the stages are combined.
"""

import time
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from detector.core.arrays import Array
from detector.core.candidates import NO_CANDIDATES, Candidates
from detector.core.progress import log
from detector.core.sample import Sample
from detector.features.learned import features_for
from detector.learn.perceptron import OBJECT, Descent, Perceptron, Scaler
from detector.media.images import read_image
from detector.model.detector import Detector, shortlist
from detector.model.second_look import TURNS, SecondLook
from detector.network.layers import Network
from detector.network.pretrained import mobilenet
from detector.training.checkpoint import Checkpoint
from detector.training.job import Trained, Training
from detector.training.transfer.combining import Held, combine
from detector.training.transfer.crops import CropExamples
from detector.training.transfer.dense import FROM_A_VIEW, DenseExamples
from detector.training.transfer.plan import Plan
from detector.training.transfer.pool import Pool, Share, shares_of, spread

ENOUGH_IMAGES = 150  # with fewer, there is less to learn, and training is shorter
VIEWS, DENSE_UNITS = 2200, 64  # in a round
DENSE_DESCENT = Descent(steps=1200, rate=2e-3, dropout=0.3, decay=0.7)
CROP_PIXELS, MOST_CROPS, CROP_UNITS = 950e6, 80_000, 128
CROP_DESCENT = Descent(steps=6000, rate=1e-3, dropout=0.3, decay=1.0)
LONG_VECTOR = 3600  # features; with more, a step takes longer, and there are fewer
HELD_OUT_OBJECTS = 25  # with fewer, one more fold is held out, by one more twin
MOST_PROPOSING = 600  # images whose false alarms the second look learns from
BACKGROUND = 0.3  # a photo's weight besides that of its objects, which is 1 on average
SCALER_VIEWS, SCALER_CROPS = 32, 600


def train_on_network(
    job: Training, plan: Plan, folds: list[Array], checkpoint: Checkpoint
) -> Trained:
    network = mobilenet(job.weights)
    objects = np.array([np.count_nonzero(~sample.ignore) for sample in job.samples])
    held_so_far = np.cumsum([objects[fold].sum() for fold in folds])
    folds = folds[: np.searchsorted(held_so_far, HELD_OUT_OBJECTS) + 1]
    judges = np.zeros(len(job.samples), int)  # for each image, the twin that has not seen it
    for number, fold in enumerate(folds, 1):
        judges[fold] = number

    firsts = _first_stage(job, plan, network, folds, checkpoint)
    proposals = _proposals(job, firsts, judges)
    looks = _second_look(job, plan, network, folds, proposals)
    held = [
        Held(job.samples[n], found, int(judges[n]))
        for n, found in proposals.items()
        if judges[n] or not folds
    ]
    detector, scores = combine(job, plan, firsts[0], looks, held)
    return Trained(detector, job.config, scores)


def _first_stage(
    job: Training, plan: Plan, network: Network, folds: list[Array], checkpoint: Checkpoint
) -> list[Detector]:
    """It and its twins. Each round mines new views with the head so far, and fits it to those."""
    config, features = job.config, features_for(plan.maps_to_scan(network))
    rng = np.random.default_rng(job.seed)
    heads = [Perceptron.random(features, DENSE_UNITS, 0, 0, rng) for _ in range(1 + len(folds))]
    views = max(min(_with_effort(job, VIEWS), _rows_within(job, features) // FROM_A_VIEW), 1)

    weights = _image_weights(job, BACKGROUND)

    def mine(head: Perceptron, scaler: Scaler | None, count: int, number: int) -> Pool:
        extractor = plan.extractor(network, head)
        task = DenseExamples(plan, config, extractor, head.output[:, OBJECT], scaler)
        shares = shares_of(job, count, 8, weights, np.random.default_rng([job.seed, number]))
        return Pool.of(job, task, shares, FROM_A_VIEW)

    scaler = Scaler.of(mine(heads[0], None, SCALER_VIEWS, 0).X)
    for number in range(checkpoint.restore(_state(heads)), config.rounds):
        started = time.perf_counter()
        pool = mine(scaler.folded_into(heads[0]), scaler, views, number + 1)
        descent = replace(
            DENSE_DESCENT,
            steps=_with_effort(job, DENSE_DESCENT.steps),
            rate=DENSE_DESCENT.rate * (1 - number / config.rounds),
        )
        heads = pool.fit(job, heads, folds, descent, number)
        checkpoint.save(number + 1, _state(heads))
        log.info(
            "Round %d of %d: %d examples from %d views (%.0f s)",
            *(number + 1, config.rounds, len(pool.X), views, time.perf_counter() - started),
        )
        del pool
    return [plan.first_stage(network, scaler.folded_into(head), config) for head in heads]


@dataclass(frozen=True)
class _Propose:
    """The first stage's shortlist in one image. A task for any executor."""

    first: Detector

    def __call__(self, sample: Sample) -> Candidates:
        pixels = read_image(sample.path)
        found = shortlist(self.first.scan(pixels), pixels, self.first.vote)
        return found[: 100 + 4 * len(sample.boxes)]


def _proposals(job: Training, firsts: list[Detector], judges: Array) -> dict[int, Candidates]:
    """By image: those that are held out, and enough of the others."""
    order = np.random.default_rng(job.seed).permutation(len(judges))
    chosen = np.union1d(
        np.flatnonzero(judges), order[: int(MOST_PROPOSING * max(job.config.effort, 1))]
    )
    proposals: dict[int, Candidates] = {}
    for number, first in enumerate(firsts):
        ours = chosen[judges[chosen] == number].tolist()
        found = spread(job, "Proposing", _Propose(first), [job.samples[n] for n in ours])
        proposals |= zip(ours, found, strict=True)
    return proposals


def _second_look(
    job: Training,
    plan: Plan,
    network: Network,
    folds: list[Array],
    proposals: dict[int, Candidates],
) -> list[SecondLook]:
    """It and its twins."""
    started, features = time.perf_counter(), plan.crop_features(network)
    inputs, rng = features.length, np.random.default_rng([job.seed, 1])
    count = min(
        _with_effort(job, min(CROP_PIXELS / plan.crop**2, MOST_CROPS)), _rows_within(job, inputs)
    )
    rarity = np.array(list(map(_rarity(job).get, plan.labels)), float)
    weights = _image_weights(
        job, BACKGROUND * np.isin(np.arange(len(job.samples)), list(proposals))
    )

    def with_proposals(share: Share) -> Share:
        boxes = proposals.get(share.image, NO_CANDIDATES).boxes
        return share._replace(proposals=boxes[: 8 + 2 * len(share.sample.boxes)])

    def cut(scaler: Scaler | None, count: int) -> Pool:
        task = CropExamples(
            features, job.config, plan.labels, rarity, scaler, plan.size / plan.scale
        )
        return Pool.of(
            job, task, list(map(with_proposals, shares_of(job, count, 96, weights, rng)))
        )

    scaler = Scaler.of(cut(None, SCALER_CROPS).X)
    pool = cut(scaler, count)
    heads = [
        Perceptron.random(inputs, CROP_UNITS, len(plan.labels), len(TURNS), rng)
        for _ in range(1 + len(folds))
    ]
    steps = CROP_DESCENT.steps * min(LONG_VECTOR / inputs, 1)
    descent = replace(CROP_DESCENT, steps=_with_effort(job, steps))
    log.info(
        "Fitting the second look to %d crops, cut in %.0f s.",
        len(pool.X),
        time.perf_counter() - started,
    )
    heads = pool.fit(job, heads, folds, descent, job.config.rounds)
    return [SecondLook(features, scaler.folded_into(head), plan.labels) for head in heads]


def _state(heads: list[Perceptron]) -> dict[str, Array]:
    return {f"head{n}_{k}": a for n, head in enumerate(heads) for k, a in enumerate(head.arrays)}


def _with_effort(job: Training, full: float) -> int:
    images = sum(bool(len(sample.boxes)) for sample in job.samples)
    return max(round(full * job.config.effort * min(images / ENOUGH_IMAGES, 1) ** 0.75), 16)


def _rows_within(job: Training, features: int) -> int:
    return (job.config.memory_mb << 20) // features


def _rarity(job: Training) -> dict[str, float]:
    """By label. Drawn by this, rare classes come halfway to being as common as the others."""
    counts = Counter(label for s in job.samples for label in s.labels[~s.ignore].tolist())
    return {label: count**-0.5 for label, count in counts.items()}


def _image_weights(job: Training, background: Array | float) -> Array:
    """By their objects, with a mean of 1 among those that have any, plus `background`."""
    rarity = _rarity(job)
    weights = np.array(
        [sum(map(rarity.__getitem__, s.labels[~s.ignore].tolist())) for s in job.samples], float
    )
    return np.asarray(weights / weights[weights > 0].mean() + background)
