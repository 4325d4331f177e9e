"""One labelled image."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from detector.core.arrays import Array, Boxes


@dataclass(frozen=True, eq=False)
class Sample:
    """An image's path with parallel arrays of its objects. A negative image has no boxes."""

    path: Path
    boxes: Boxes = field(default_factory=lambda: np.zeros((0, 4)))
    labels: Array = field(default_factory=lambda: np.zeros(0, np.str_))
    ignore: Array = field(default_factory=lambda: np.zeros(0, bool))
    """True for a difficult, crowd or ignored box. It is no positive, and is not mined either."""
    crowd: Array = field(default_factory=lambda: np.zeros(0, bool))
    """True for an ignored box that is a region, which may hold any number of objects."""
    exhaustive: bool = True
    """False where the set is known to leave objects unlabelled, as under INRIA's `pos/`."""
    crop: bool = False
    """True for a ready-cut example: a positive around its one box, or a negative about as big."""

    def select(self, rows: Any) -> "Sample":
        """Return the same image with only the boxes that a mask or index array selects."""
        return replace(
            self,
            boxes=self.boxes[rows],
            labels=self.labels[rows],
            ignore=self.ignore[rows],
            crowd=self.crowd[rows],
        )
