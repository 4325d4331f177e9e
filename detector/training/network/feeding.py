"""Supplies each round of training with mosaics, from as many photos as fit in memory."""

import math
from collections.abc import Callable

import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Boxes
from detector.media.images import image_size
from detector.models.network.single_stage import SingleStageDetector
from detector.training.calibration import IN_REGION
from detector.training.network.config import ScratchConfig
from detector.training.network.layouts import EverySize, Layout, NaturalSizes, Subjects
from detector.training.network.mosaics import Mosaics
from detector.training.network.photos import BYTES_PER_PIXEL, IGNORED, Photo, Photos
from detector.training.network.plan import NetworkJob

CATCHING_UP = 2  # held-out photos are drawn this many times as often, once they join
MOST_MINED = 3000  # photos in a round
HARD, HARDEST = 0.1, 0.5  # chances: a false alarm is mined from the first, and most from the second
WRONG_IOU = 0.25  # a detection that is nearer to an object is only a poor box


class Feeder:
    """It knows the photos of each round. The held-out ones join in the last.

    Photos that do not fit in `memory_mb` together are dealt into parts, which take turns.
    """

    def __init__(self, job: NetworkJob, held: Array) -> None:
        """`held` marks the held-out samples."""
        self._job, self._held, self._loaded = job, held, dict[int, Photo]()
        self._mines = isinstance(job.config, ScratchConfig)
        layout = EverySize if self._mines else NaturalSizes
        areas = [math.prod(image_size(sample.path)) for sample in job.samples]
        pairs = zip(job.samples, areas, strict=True)
        self._scales = [layout.stored_scale(job.framing, *pair) for pair in pairs]
        shares = BYTES_PER_PIXEL * np.square(self._scales) * areas / (job.config.memory_mb << 20)
        if shares.sum() <= 1:
            first, last = [np.flatnonzero(~held)], [np.arange(len(held))]
        else:
            first, last = self._dealt(~held, shares), self._dealt(held, 2 * shares)
            last = [np.append(part, first[n % len(first)][::2]) for n, part in enumerate(last)]
        count = max(job.config.rounds - len(last), len(first))
        self.rounds = [first[n % len(first)] for n in range(count)] + last
        """The rows of the samples that each round learns from."""

    def joined(self, number: int) -> bool:
        """Say whether this round learns from held-out photos."""
        return bool(self._held[self.rounds[number]].any())

    def _dealt(self, wanted: Array, shares: Array) -> list[Array]:
        """Deal some samples into parts that fit, each of which starts with one that has objects."""
        rows = np.random.default_rng(self._job.seed).permutation(np.flatnonzero(wanted))
        empty = np.array([self._job.samples[n].ignore.all() for n in rows], bool)
        count = max(min(math.ceil(shares[rows].sum()), int((~empty).sum())), 1)
        return [rows[np.argsort(empty, kind="stable")][n::count] for n in range(count)]

    def mosaics(self, number: int, model: Callable[[], SingleStageDetector] | None) -> Mosaics:
        """Prepare the round with this number, from 0. `model` gives the detector so far."""
        job, plan, rows = self._job, self._job.framing, self.rounds[number].tolist()
        self._loaded = {n: self._loaded[n] for n in rows if n in self._loaded}
        missing = [n for n in rows if n not in self._loaded]
        self._loaded |= zip(missing, job.here("Reading", self._read, missing), strict=True)
        photos = Photos([self._loaded[n] for n in rows])
        layout: Layout
        if self._mines:
            rng = np.random.default_rng([job.seed, number])
            hard = hard_negatives(job, model(), photos, rng) if model else None
            layout = EverySize(photos, plan, job.config.balance, hard)
        else:
            favours = np.where(self._held[rows], CATCHING_UP, 1)
            layout = NaturalSizes(photos, plan, job.config.balance, favours)
        return Mosaics(photos, layout, job.config.augment, plan)

    def _read(self, row: int) -> Photo:
        return Photo.of(self._job.samples[row], self._job.framing.labels, self._scales[row])


def hard_negatives(
    job: NetworkJob, model: SingleStageDetector, photos: Photos, rng: np.random.Generator
) -> Subjects | None:
    """Scan some of the photos, each at a size of its own, and return the false alarms."""

    def in_photo(item: tuple[int, float]) -> tuple[Array, Boxes, Array]:
        photo = photos.each[item[0]]
        found = model.detect(photo.halves[0], HARD, model.base_size * item[1])
        wrong = (geometry.iou(found.boxes, photo.boxes) < WRONG_IOU).all(axis=1)
        ignored = photo.boxes[photo.classes == IGNORED]
        wrong &= (geometry.covered(found.boxes, ignored) < IN_REGION).all(axis=1)
        weights = found.scores[wrong].clip(0, HARDEST) ** 2
        return np.full(len(weights), item[0]), found.boxes[wrong], weights

    rows = [n for n in rng.permutation(len(photos)).tolist() if photos.each[n].exhaustive]
    items = list(zip(rows[:MOST_MINED], 2 ** rng.random(len(rows)), strict=False))
    mined = job.here("Mining", in_photo, items)
    return Subjects(*map(np.concatenate, zip(*mined, strict=True))) if mined else None
