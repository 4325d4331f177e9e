"""What a detector finds in one image."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from detector.core.arrays import Array, Boxes
from detector.core.boxes import as_boxes
from detector.core.errors import DetectError

NO_ID = -1
ABSENT: dict[str, Any] = {"detected_as": "", "class_scores": np.nan, "ids": NO_ID, "bridged": False}
"""What each optional column holds for a row that has no such value."""


@dataclass(frozen=True, eq=False, init=False)
class Detections:
    """Read-only parallel arrays: `boxes` (n, 4), `scores` (n,) and `labels` (n,) of str.

    The other columns are None unless something has filled them.
    """

    boxes: Boxes
    scores: Array
    labels: Array
    detected_as: Array | None = None
    """The detector's labels, where a classifier has given `labels`."""
    class_scores: Array | None = None
    """That classifier's scores."""
    ids: Array | None = None
    """Of tracks."""
    bridged: Array | None = None
    """True for a box that only fills a track's gap."""

    def __init__(
        self,
        boxes: ArrayLike = (),
        scores: ArrayLike = (),
        labels: ArrayLike = (),
        **more: ArrayLike | None,
    ) -> None:
        columns = {
            "boxes": as_boxes(boxes),
            "scores": np.array(scores, np.float64).reshape(-1),
            "labels": np.array(labels, np.str_).reshape(-1),
        }
        for name, column in more.items():
            if name not in ABSENT:
                raise DetectError(f"Detections have no column '{name}'.")
            if column is not None:
                columns[name] = np.array(column, type(ABSENT[name])).reshape(-1)
        if len({len(column) for column in columns.values()}) != 1:
            raise DetectError("Boxes, scores and labels must have the same length.")
        for name, array in columns.items():
            array.flags.writeable = False
            object.__setattr__(self, name, array)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> "Detections":
        """The rows that an integer, slice, mask or index array selects."""
        return Detections(**{name: column[index] for name, column in vars(self).items()})

    def __add__(self, other: "Detections") -> "Detections":
        return Detections.concatenate([self, other])

    def with_columns(self, **columns: Any) -> "Detections":
        """A copy in which these columns are added or replaced."""
        return Detections(**(vars(self) | columns))

    def best_first(self) -> "Detections":
        return self[np.argsort(-self.scores, kind="stable")]

    @staticmethod
    def concatenate(parts: Iterable["Detections"]) -> "Detections":
        """A column that only some parts have is filled up with its `ABSENT` value."""
        listed = list(parts)
        if len(listed) == 1:
            return listed[0]
        return Detections(
            **{
                name: np.concatenate(
                    [
                        vars(p)[name] if name in vars(p) else np.full(len(p), ABSENT[name])
                        for p in listed
                    ]
                )
                for name in {name for part in listed for name in vars(part)}
            }
        )
