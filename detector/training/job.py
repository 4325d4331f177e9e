"""What every step of one training shares."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from detector.core.parallel import Workers
from detector.core.progress import progress
from detector.core.sample import Sample
from detector.features.pyramid import Pyramid
from detector.training.config import Config
from detector.training.geometry import Geometry

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Job:
    samples: Sequence[Sample]
    geometry: Geometry
    config: Config
    seed: int
    workers: Workers
    """For work on pools, which stay in this process."""
    scanners: Workers
    """For work on images, which may be a cluster's."""

    @property
    def pyramid(self) -> Pyramid:
        return self.geometry.pyramid

    @property
    def objects(self) -> int:
        return sum(int((~sample.ignore).sum()) for sample in self.samples)

    def over_images(self, title: str, task: Callable[[T], R], items: Sequence[T]) -> Iterable[R]:
        return progress(self.scanners.map(task, items), title, len(items))
