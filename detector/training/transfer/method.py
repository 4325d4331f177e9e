"""The method: a dense first stage that finds any object, then a second look at what it finds.

Both are perceptrons on a frozen network's features. Each has twins that are fitted without the
held-out images; the twins' results on those choose how the stages are combined.
"""

from dataclasses import dataclass

import numpy as np

from detector.core.arrays import Array
from detector.core.candidates import Candidates
from detector.core.sample import Sample
from detector.media.images import read_image
from detector.model.detector import Detector, shortlist
from detector.network.pretrained import mobilenet
from detector.training.checkpoint import Checkpoint
from detector.training.folds import fewest_holding
from detector.training.job import Trained, Training
from detector.training.transfer.combining import Held, combine
from detector.training.transfer.crops import train_second_look
from detector.training.transfer.dense import train_first_stage
from detector.training.transfer.plan import Plan
from detector.training.transfer.pool import spread

HELD_OUT_OBJECTS = 25  # with fewer, one more fold is held out, by one more twin
MOST_PROPOSING = 600  # images whose false alarms the second look learns from


def train_on_network(
    job: Training, plan: Plan, folds: list[Array], checkpoint: Checkpoint
) -> Trained:
    network = mobilenet(job.weights)
    folds = fewest_holding(HELD_OUT_OBJECTS, folds, job.samples)
    judges = np.zeros(len(job.samples), int)  # for each image, the twin that has not seen it
    for number, fold in enumerate(folds, 1):
        judges[fold] = number

    firsts = train_first_stage(job, plan, network, folds, checkpoint)
    proposals = _proposals(job, firsts, judges)
    looks = train_second_look(job, plan, network, folds, proposals)
    held = [
        Held(job.samples[n], found, int(judges[n]))
        for n, found in proposals.items()
        if judges[n] or not folds
    ]
    detector, scores = combine(job, plan, firsts[0], looks, held)
    return Trained(detector, job.config, scores, [each.sample for each in held])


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
