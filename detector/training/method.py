"""What all training methods have in common: their settings, their job and their result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from detector.core.arrays import Array
from detector.core.boxes import sizes
from detector.core.errors import DetectError
from detector.core.parallel import Workers
from detector.core.progress import progress
from detector.core.sample import Sample
from detector.core.settings import between, from_keys, keys_of
from detector.metrics.protocols import LabelScore
from detector.models.base import Detector
from detector.models.nms import Nms
from detector.training.augment import Augmentation

SMALLEST_SIDE = 4  # pixels; a smaller box is not trained on
BATCHES_PER_WORKER, LARGEST_BATCH = 8, 16  # of images, on a cluster


@dataclass(frozen=True)
class Config:
    """The settings that every method has. `docs/configs.md` explains each key; 0 is automatic."""

    min_size: float = between(0.0, 0, 10000)
    overlap: float = between(Nms.overlap, 0.05, 1)
    vote: float = between(Nms.vote, 0, 10)
    rounds: int = between(3, 1, 20)
    memory_mb: int = between(900, 10, 1000000)
    augment: Augmentation = field(default_factory=Augmentation)
    name: str = field(default="", repr=False, compare=False)
    """What the user called it, for the model's card. It is no key."""

    method: ClassVar[str]

    @classmethod
    def of(cls, values: Mapping[str, Any], **more: Any) -> Self:
        """Take this method's keys from `values`. It raises `ValueError` if they do not agree."""
        return from_keys(cls, values, augment=from_keys(Augmentation, values), **more)

    def sections(self) -> tuple[object, ...]:
        """Return the objects whose fields are its keys."""
        return self, self.augment

    def values(self) -> dict[str, Any]:
        """Return every key with its value."""
        own = {key: getattr(part, key) for part in self.sections() for key in keys_of(part)}
        return {"method": self.method} | own

    def require_installed(self) -> None:
        """Refuse at once if the method needs a package that is missing."""

    def why_unused(self, key: str) -> str | None:
        """Name the setting that leaves this key without effect, if one does."""
        return None if key in self.values() else f'method = "{self.method}"'


class Framing(ABC):
    """The sizes at which a method will look at photos. It chooses them from the labelled boxes."""

    @property
    @abstractmethod
    def upsampling(self) -> float: ...

    @abstractmethod
    def unfit(self, width: float, height: float, label: str) -> str | None:
        """Say why a box cannot be trained on, or return None if it can."""

    @abstractmethod
    def describe(self, label: str) -> str | None:
        """Describe it for `detect check`. Return None for a class that it does not know."""

    def _from(self, height: float) -> str:
        enlarged = f" (upsampling {self.upsampling:.2g} times)" if self.upsampling > 1.005 else ""
        return f"from {height:.0f} px high{enlarged}"


T = TypeVar("T")
R = TypeVar("R")
C = TypeVar("C", bound=Config, covariant=True)
F = TypeVar("F", bound=Framing, covariant=True)


@dataclass(frozen=True)
class Job(Generic[C, F]):
    """What every step of one training shares."""

    samples: Sequence[Sample]
    config: C
    framing: F
    seed: int
    workers: Workers
    """These are threads of this process, for work on the examples."""
    scanners: Workers
    """These are for work on images, and may be a cluster's."""
    weights: Path | None = None
    """The folder in which the user keeps the pretrained network."""

    @property
    def objects(self) -> int:
        return sum(int((~sample.ignore).sum()) for sample in self.samples)

    def over_images(self, title: str, task: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """Map a task that can be pickled. It holds a model, so a cluster gets items in batches."""
        size = min(len(items) // (BATCHES_PER_WORKER * self.scanners.count) + 1, LARGEST_BATCH)
        size = 1 if self.scanners is self.workers else size
        batches = (items[first : first + size] for first in range(0, len(items), size))
        results = chain.from_iterable(self.scanners.map(partial(_map_batch, task), batches))
        return iter(progress(results, title, len(items)))

    def here(self, title: str, task: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Map a task in this process's threads."""
        return list(progress(self.workers.map(task, items), title, len(items)))


def _map_batch(task: Callable[[T], R], items: Sequence[T]) -> list[R]:
    return list(map(task, items))


class Trained(NamedTuple):
    """What a method returns."""

    detector: Detector
    """It is calibrated, and has its threshold."""
    config: Config
    """It has the settings that training chose."""
    scores: list[LabelScore]
    """The out-of-fold score of each class."""
    held_out: list[Sample]
    """The images of those scores. If none could be held out, they are training images."""


def sizes_by_label(samples: Sequence[Sample]) -> dict[str, Array]:
    """Return the (n, 2) widths and heights of each class's usable boxes."""
    shapes = np.concatenate([sizes(s.boxes[~s.ignore]) for s in samples] or [np.zeros((0, 2))])
    labels = np.concatenate([s.labels[~s.ignore] for s in samples] or [np.zeros(0, str)])
    usable = shapes.min(axis=1) >= SMALLEST_SIDE
    if not usable.any():
        raise DetectError(
            f"There are no positives: no image has a box of {SMALLEST_SIDE} px or more to train on."
            + " The boxes look like shares of the image, not pixels."
            * bool(0 < shapes.max(initial=0) <= 1)
        )
    return {str(label): shapes[usable & (labels == label)] for label in np.unique(labels[usable])}
