"""Notices a count of 0 in a picture that clearly changes, and says what to try."""

import math
from collections import Counter

import cv2
import numpy as np

from detector.core.arrays import Array
from detector.core.errors import counted
from detector.core.progress import log
from detector.pipeline.detect import Search
from detector.pipeline.frames import FrameResult

BLOCKS = 64, 48  # the picture is compared as this many means
CHANGE = 20  # grey levels, in a block's mean
CHANGED_SHARE = 0.005  # of the blocks. A clock in the corner changes fewer
SECONDS_APART, TIMES = 0.5, 3  # it must change this often, between frames this far apart


class Activity:
    """It watches one source's frames, until it knows that the picture changes."""

    def __init__(self, search: Search) -> None:
        self._search, self._changes, self._due, self._said = search, 0, -math.inf, False
        self._last: Array | None = None
        self._unwanted, self._size = Counter[str](), (1, 1)

    def see(self, result: FrameResult) -> None:
        self._unwanted.update(result.unwanted)
        if (frame := result.frame) and self._changes < TIMES and frame.time >= self._due:
            self._due, self._size = frame.time + SECONDS_APART, frame.size
            means = cv2.resize(frame.brightness(), BLOCKS, interpolation=cv2.INTER_AREA).astype(int)
            if self._last is not None:
                change = means - self._last
                change = np.abs(change - np.median(change))  # less the camera's own exposure
                self._changes += (change > CHANGE).mean() >= CHANGED_SHARE
            self._last = means

    def advise(self, source: str, tracks: int) -> None:
        """Call this when nothing has been counted. It speaks at most once."""
        if self._said or self._changes < TIMES:
            return
        self._said, search = True, self._search
        if tracks:
            log.warning(
                "%s: the count is 0. We tracked %s, but none crossed a line or entered a zone. "
                "Give --out to see where they walk, and where the lines and zones lie.",
                *(source, counted(tracks, "object")),
            )
            return
        size = search.min_size or min(model.min_size_in(*self._size) for model in search.models)
        wanted = " or ".join(search.labels) if len(search.labels) < 5 else "object"
        seen = " and ".join(f"'{label}'" for label, _ in self._unwanted.most_common(2))
        log.warning(
            "%s: the picture changes, but no %s was found. %sFor small objects try --min-size "
            "%.0f, and for unclear ones a lower --threshold. For other objects, or a view from "
            "above, give another model with -m: a YOLO's .onnx file, or one from `detect train`.",
            *(source, wanted, f"The model saw {seen} there, which --label left out. " * bool(seen)),
            size / 2,
        )
