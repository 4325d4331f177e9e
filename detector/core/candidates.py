"""The boxes that flow from a scan, through every stage, to non-max suppression."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from detector.core.arrays import Array, Boxes


@dataclass(eq=False, slots=True)  # not frozen: a scan makes many, and that is slower
class Candidates:
    """Candidate boxes as parallel arrays. Each stage keeps some rows, and may change them."""

    boxes: Boxes
    scores: Array
    """Raw scores between a template's stages, and log odds after the last of them."""
    labels: Array
    indices: Array
    """(n, 4) integers: the x and y of the window's first cell, its level, and its template."""

    @staticmethod
    def at(
        cells: Array, boxes: Boxes, scores: Array, label: str, level: int, template: int
    ) -> "Candidates":
        """Make the candidates that one template has found on one level."""
        indices = np.empty((len(cells), 4), np.intp)
        indices[:, :2], indices[:, 2], indices[:, 3] = cells, level, template
        return Candidates(boxes, scores, np.array([label]).repeat(len(cells)), indices)

    @staticmethod
    def joined(parts: Sequence["Candidates"]) -> "Candidates":
        if len(parts) < 2:
            return parts[0] if parts else NO_CANDIDATES
        return Candidates(
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.indices for part in parts]),
        )

    @property
    def cells(self) -> Array:
        return self.indices[:, :2]

    @property
    def levels(self) -> Array:
        return self.indices[:, 2]

    @property
    def templates(self) -> Array:
        return self.indices[:, 3]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Any) -> "Candidates":
        """Select rows by a mask, a slice or an index array."""
        return Candidates(
            self.boxes[rows], self.scores[rows], self.labels[rows], self.indices[rows]
        )

    def best_first(self) -> "Candidates":
        return self[np.argsort(-self.scores, kind="stable")]

    def changed(
        self, boxes: Boxes | None = None, scores: Array | None = None, labels: Array | None = None
    ) -> "Candidates":
        """Return a copy in which the given columns are replaced."""
        return Candidates(
            self.boxes if boxes is None else boxes,
            self.scores if scores is None else scores,
            self.labels if labels is None else labels,
            self.indices,
        )


NO_CANDIDATES = Candidates(
    np.zeros((0, 4)), np.zeros(0), np.zeros(0, np.str_), np.zeros((0, 4), np.intp)
)
