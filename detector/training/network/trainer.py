"""Trains a single-stage network: learn from mosaics, mine hard negatives, and learn again."""

import importlib.util
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Boxes
from detector.core.errors import DetectError
from detector.core.progress import log, progress
from detector.core.sample import Sample
from detector.media.images import read_image
from detector.metrics.protocols import LabelScore, score_labels
from detector.models.network.int8 import SCORES, Int8Network
from detector.models.network.single_stage import SingleStageDetector
from detector.models.nms import Nms
from detector.training.calibration import IN_REGION, figures_of, fit_correction
from detector.training.checkpoint import Checkpoint
from detector.training.method import Trained
from detector.training.network.config import NetworkJob
from detector.training.network.mosaics import IGNORED, Mosaics, Photo, Subjects

NEEDS_PYTORCH = (
    'The method "network" needs PyTorch to train. Its CPU build is enough: see "Get Started" at '
    "pytorch.org. Then run this again."
)
MOST_MINED = 3000  # photos in a round
HARD, HARDEST = 0.1, 0.5  # chances: a false alarm is mined from the first, and most from the second
WRONG_IOU = 0.25  # a detection that is nearer to an object is only a poor box
RANGE_BATCHES = 4  # that show how large each layer's outputs get
RAW_REJECT_BELOW = -5.0  # log odds before calibration; lower is slower, and adds no AP


def train_network(job: NetworkJob, folds: list[Array], checkpoint: Checkpoint) -> Trained:
    """Only the first fold is held out, and the model never learns from it: one fit takes long."""
    if not importlib.util.find_spec("torch"):
        raise DetectError(NEEDS_PYTORCH)
    from detector.training.network.descent import Learner

    config, held = job.config, folds[0] if folds else np.zeros(len(job.samples), bool)
    samples = [sample for sample, out in zip(job.samples, held, strict=True) if not out]
    held_out = [sample for sample, out in zip(job.samples, held, strict=True) if out] or samples
    photos = job.here("Reading", partial(Photo.of, job.framing.labels, config.mosaic), samples)
    mosaics = Mosaics(photos, config, job.framing)
    learner = Learner(config, len(job.framing.labels), job.seed)

    def so_far() -> SingleStageDetector:
        rng = np.random.default_rng(job.seed)
        plain = Mosaics(photos, config, job.framing)
        return _detector(job, learner.rounded(plain.batch(rng) for _ in range(RANGE_BATCHES)))

    with _one_torch_thread():
        done = checkpoint.restore(learner.state())[0]
        model = so_far()
        for number, steps in enumerate(_rounds(config.steps, config.rounds)[done:], done + 1):
            if number > 1:
                rng = np.random.default_rng([job.seed, number, 0])
                mosaics.hard_negatives = hard_negatives(job, model, photos, samples, rng)
            title = f"Round {number} of {config.rounds}"
            rngs = (np.random.default_rng([job.seed, step, 1]) for step in steps)
            batches = progress(job.workers.map(mosaics.batch, rngs), title, len(steps))
            losses = [learner.learn(*each) for each in zip(steps, batches, strict=True)]
            checkpoint.save(number, learner.state())
            model = so_far()
            log.info(
                "%s: losses %.3f (scores) and %.3f (boxes); held-out AP %.3f",
                *(title, *np.mean(losses, axis=0), figures_of(_scores(job, model, held_out))["ap"]),
            )
    plain = replace(model, nms=replace(model.nms, soft=0))  # soft scores are no log odds of its own
    model = _calibrated(model, *fit_correction(_scores(job, plain, held_out), held_out))
    return Trained(model, config, _scores(job, model, held_out), held_out)


def hard_negatives(
    job: NetworkJob,
    model: SingleStageDetector,
    photos: Sequence[Photo],
    samples: Sequence[Sample],
    rng: np.random.Generator,
) -> Subjects:
    """Scan some of the photos, each at a size of its own, and return the false alarms."""

    def in_photo(item: tuple[int, float]) -> tuple[Boxes, Array]:
        photo = photos[item[0]]
        found = model.detect(photo.halves[0], HARD, model.base_size * item[1])
        wrong = (geometry.iou(found.boxes, photo.boxes) < WRONG_IOU).all(axis=1)
        ignored = photo.boxes[photo.classes == IGNORED]
        wrong &= (geometry.covered(found.boxes, ignored) < IN_REGION).all(axis=1)
        return found.boxes[wrong], found.scores[wrong].clip(0, HARDEST) ** 2

    rows = [n for n in rng.permutation(len(photos)).tolist() if samples[n].exhaustive][:MOST_MINED]
    items = list(zip(rows, 2 ** rng.random(len(rows)), strict=True))
    mined = dict(zip(rows, job.here("Mining", in_photo, items), strict=True))
    parts = [mined.get(n, (np.zeros((0, 4)), np.zeros(0))) for n in range(len(photos))]
    return Subjects(*zip(*parts, strict=True))


def _rounds(steps: int, rounds: int) -> list[range]:
    ends = np.linspace(0, steps, min(rounds, steps) + 1).astype(int).tolist()
    return list(map(range, ends, ends[1:]))


def _detector(job: NetworkJob, network: Int8Network) -> SingleStageDetector:
    config, sizes = job.config, job.framing
    return SingleStageDetector(
        network=network,
        names=sizes.labels,
        anchor=config.anchor,
        base_size=sizes.base_size,
        min_size=sizes.min_size,
        min_size_factors=(1 / config.min_size_factor, config.min_size_factor),
        reject_below=RAW_REJECT_BELOW,
        size_penalty=config.size_penalty,
        large_penalty=config.large_penalty,
        nms=Nms(config.overlap, config.vote, config.nms_iou, soft=config.nms_soft),
    )


def _scores(job: NetworkJob, model: SingleStageDetector, samples: list[Sample]) -> list[LabelScore]:
    """Objects under the model's smallest size are neither asked for nor held against it."""
    found = job.here("Held-out images", lambda s: model.detect(read_image(s.path), 0), samples)
    asked = [
        replace(s, ignore=s.ignore | (geometry.sizes(s.boxes)[:, 1] < model.min_size))
        for s in samples
    ]
    return score_labels(asked, found, model.labels)


def _calibrated(model: SingleStageDetector, slope: float, offset: float) -> SingleStageDetector:
    """Fold a correction of the log odds into the heads."""
    levels = []
    for level in model.network.levels:
        head, bias = level.head.copy(), level.head_bias.copy()
        head[:, SCORES] *= slope
        bias[SCORES] = bias[SCORES] * slope + offset
        levels.append(replace(level, head=head, head_bias=bias))
    return replace(
        model,
        network=Int8Network(tuple(levels)),
        reject_below=model.reject_below * slope + offset,
        size_penalty=model.size_penalty * slope,
        large_penalty=model.large_penalty * slope,
        nms=replace(model.nms, vote=model.nms.vote / slope),
    )


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    """More would change the model, and gain little on layers this small."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
