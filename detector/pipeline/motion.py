"""`--motion`: chooses the parts of a fixed camera's frame that are worth scanning."""

from collections import deque

import cv2
import numpy as np

from detector.core.arrays import Array, Boxes, Pixels
from detector.core.boxes import areas, as_boxes, scaled, sizes
from detector.core.detections import Detections
from detector.core.jit import kernel, small_kernel
from detector.core.overlaps import shared_areas
from detector.pipeline.detect import Query

FULL_SCAN_EVERY = 50  # frames
LAG = 4  # frames under way at once; fixed, so that the thread count cannot change the result
CHANGE = 20  # grey levels, in the mean of a block
FEWEST_BLOCKS = 4  # a smaller change is noise, or a gesture of someone who is already watched
BLOCKS_PER_OBJECT = 8  # down the smallest object
NEAR_LAST_SEEN = 0.4  # of a box: how far its centre may have moved unseen
WITHIN_SEEN = 1.3  # of a box: a change inside this is that object moving
RESIZED = 1.3  # how many times larger or smaller it may have become
LARGEST_MOVER = 8  # times the side of a change: the tallest object that may have made it
SMALLEST_MOVER = 0.5  # of a change's height: a shorter object in it is one of several
EVERY_SCALE_EVERY = 4  # frames: how often such objects are looked for, until they are seen
WATCH_SHARE = 0.5  # of the threshold: weaker candidates are watched too, as they may rise over it
LIGHT_WORK = 30  # squares of the shortest object's height, with margins: a few milliseconds


class Motion:
    """It follows a fixed camera's frames, and says where in each something may have changed."""

    lag, share = LAG, WATCH_SHARE

    def __init__(self, min_size: float) -> None:
        self._min_size = min_size
        self._block = max(round(min_size / BLOCKS_PER_OBJECT), 2)
        self._reference: Array | None = None
        self._age: Array = np.zeros((0, 0), np.uint8)
        self._seen: deque[Boxes] = deque(maxlen=LAG)
        self._since_full = 0

    def query(self, grey: Pixels) -> Query:
        """Say where, and from what size, to look in this frame."""
        block = self._block
        small = _block_means(np.array(grey, order="C"), block)
        if self._reference is None or self._reference.shape != small.shape:
            self._reference, self._age = small, np.full(small.shape, LAG + 1, np.uint8)
            self._since_full = 0
        moved = _note_changes(small, self._reference, self._age)
        due, self._since_full = self._since_full == 0, (self._since_full + 1) % FULL_SCAN_EVERY
        if due or not self._seen:  # until the first result is in, nothing is known
            return Query()
        seen = np.concatenate(self._seen)
        heights = sizes(seen)[:, 1:] * (1 / RESIZED, RESIZED)
        regions = np.hstack([scaled(seen, NEAR_LAST_SEEN), heights])
        if moved >= FEWEST_BLOCKS:
            regions = np.vstack([regions, self._around_changes(seen)])
        least = np.maximum(regions[:, 4:5], self._min_size)
        work = (sizes(regions[:, :4]) / least + 1).prod(axis=1).sum()
        return Query(regions, light=bool(work < LIGHT_WORK))

    def saw(self, watched: Detections) -> None:
        """Take the result of the frame that is `LAG` frames back."""
        self._seen.append(watched.boxes)

    def _around_changes(self, seen: Boxes) -> Array:
        """Return regions for the changes that are more than a known object stirring."""
        blobs = self._blobs()
        rows, cols, shared = shared_areas(blobs, scaled(seen, WITHIN_SEEN))
        fresh = np.bincount(rows[shared > 0.9 * areas(blobs)[rows]], minlength=len(blobs)) == 0
        least, most = np.zeros(len(blobs)), sizes(blobs).max(axis=1) * LARGEST_MOVER
        if self._since_full % EVERY_SCALE_EVERY:
            least = sizes(blobs)[:, 1] * SMALLEST_MOVER
            np.minimum.at(least, rows[shared > 0], sizes(seen)[cols[shared > 0], 1] / RESIZED)
        return np.asarray(np.column_stack([blobs, least, most])[fresh])

    def _blobs(self) -> Boxes:
        moving = (self._age <= LAG).view(np.uint8)
        _, blob, extents, _ = cv2.connectedComponentsWithStats(cv2.dilate(moving, np.ones((3, 3))))
        large = np.bincount(blob[moving > 0], minlength=len(extents)) >= FEWEST_BLOCKS
        x, y, width, height, _ = extents[large].T
        return as_boxes(
            np.column_stack([x + 1, y + 1, x + width - 1, y + height - 1]) * self._block
        )


@kernel
def _block_means(grey: Pixels, block: int) -> Array:
    """Return the mean of each whole block."""
    means = np.empty((len(grey) // block, grey.shape[1] // block), np.float32)
    columns = np.empty(grey.shape[1], np.uint32)
    for row in range(len(means)):
        columns.fill(0)
        for y in range(row * block, (row + 1) * block):
            line = grey[y]
            for x in range(len(columns)):
                columns[x] += line[x]
        for col in range(means.shape[1]):
            total = 0
            for k in range(block):
                total += columns[np.uintp(col * block + k)]
            means[row, col] = total / (block * block)
    return means


@small_kernel
def _note_changes(means: Array, reference: Array, age: Array) -> int:
    """Update each block's `reference` and `age` in frames. Return how many changed lately.

    The reference is the block as it last changed, not as it was last frame: a slow walk adds up.
    """
    new, old, frames = means.reshape(-1), reference.reshape(-1), age.reshape(-1)
    counts = np.zeros(513, np.intp)
    for i in range(len(new)):
        counts[int(min(max(new[i] - old[i] + 256.5, 0.0), 512.0))] += 1
    median, below = 0, counts[0]
    while 2 * below < len(new):
        median += 1
        below += counts[median]
    exposure, recent = np.float32(median - 256), 0  # the camera's own adjustment moves every block
    for i in range(len(new)):
        changed = abs(new[i] - old[i] - exposure) > CHANGE
        old[i] = new[i] if changed else old[i] + exposure
        frames[i] = 0 if changed else min(frames[i] + 1, LAG + 1)
        recent += frames[i] <= LAG
    return recent
