"""The plan of a training: the sizes at which the network sees objects, and how long it learns.

All of it follows from the labelled boxes and the photos' sizes, and nothing from the machine.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array
from detector.core.sample import Sample
from detector.media.images import image_size
from detector.models.network.single_stage import (
    LATER_SMALLEST,
    USUAL_AREA,
    SingleStageDetector,
    default_min_size,
)
from detector.training.method import SMALLEST_SIDE, Framing, Job, sizes_by_label
from detector.training.network.config import NetworkConfig, ScratchConfig

STRIDES = 8, 16, 32
SHARDS = 2  # of a batch, each for one thread; the number is fixed, so that the model is too

# For a pretrained network. Sizes are in pixels, as the network sees them.
ANCHOR, MOSAIC = 32, 256
SMALL, USUAL, USUAL_IF_FEW = 22, 64, 110  # photos are resized for the 10th percentile, and median
SCALE_IF_FEW = 0.75  # the most that scarcity asks for, as detection's time grows with its square
TINY, MOST_UPSAMPLING = 14, 4  # enlarging is slow, so it only brings that percentile to this size
BASE_SIZES = 12, 48
BATCH_PIXELS = 400_000
PIXELS = 470e6  # that it learns from, at an effort of 1
ENOUGH_PHOTOS = 200  # fewer get less time
ENOUGH_WITH_A_START = 120  # a detector has less to learn, and the bundled ones are slower to train
SCARCE_PHOTOS, SCARCE_OBJECTS = (10, 400), (150, 1000)  # `scarcity` falls from 1 to 0 over these
MOST_CAUTION = 0.7

# For a network from scratch.
SCRATCH_MOSAIC = 6  # anchors: about the side of a mosaic, and the largest object that is learned
SCRATCH_BASE_SIZE = 0.8125  # of the anchor, unless the config gives it
SCRATCH_STEPS, SCRATCH_BATCH = 3000, 24


@dataclass(frozen=True, kw_only=True)
class Plan(Framing):
    """The fields down to `large_penalty` become those of the `SingleStageDetector`."""

    labels: tuple[str, ...]
    min_size: float
    base_size: float
    min_size_factors: tuple[float, float]
    anchor: float
    largest: float = SingleStageDetector.largest
    size_penalty: float = 0.0
    large_penalty: float = 0.0
    smallest: float = 0.3
    """An object whose longer side is under this many anchors is ignored."""
    mosaic: int
    """The side in pixels of the pictures that it learns from."""
    mosaics: int
    """How many of those a shard has."""
    steps: int
    scarcity: float = 0.0
    """It is 0 with enough photos and objects, and 1 with few. It strengthens the augmentation."""
    caution: float = 0.0
    """The share by which pretrained layers learn more slowly. With one class there is nothing new
    to tell apart, and a few objects would only make those layers forget."""

    @property
    def upsampling(self) -> float:
        return self.base_size / self.min_size

    def scale_for(self, area: float) -> float:
        """Return the factor by which the detector will resize a photo of this area."""
        return self.base_size / default_min_size(self.min_size, self.min_size_factors, area, np.inf)

    def unfit(self, width: float, height: float, label: str) -> str | None:
        if min(width, height) < SMALLEST_SIDE:
            return "too small"
        return None if label in self.labels else "of a class that the training split lacks"

    def describe(self, label: str) -> str | None:
        return f"found {self._from(self.min_size)}" if label in self.labels else None


NetworkJob = Job[NetworkConfig, Plan]


def choose_plan(samples: Sequence[Sample], config: NetworkConfig) -> Plan:
    """Plan for a network that has been trained before. It sees objects at their natural sizes."""
    labels, start = tuple(sizes_by_label(samples)), config.start
    areas = np.array([np.prod(image_size(sample.path)) for sample in samples], float)
    photos = sum(bool((~sample.ignore).any()) for sample in samples)
    objects = sum(int((~sample.ignore).sum()) for sample in samples)
    repeats = max(config.effort, 1)  # a longer training sees each photo more often
    few_objects = _between(objects / repeats, *SCARCE_OBJECTS)
    scarcity = max(_between(photos / repeats, *SCARCE_PHOTOS), few_objects)
    factors = (areas / USUAL_AREA) ** 0.25  # as `default_min_size` has them
    least, most = np.percentile(factors, [5, 95]).clip((0.1, 1), (1, 100)).tolist()
    adapted = start if start and set(labels) <= set(start.labels) else None
    least, most = adapted.min_size_factors if adapted else (least, most)
    factors = factors.clip(least, most)
    sizes = np.concatenate(
        [geometry.sizes(s.boxes[~s.ignore]) / k for s, k in zip(samples, factors, strict=True)]
    )
    sizes, anchor = sizes[sizes.min(axis=1) > 0], start.anchor if start else ANCHOR
    if adapted:
        base_size, largest = adapted.base_size, adapted.largest
        small = max(float(np.percentile(sizes[:, 1], 10)), adapted.min_size / 2)
        scale = base_size / (config.min_size or min(adapted.min_size, small))
        mosaic = int(largest * anchor / 0.95 / STRIDES[-1] + 0.99) * STRIDES[-1]
        mosaic = max(mosaic, MOSAIC)
    else:
        base_size, scale = _resizing(sizes, scarcity, config.min_size)
        side = np.median(areas**0.5 * scale / factors)
        mosaic = int(np.clip(round(side / STRIDES[-1]) * STRIDES[-1], 0.75 * MOSAIC, MOSAIC))
        small, large = np.percentile(sizes.max(axis=1), [10, 99]) * scale
        largest = min(max(1.4 * large, small / LATER_SMALLEST, 2 * anchor), 0.95 * mosaic) / anchor
    mosaics = max(round((config.batch or BATCH_PIXELS / mosaic**2) / SHARDS), 1)
    counted = min(photos, ENOUGH_WITH_A_START if start else ENOUGH_PHOTOS)
    pixels = config.effort * PIXELS * (counted / ENOUGH_PHOTOS) ** 0.62
    return Plan(
        labels=labels,
        min_size=base_size / scale,
        base_size=base_size,
        min_size_factors=(least, most),
        anchor=anchor,
        largest=float(largest),
        size_penalty=adapted.size_penalty if adapted else 0,
        large_penalty=adapted.large_penalty if adapted else 0,
        mosaic=mosaic,
        mosaics=mosaics,
        steps=config.steps or int(pixels / (SHARDS * mosaics * mosaic**2)) + 1,
        scarcity=scarcity,
        caution=MOST_CAUTION * few_objects * (len(labels) == 1),
    )


def _between(count: float, few: int, enough: int) -> float:
    return float(np.interp(np.log(count), np.log([few, enough]), [1, 0]))


def _resizing(sizes: Array, scarcity: float, min_size: float) -> tuple[float, float]:
    """Return the `base_size`, and the factor by which a 640x480 photo is resized."""
    small, median = np.percentile(sizes.prod(axis=1) ** 0.5, [10, 50])
    larger = min((USUAL + scarcity * (USUAL_IF_FEW - USUAL)) / median, SCALE_IF_FEW)
    scale = float(min(max(SMALL / small, USUAL / median, larger), 1))
    scale = max(scale, min(float(TINY / small), MOST_UPSAMPLING))
    if min_size:
        return (base_size := float(np.clip(min_size * scale, 16, 48))), base_size / min_size
    return float(np.clip(0.8 * np.percentile(sizes[:, 1], 2) * scale, *BASE_SIZES)), scale


def choose_scratch_plan(samples: Sequence[Sample], config: ScratchConfig) -> Plan:
    """Plan for a network that learns every object at every size."""
    by_label = sizes_by_label(samples)
    base_size = config.base_size or SCRATCH_BASE_SIZE * config.anchor
    small = float(np.percentile(np.concatenate(list(by_label.values()))[:, 1], 5))
    return Plan(
        labels=tuple(by_label),
        min_size=config.min_size or max(small, base_size / 2),
        base_size=base_size,
        min_size_factors=(1 / config.min_size_factor, config.min_size_factor),
        anchor=config.anchor,
        size_penalty=config.size_penalty,
        large_penalty=config.large_penalty,
        smallest=0.52,
        mosaic=round(SCRATCH_MOSAIC * config.anchor / STRIDES[-1]) * STRIDES[-1],
        mosaics=max((config.batch or SCRATCH_BATCH) // SHARDS, 1),
        steps=config.steps or int(config.effort * SCRATCH_STEPS),
    )
