"""What `--blur` covers in one picture."""

from dataclasses import dataclass, replace

import numpy as np

from detector.core.arrays import Boxes
from detector.core.detections import Detections

SURE = 0.5  # a box with this score is no mere guess


@dataclass(frozen=True, eq=False)
class Cover:
    found: Detections
    """The detections that are hidden."""
    weak: Detections
    """The candidates that a reviewer should know of, those under the threshold included."""
    boxes: Boxes
    """All that is covered: the detections, or the user's own boxes, and in a clip their misses."""
    given: bool = False
    """The user chose the boxes."""

    def including(self, boxes: Boxes) -> "Cover":
        """It also covers these, such as a track's boxes."""
        return replace(self, boxes=np.unique(np.vstack([self.boxes, boxes]), axis=0))

    @property
    def sure(self) -> bool:
        """Whether it covers more than guesses."""
        return bool(len(self.boxes)) and (self.given or (self.found.scores >= SURE).any().item())
