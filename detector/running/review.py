"""Contact sheets of the copies that `--blur` made, with the doubtful ones first."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from io import BytesIO

import numpy as np
from PIL import Image

from detector.core.arrays import Boxes, Pixels
from detector.core.boxes import scaled
from detector.core.detections import Detections
from detector.core.overlaps import greatest
from detector.media.images import encode_image, to_pixels
from detector.results.records import Record
from detector.viz.covers import MARGIN
from detector.viz.draw import fitted, sheet, with_boxes

SIDE, COLUMNS, ON_A_SHEET, MOST_SHEETS = 320, 6, 48, 10
LETTERS = 24  # of a name, from its end
FROM_A_CLIP, CLIP_SECONDS = 12, 2.0  # frames at most, and one from each stretch of this length
NEAR_MISS = 0.25  # of the threshold
AMBER = 1


@dataclass(frozen=True, order=True)
class Doubt:
    """Why a copy needs a look. The greater, the sooner."""

    rank: float
    reason: str = field(compare=False)
    near_misses: Boxes = field(compare=False)

    @staticmethod
    def of(weak: Detections, found: Detections, hidden: Boxes) -> "Doubt":
        """`weak` has the candidates from `NEAR_MISS`."""
        left = weak[greatest(weak.boxes, scaled(hidden, MARGIN), share=True) <= 0.8]
        worst = float(left.scores.max(initial=0))
        if not len(hidden):
            return Doubt(2 + worst, "nothing hidden", left.boxes)
        if len(left):
            return Doubt(1 + worst, f"{len(left)} left in doubt", left.boxes)
        least = float(found.scores.min()) if len(found) else 0.0
        return Doubt(1 - least, f"lowest score {least:.2f}", left.boxes)


@dataclass(frozen=True, order=True)
class Tile:
    rank: float
    caption: str
    jpeg: bytes

    @staticmethod
    def of(copy: Pixels, name: str, doubt: Doubt) -> "Tile":
        boxes = doubt.near_misses * SIDE / max(copy.shape[:2])
        marked = with_boxes(fitted(copy, SIDE), boxes, [""] * len(boxes), [AMBER] * len(boxes))
        short = name if len(name) <= LETTERS else f"\N{HORIZONTAL ELLIPSIS}{name[1 - LETTERS :]}"
        return Tile(doubt.rank, f"{short}: {doubt.reason}", encode_image(marked, ".jpg", 92))


class Review:
    """It keeps the `most` doubtful tiles, so its memory does not grow."""

    def __init__(self, most: int = ON_A_SHEET * MOST_SHEETS) -> None:
        self.tiles: list[Tile] = []
        self.offered, self._most = 0, most

    def add(self, tile: Tile) -> None:
        self.offered += 1
        (heapq.heappush if len(self.tiles) < self._most else heapq.heappushpop)(self.tiles, tile)

    def sheets(self) -> Iterator[Pixels]:
        tiles = sorted(self.tiles, key=lambda tile: (-tile.rank, tile.caption))
        for first in range(0, len(tiles), ON_A_SHEET):
            page = tiles[first : first + ON_A_SHEET]
            pictures = [to_pixels(Image.open(BytesIO(tile.jpeg))) for tile in page]
            yield sheet(pictures, [tile.caption for tile in page], COLUMNS)


class ClipReview:
    """Chooses among a clip's frames. Most of a clip may be empty, so that is no cause for doubt,
    unless all of it is."""

    def __init__(self, name: str) -> None:
        self._name, self._until, self._review = name, -np.inf, Review(FROM_A_CLIP)
        self._worst: tuple[Pixels, str, Doubt] | None = None

    def see(self, copy: Pixels, record: Record, doubt: Doubt, hid: bool) -> None:
        time = record.time
        if time is None or time >= self._until:
            self._keep_worst()
            self._until = (time or 0) + CLIP_SECONDS
        if not hid and time is not None:
            doubt = replace(doubt, rank=doubt.rank - (1 if len(doubt.near_misses) else 2))
        if self._worst is None or doubt > self._worst[2]:
            place = f"page {(record.frame or 0) + 1}" if time is None else f"{time:.1f} s"
            self._worst = copy, f"{self._name} {place}", doubt

    def finish(self, hid: bool) -> list[Tile]:
        self._keep_worst()
        return [tile if hid else replace(tile, rank=2 + tile.rank) for tile in self._review.tiles]

    def _keep_worst(self) -> None:
        if self._worst:
            self._review.add(Tile.of(*self._worst))
        self._worst = None
