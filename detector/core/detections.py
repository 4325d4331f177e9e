"""What a detector finds in one image."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from detector.core.arrays import Array, Boxes
from detector.core.boxes import as_boxes
from detector.core.errors import DetectError


@dataclass(frozen=True, eq=False, init=False)
class Detections:
    """Read-only parallel arrays: `boxes` (n, 4), `scores` (n,) and `labels` (n,) of str."""

    boxes: Boxes
    scores: Array
    labels: Array

    def __init__(self, boxes: ArrayLike = (), scores: ArrayLike = (), labels: ArrayLike = ()):
        columns = {
            "boxes": as_boxes(boxes),
            "scores": np.array(scores, np.float64).reshape(-1),
            "labels": np.array(labels, np.str_).reshape(-1),
        }
        if len({len(column) for column in columns.values()}) != 1:
            raise DetectError("Boxes, scores and labels must have the same length.")
        for name, column in columns.items():
            column.flags.writeable = False
            object.__setattr__(self, name, column)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> "Detections":
        """The rows that an integer, slice, mask or index array selects."""
        return Detections(self.boxes[index], self.scores[index], self.labels[index])

    def __add__(self, other: "Detections") -> "Detections":
        return Detections.concatenate([self, other])

    def best_first(self) -> "Detections":
        return self[np.argsort(-self.scores, kind="stable")]

    @staticmethod
    def concatenate(parts: Iterable["Detections"]) -> "Detections":
        every = [Detections(), *parts]
        return Detections(
            np.concatenate([part.boxes for part in every]),
            np.concatenate([part.scores for part in every]),
            np.concatenate([part.labels for part in every]),
        )
