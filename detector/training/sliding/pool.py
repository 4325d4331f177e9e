"""The pool of examples that one template is fitted to. Its memory never grows."""

import heapq
import math
from typing import NamedTuple

import numpy as np

from detector.core.arrays import Array
from detector.learn.stage import Shape

WINDOWS_PER_IMAGE = 20, 150  # the range of those that one image may add in a round
STATE = ("origin", "image", "used", "alpha", "score")
"""What a checkpoint keeps. The windows themselves are cut again."""


class Negatives(NamedTuple):
    """One image's negatives for one view."""

    windows: Array
    scores: Array
    priorities: Array
    origins: Array


class ExamplePool:
    """Rows of `X`: first the positives, then slots for negatives."""

    def __init__(self, positives: int, negatives: int, shape: Shape, dtype: type) -> None:
        size = positives + negatives
        self.positives, self.shape = positives, shape
        self.X: Array = np.empty((size, math.prod(shape)), dtype)
        self.X.fill(0)  # claims the memory now, and not hours into a large set
        self.image = np.zeros(size, np.intp)
        """The number of the image that each example is from."""
        self.origin = np.zeros((size, 4), np.int32)
        """For each negative: the round that mined it, its level's number, and its first cell."""
        self.used = np.arange(size) < positives
        self.alpha = np.zeros(size)
        """The SVM's dual variables, for a warm start."""
        self.score = np.zeros(size)
        """Each example's score under the latest template."""
        self._claims: list[tuple[float, int]] = []

    @property
    def positive(self) -> Array:
        return np.arange(len(self.X)) < self.positives

    @property
    def negatives(self) -> int:
        return int(self.used[self.positives :].sum())

    @property
    def intake(self) -> int:
        """The most negatives that a round adds."""
        return (len(self.X) - self.positives) // 2

    def open_round(self) -> None:
        """Offer the empty slots, then those of the easiest negatives, to this round's finds."""
        hardness = np.where(self.used, self.score, -np.inf)[self.positives :]
        slots = self.positives + np.argsort(hardness, kind="stable")[: self.intake]
        self._claims = [(-1e9 + rank, slot) for rank, slot in enumerate(slots.tolist())]

    def offer(self, find: Negatives, image: int) -> None:
        """Keep these negatives if their priorities are among the round's highest."""
        slots = {}
        for row, priority in enumerate(find.priorities.tolist()):
            lowest, slot = self._claims[0]
            if priority > lowest:
                heapq.heapreplace(self._claims, (priority, slot))
                slots[slot] = row
        ours, rows = list(slots), list(slots.values())
        self.X[ours], self.score[ours] = find.windows[rows], find.scores[rows]
        self.origin[ours], self.image[ours] = find.origins[rows], image
        self.used[ours], self.alpha[ours] = True, 0
