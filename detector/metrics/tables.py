"""The boxes of many images as flat columns, in the order of their images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from detector.core.arrays import Array, Boxes
from detector.core.detections import Detections
from detector.core.overlaps import nearest
from detector.core.sample import Sample


@dataclass(frozen=True, eq=False)
class Table:
    images: Array
    """The number of each row's image."""
    boxes: Boxes
    labels: Array

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(**{k: np.concatenate([vars(part)[k] for part in parts]) for k in vars(parts[0])})

    @classmethod
    def of(cls, images: Sequence[Sample] | Sequence[Detections]) -> Self:
        numbers = np.arange(len(images)).repeat([len(each.boxes) for each in images])
        names = list(cls.__dataclass_fields__)[1:]
        return cls(numbers, *(np.concatenate([getattr(x, k) for x in images]) for k in names))

    def by_label(self, labels: Sequence[str]) -> Iterator[Self]:
        return (self[np.flatnonzero(self.labels == label)] for label in labels)

    def ranges_in(self, other: "Table") -> Array:
        """(2, n): where the rows of each row's image start and end in `other`."""
        starts = np.searchsorted(other.images, np.arange(self.images.max(initial=0) + 2))
        return np.array([starts[self.images], starts[self.images + 1]])

    def nearest(self, other: "Table", share: bool = False) -> tuple[Array, Array]:
        """Each row's greatest overlap with a row of `other` in its image, and that row."""
        return nearest(self.boxes, other.boxes, share, self.ranges_in(other))


@dataclass(frozen=True, eq=False)
class Truth(Table):
    ignore: Array
    crowd: Array


@dataclass(frozen=True, eq=False)
class Found(Table):
    scores: Array

    def ranked(self, by_position: bool = True) -> Self:
        """Each image's best first. Ties go by position, or keep their order."""
        ties = self.boxes.T if by_position else ()
        return self[np.lexsort((*ties, -self.scores, self.images))]
