"""Trains a single-stage network, in rounds of steps on mosaics.

One fit takes too long to repeat for each fold. So one fold is held out, and gives the held-out AP
and the calibration. Then it joins the last round, so that the model has learned from every photo.
"""

import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array
from detector.core.detections import Detections
from detector.core.progress import log, progress
from detector.core.sample import Sample
from detector.media.images import read_image
from detector.metrics.protocols import LabelScore, score_labels
from detector.models.network.int8 import Int8Network
from detector.models.network.pretrained import mobilenet
from detector.models.network.single_stage import SingleStageDetector
from detector.training.calibration import figures_of, known_only
from detector.training.checkpoint import Checkpoint
from detector.training.method import Trained
from detector.training.network import starts
from detector.training.network.activations import rounded
from detector.training.network.backprop import Backprop, Frozen
from detector.training.network.config import ScratchConfig, TransferConfig
from detector.training.network.feeding import Feeder
from detector.training.network.finishing import calibrated, detector_of
from detector.training.network.learner import Learner
from detector.training.network.mosaics import Batch, Mosaics
from detector.training.network.passes import Passes
from detector.training.network.plan import SHARDS, NetworkJob

MEASURED_AT, MEASURED_EVERY = (10, 25, 50), 100  # steps; layers' inputs change fastest at first


def train_network(job: NetworkJob, folds: list[Array], checkpoint: Checkpoint) -> Trained:
    held = folds[0] if folds else np.zeros(len(job.samples), bool)
    held_out = [sample for sample, out in zip(job.samples, held, strict=True) if out]
    feeder = Feeder(job, held)
    rounds = _rounds(job.framing.steps, len(feeder.rounds))
    judging = [n for n in range(len(rounds)) if not feeder.joined(n)]
    judging = judging[-1:] if isinstance(job.config, TransferConfig) else judging  # to save time
    shown = _sample(job, feeder.mosaics(0, None), 0, 3)
    start = _start(job, shown)
    with ExitStack() as stack:
        learner = Learner(start, _passes(job, start, stack), job.framing, shown)
        done, kept = checkpoint.restore(learner.state())

        def so_far() -> SingleStageDetector:
            network = learner.network()
            return detector_of(job, rounded(network, shown) if _in_bytes(job) else network)

        # `judged` is the last model that had not seen the held-out photos.
        judged, scores = kept[0] if kept else None, None
        if job.config.start and held_out and not done:
            before = figures_of(known_only(_scores(job, so_far(), held_out), held_out))
            log.info("Before training: held-out AP %.3f", before["ap"])
        for number, steps in list(enumerate(rounds))[done:]:
            title, started = f"Round {number + 1} of {len(rounds)}", time.perf_counter()
            mosaics = feeder.mosaics(number, so_far if number else None)
            _learn(job, learner, mosaics, steps, title)
            if held_out and number in judging:
                scores = _scores(job, judged := so_far(), held_out)
                title += f": held-out AP {figures_of(known_only(scores, held_out))['ap']:.3f}"
            checkpoint.save(number + 1, learner.state(), [judged] if judged else [])
            log.info("%s (%.0f s)", title, time.perf_counter() - started)
    if not judged:
        return Trained(calibrated(so_far(), [], []), job.config, [], [])
    scores = scores or _scores(job, judged, held_out)
    return Trained(calibrated(so_far(), scores, held_out), job.config, scores, held_out)


def _rounds(steps: int, rounds: int) -> list[range]:
    ends = np.linspace(0, steps, min(rounds, steps) + 1).astype(int).tolist()
    return list(map(range, ends, ends[1:]))


def _start(job: NetworkJob, pixels: Array) -> starts.Start:
    config, labels, rng = job.config, job.framing.labels, np.random.default_rng(job.seed)
    if config.start:
        return starts.from_model(config.start, labels)
    if isinstance(config, ScratchConfig):
        return starts.from_scratch(config, len(labels), pixels, rng)
    return starts.on_backbone(mobilenet(job.weights), job.framing, pixels, rng)


def _in_bytes(job: NetworkJob) -> bool:
    if start := job.config.start:
        return isinstance(start.network, Int8Network)
    return isinstance(job.config, ScratchConfig)


def _passes(job: NetworkJob, start: starts.Start, stack: ExitStack) -> Passes:
    """On a CPU our own kernels are twice as fast as PyTorch's, for the layers that they know."""
    network = start.network
    if not job.config.needs_pytorch:
        return Backprop(network, Frozen(network))
    from detector.training.network import autograd

    stack.enter_context(autograd.one_thread())
    device = autograd.best_device()
    log.info("Training on %s.", autograd.name_of(device))
    if device.type == "cpu" and Backprop.can_train(network):
        return Backprop(network, autograd.Autograd(start, device, first_stage=True))
    return autograd.Autograd(start, device)


def _learn(job: NetworkJob, learner: Learner, mosaics: Mosaics, steps: range, title: str) -> None:
    for step in progress(steps, title):
        if step in (steps[0], *MEASURED_AT) or step % MEASURED_EVERY == 0:
            learner.measure(_sample(job, mosaics, step, SHARDS))
        learner.learn(step, partial(_shard, job, mosaics, step), job.workers)


def _shard(job: NetworkJob, mosaics: Mosaics, step: int, number: int) -> Batch:
    return mosaics.batch(np.random.default_rng([job.seed, step, number]))


def _sample(job: NetworkJob, mosaics: Mosaics, step: int, shards: int) -> Array:
    """Return the pixels of some shards."""
    return np.concatenate([_shard(job, mosaics, step, n).pixels for n in range(shards)])


def _detect(model: SingleStageDetector, sample: Sample) -> Detections:
    return model.detect(read_image(sample.path), 0)


def _scores(job: NetworkJob, model: SingleStageDetector, samples: list[Sample]) -> list[LabelScore]:
    """Objects under the config's `min_size` are neither asked for nor held against the model."""
    model = replace(model, nms=replace(model.nms, soft=0))  # soft scores are no log odds of its own
    found = list(job.over_images("Held-out images", partial(_detect, model), samples))
    least = job.config.min_size
    asked = [replace(s, ignore=s.ignore | (geometry.sizes(s.boxes)[:, 1] < least)) for s in samples]
    return score_labels(asked, found, model.labels)
