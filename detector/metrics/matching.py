"""Matching detections to true boxes under each protocol, for many images at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from detector.core import boxes as geometry
from detector.core.arrays import Array, Boxes
from detector.core.detections import Detections
from detector.core.jit import exact_kernel
from detector.core.overlaps import nearest, overlap
from detector.core.sample import Sample

WRONG, IGNORED = -1, -2
"""The outcomes of detections that are not right. A right one gets the row of its true box."""

CALTECH_ASPECT = 0.41


@dataclass(frozen=True, eq=False)
class Table:
    """The boxes of many images, as parallel arrays that are sorted by image."""

    images: Array
    """The number of each row's image."""
    boxes: Boxes
    labels: Array

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Any) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        # Indexing takes several times as long for rows of numbers, and for text.
        return type(self)(**{k: column.take(rows, axis=0) for k, column in vars(self).items()})

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(**{k: np.concatenate([vars(part)[k] for part in parts]) for k in vars(parts[0])})

    @classmethod
    def of(cls, images: Sequence[Sample] | Sequence[Detections]) -> Self:
        numbers = np.arange(len(images)).repeat([len(each.boxes) for each in images])
        names = list(cls.__dataclass_fields__)[1:]
        return cls(numbers, *(np.concatenate([getattr(x, k) for x in images]) for k in names))

    def by_label(self, labels: Sequence[str]) -> Iterator[Self]:
        names = np.unique(np.array(labels, str))
        places = np.searchsorted(names, self.labels)  # a label that is not asked for gets one too
        for label in labels:
            rows = np.flatnonzero(places == np.searchsorted(names, label))
            yield self[rows[self.labels[rows] == label]]

    def ranges_in(self, other: "Table") -> Array:
        """Return where the rows of each row's image start and end in `other`, as (2, n)."""
        counts = np.bincount(other.images, minlength=self.images.max(initial=0) + 1)
        ends = counts.cumsum()
        return np.array([ends - counts, ends]).take(self.images, axis=1)

    def nearest(self, other: "Table", share: bool = False) -> tuple[Array, Array]:
        """Return each row's greatest overlap with a row of `other` in its image, and that row."""
        return nearest(self.boxes, other.boxes, share, self.ranges_in(other))


@dataclass(frozen=True, eq=False)
class Truth(Table):
    """The ground-truth boxes of many images."""

    ignore: Array
    crowd: Array


@dataclass(frozen=True, eq=False)
class Found(Table):
    """The detections in many images."""

    scores: Array

    def ranked(self, by_position: bool = True) -> Self:
        """Sort each image's detections best first. Ties go by position, or keep their order."""
        falling = np.less if by_position else np.less_equal
        if (falling(np.diff(self.scores), 0) | (np.diff(self.images) > 0)).all():
            return self
        ties = self.boxes.T if by_position else ()
        return self[np.lexsort((*ties, -self.scores, self.images))]


def match_voc(found: Found, truth: Truth) -> Array:
    """Match each box to the true box of highest IoU. It is right if that is over 0.5 and free."""
    outcome = np.full(len(found), WRONG)
    overlaps, best = found.nearest(truth)
    close = np.flatnonzero(overlaps > 0.5)
    taken, first = np.unique(best[close], return_index=True)
    outcome[close[first]] = taken
    outcome[close[truth.ignore[best[close]]]] = IGNORED
    in_crowd = found.nearest(truth[truth.crowd], share=True)[0] > 0.5
    outcome[in_crowd & (outcome == WRONG)] = IGNORED
    return outcome


def match_coco(found: Found, truth: Truth, least: ArrayLike = 0.5) -> Array:
    """Match each box to the best true box that is not yet taken, at IoU >= `least`.

    Failing that, it may match an ignored box. A crowd takes any number of boxes, by the share of
    each that it covers. If `least` has several values, the result has a row for each.
    """
    limits, ranges = np.asarray(least, float), found.ranges_in(truth)
    outcomes = np.full((limits.size, len(found)), WRONG)
    for limit, outcome in zip(limits.flat, outcomes, strict=True):
        columns = truth.boxes, truth.ignore, truth.crowd
        _match_greedily(found.boxes, ranges, *columns, limit, np.ones(len(truth), bool), outcome)
    return outcomes.reshape(*limits.shape, len(found))


@exact_kernel
def _match_greedily(
    boxes: Boxes,
    ranges: Array,
    true: Boxes,
    ignore: Array,
    crowd: Array,
    least: float,
    free: Array,
    outcome: Array,
) -> None:
    for i in range(len(boxes)):
        best, merit = -1, 0.0
        for j in range(ranges[0, i], ranges[1, i]):
            value = overlap(boxes, i, true, j, crowd[j]) if free[j] else 0.0
            # A true box that counts beats an ignored one, and a tie goes to the last.
            rival = best >= 0 and (value < merit if ignore[j] == ignore[best] else ignore[j])
            if value >= least and not rival:
                best, merit = j, value
        if best >= 0:
            outcome[i], free[best] = IGNORED if ignore[best] else best, crowd[best]


def match_caltech(found: Found, truth: Truth) -> Array:
    """Match as COCO does at 0.5, with widths of 0.41 x height, and ignored boxes as crowds."""
    standard = np.where(truth.ignore[:, None], truth.boxes, _standard_width(truth.boxes))
    regions = replace(truth, boxes=standard, crowd=truth.ignore)
    return match_coco(replace(found, boxes=_standard_width(found.boxes)), regions)


def _standard_width(boxes: Boxes) -> Boxes:
    sizes = geometry.sizes(boxes)[:, 1:] * (CALTECH_ASPECT, 1)
    return geometry.around(geometry.centres(boxes), sizes)
