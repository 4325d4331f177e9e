"""What every step of one training shares."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from detector.core.parallel import Workers
from detector.core.progress import progress
from detector.core.sample import Sample
from detector.features.pyramid import Pyramid
from detector.metrics.protocols import LabelScore
from detector.model.detector import Detector
from detector.training.config import Config
from detector.training.geometry import Geometry

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Training:
    """By any method."""

    samples: Sequence[Sample]
    config: Config
    seed: int
    workers: Workers
    """For work on pools, which stay in this process."""
    scanners: Workers
    """For work on images, which may be a cluster's."""
    weights: Path | None
    """Where the user keeps the pretrained network."""

    @property
    def objects(self) -> int:
        return sum(int((~sample.ignore).sum()) for sample in self.samples)

    def over_images(self, title: str, task: Callable[[T], R], items: Sequence[T]) -> Iterable[R]:
        return progress(self.scanners.map(task, items), title, len(items))

    def here(self, title: str, task: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """In this process's threads."""
        return list(progress(self.workers.map(task, items), title, len(items)))


@dataclass(frozen=True)
class Job(Training):
    """Of templates."""

    geometry: Geometry

    @property
    def pyramid(self) -> Pyramid:
        return self.geometry.pyramid


class Trained(NamedTuple):
    detector: Detector
    config: Config
    """With the settings that were chosen."""
    scores: list[LabelScore]
    held_out: list[Sample]
    """The images of `scores`. With none to hold out, the training images."""
