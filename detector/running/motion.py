"""For a fixed camera: which parts of a frame are worth scanning."""

from collections import deque

import cv2
import numpy as np

from detector.core.arrays import Array, Boxes, Pixels
from detector.core.boxes import scaled
from detector.core.detections import Detections

FULL_SCAN_EVERY = 50  # frames
LAG = 4  # frames under way at once; fixed, so that the thread count cannot change the result
CHANGE = 10  # grey levels, in the mean of a block
BLOCKS_PER_OBJECT = 8  # down the smallest object
NEAR_LAST_SEEN = 0.6  # of a box: how far its centre may have moved unseen
WATCH_SHARE = 0.2  # of the threshold: weaker candidates are watched too, as they may rise over it


class Motion:
    def __init__(self, min_size: float, threshold: float) -> None:
        self._block = max(round(min_size / BLOCKS_PER_OBJECT), 2)
        self._watch_from = WATCH_SHARE * threshold
        self._reference: Array | None = None
        self._age: Array = np.zeros((0, 0), np.int32)
        self._seen: deque[Boxes] = deque(maxlen=LAG)
        self._since_full = 0

    def regions(self, grey: Pixels) -> Boxes | None:
        """Where objects' centres may be in this frame; None for a full scan."""
        block = self._block
        rows, cols = max(len(grey) // block, 1), max(grey.shape[1] // block, 1)
        whole_blocks = np.ascontiguousarray(grey[: rows * block, : cols * block])
        small = cv2.resize(whole_blocks, (cols, rows), interpolation=cv2.INTER_AREA)
        if self._reference is None or self._reference.shape != small.shape:
            self._reference, self._age = small, np.full(small.shape, LAG + 1, np.int32)
            self._since_full = 0
        # Against the block as it last changed, not as it was last frame: a slow walk adds up.
        changed = cv2.absdiff(small, self._reference) > CHANGE
        self._reference[changed] = small[changed]
        self._age = np.where(changed, 0, np.minimum(self._age + 1, LAG + 1))
        due, self._since_full = self._since_full == 0, (self._since_full + 1) % FULL_SCAN_EVERY
        if due or not self._seen:  # until the first result is in, nothing is known
            return None
        moving = cv2.dilate((self._age <= LAG).astype(np.uint8), np.ones((3, 3), np.uint8))
        x, y, width, height, _ = cv2.connectedComponentsWithStats(moving)[2][1:].T
        return np.vstack([np.column_stack([x, y, x + width, y + height]) * block, *self._seen])

    def saw(self, candidates: Detections) -> None:
        """The result of the frame `LAG` back."""
        watched = candidates.boxes[candidates.scores >= self._watch_from]
        self._seen.append(scaled(watched, NEAR_LAST_SEEN))
