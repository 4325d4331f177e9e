"""The settings of the network trainer, and the sizes that it chooses from the labelled boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detector.core.sample import Sample
from detector.core.settings import between
from detector.training.method import Config, Framing, Job, sizes_by_label

STRIDES = 8, 16, 32
MOSAIC = 6  # anchors: about the side of a mosaic, and the largest object that is learned
BASE_SIZE = 0.8125  # of the anchor, unless the config gives it
SMALL_PERCENTILE = 5


@dataclass(frozen=True)
class NetworkConfig(Config):
    steps: int = between(3000, 1, 10**7)
    batch: int = between(24, 2, 1024)
    anchor: int = between(32, 16, 128)
    """The side in pixels of the objects that the finest level is for."""
    channels: int = between(48, 8, 256)
    """Those of the finest level."""
    widening: float = between(1.4, 1, 2)
    """Each level has this many times the channels of the one before."""
    layers: int = between(3, 1, 8)
    """The convolutions that make each level's map."""
    fine_layers: int = between(0, 0, 4)
    """The convolutions before the finest level, on cells of half its stride."""
    balance: float = between(0.4, 0, 1)
    """With 0 every object is drawn equally often, and with 1 every photo."""
    base_size: float = between(0.0, 0, 512)
    """The height to which an object of `min_size` is resized."""
    min_size_factor: float = between(1.0, 1, 10)
    """A picture's size may change the default `min_size` by this factor, either way."""
    size_penalty: float = between(2.0, 0, 20)
    """The log odds that a box loses for each octave by which it is under the anchor."""
    large_penalty: float = between(0.0, 0, 20)
    """Those that it loses as it grows from two anchors to four."""
    nms_iou: float = between(0.4, 0.05, 1)
    nms_soft: float = between(0.0, 0, 1)

    method = "network"

    def why_unused(self, key: str) -> str | None:
        return super().why_unused("" if key == "memory_mb" else key)

    @property
    def mosaic(self) -> int:
        """The side in pixels of the pictures that it learns from."""
        return round(MOSAIC * self.anchor / STRIDES[-1]) * STRIDES[-1]

    @property
    def widths(self) -> list[int]:
        """The channels of each level. CPUs are fastest on multiples of 16."""
        unit = 16 if self.channels >= 16 else 8
        return [unit * round(self.channels * self.widening**n / unit) for n in range(len(STRIDES))]


@dataclass(frozen=True)
class Sizes(Framing):
    labels: tuple[str, ...]
    min_size: float
    base_size: float
    aspect: float
    """The usual width of an object over its height."""

    @property
    def upsampling(self) -> float:
        return self.base_size / self.min_size

    def unfit(self, width: float, height: float, label: str) -> str | None:
        return None  # every mosaic leaves out the boxes that are too small in it

    def describe(self, label: str) -> str | None:
        return f"found {self._from(self.min_size)}" if label in self.labels else None


NetworkJob = Job[NetworkConfig, Sizes]


def choose_sizes(samples: Sequence[Sample], config: NetworkConfig) -> Sizes:
    by_label = sizes_by_label(samples)
    widths, heights = np.concatenate(list(by_label.values())).T
    base_size = config.base_size or BASE_SIZE * config.anchor
    smallest = max(float(np.percentile(heights, SMALL_PERCENTILE)), base_size / 2)
    aspect = float(np.median(widths / heights))
    return Sizes(tuple(by_label), config.min_size or smallest, base_size, aspect)
