"""For a fixed camera: which parts of a frame are worth scanning."""

from collections import deque

import cv2
import numpy as np

from detector.core.arrays import Array, Boxes, Pixels
from detector.core.boxes import covered, scaled, sizes
from detector.core.detections import Detections
from detector.running.search import Query

FULL_SCAN_EVERY = 50  # frames
LAG = 4  # frames under way at once; fixed, so that the thread count cannot change the result
CHANGE = 20  # grey levels, in the mean of a block
FEWEST_BLOCKS = 4  # a smaller change is noise, or a gesture of someone who is already watched
BLOCKS_PER_OBJECT = 8  # down the smallest object
NEAR_LAST_SEEN = 0.4  # of a box: how far its centre may have moved unseen
WITHIN_SEEN = 1.3  # of a box: a change inside this is that object moving
SHRINK = 0.6  # of a box: how small it may have become
WATCH_SHARE = 0.3  # of the threshold: weaker candidates are watched too, as they may rise over it


class Motion:
    def __init__(self, min_size: float, threshold: float) -> None:
        self._block = max(round(min_size / BLOCKS_PER_OBJECT), 2)
        self._watch_from = WATCH_SHARE * threshold
        self._reference: Array | None = None
        self._age: Array = np.zeros((0, 0), np.int32)
        self._seen: deque[Boxes] = deque(maxlen=LAG)
        self._since_full = 0

    def query(self, grey: Pixels) -> Query:
        """Where, and from what size, to look in this frame."""
        block = self._block
        rows, cols = max(len(grey) // block, 1), max(grey.shape[1] // block, 1)
        whole_blocks = np.ascontiguousarray(grey[: rows * block, : cols * block])
        small = cv2.resize(whole_blocks, (cols, rows), interpolation=cv2.INTER_AREA).astype(float)
        if self._reference is None or self._reference.shape != small.shape:
            self._reference, self._age = small, np.full(small.shape, LAG + 1, np.int32)
            self._since_full = 0
        # Against the block as it last changed, not as it was last frame: a slow walk adds up.
        difference = small - self._reference
        exposure = np.median(difference)  # the camera's own adjustment moves every block
        self._reference += exposure
        changed = np.abs(difference - exposure) > CHANGE
        self._reference[changed] = small[changed]
        self._age = np.where(changed, 0, np.minimum(self._age + 1, LAG + 1))
        due, self._since_full = self._since_full == 0, (self._since_full + 1) % FULL_SCAN_EVERY
        if due or not self._seen:  # until the first result is in, nothing is known
            return Query()
        moving = (self._age <= LAG).astype(np.uint8)
        _, blob, extents, _ = cv2.connectedComponentsWithStats(cv2.dilate(moving, np.ones((3, 3))))
        large = np.bincount(blob[moving > 0], minlength=len(extents)) >= FEWEST_BLOCKS
        x, y, width, height, _ = extents[large].T
        blobs = np.column_stack([x + 1, y + 1, x + width - 1, y + height - 1]) * float(block)
        seen = np.vstack(self._seen)
        near = scaled(seen, NEAR_LAST_SEEN)
        fresh = blobs[~(covered(blobs, scaled(seen, WITHIN_SEEN)) > 0.9).any(axis=1)]
        if len(fresh) or not len(seen):
            return Query(np.vstack([blobs, near]))
        # All that moves is already known, so the costly small scales have nothing to add.
        return Query(np.vstack([blobs, near]), least_height=SHRINK * sizes(seen)[:, 1].min())

    def saw(self, candidates: Detections) -> None:
        """The result of the frame `LAG` back."""
        self._seen.append(candidates.boxes[candidates.scores >= self._watch_from])
