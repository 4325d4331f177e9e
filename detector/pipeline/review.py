"""Helps the user to review what `--blur` hid: contact sheets, and lists of copies to look at."""

import heapq
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from detector.core.arrays import Array, Boxes, Pixels
from detector.core.boxes import as_boxes, scaled
from detector.core.errors import ItemError, counted
from detector.core.overlaps import greatest
from detector.core.progress import log
from detector.media.folders import is_image
from detector.media.frames import Frame
from detector.media.images import encode_image, read_preview, to_pixels
from detector.pipeline.hide import SURE, Cover
from detector.results.picture_folder import PictureFolder
from detector.viz.covers import MARGIN
from detector.viz.draw import fitted, sheet, with_boxes

SIDE, COLUMNS, ON_A_SHEET, MOST_SHEETS = 320, 6, 48, 10
LETTERS = 24  # of a name, from its end
FROM_A_CLIP, CLIP_SECONDS = 12, 2.0  # frames at most, and one from each stretch of this length
AMBER = 1

# A copy's rank is one of these, and a fraction that orders the copies of that kind.
ALL_HIDDEN, NOBODY_SEEN, ONLY_GUESSES, NEAR_MISSES, ONLY_NEAR_MISSES = range(5)
_REASONS = {
    NOBODY_SEEN: "nobody seen",
    ONLY_GUESSES: "only guesses",
    NEAR_MISSES: "some left in doubt",
    ONLY_NEAR_MISSES: "in doubt, none hidden",
}


@dataclass(frozen=True, order=True)
class ReviewRank:
    """How urgently a copy needs a look. The greater the rank, the sooner it is shown."""

    rank: float
    near_misses: Boxes = field(compare=False, default_factory=lambda: as_boxes([]))

    @staticmethod
    def of_frame(cover: Cover) -> "ReviewRank":
        """Most of a clip may be empty, so a frame is not ranked high for that alone."""
        weak = cover.weak
        left = weak[greatest(weak.boxes, scaled(cover.boxes, MARGIN), share=True) <= 0.8]
        if len(left):
            return ReviewRank(NEAR_MISSES + min(float(left.scores.max()), 0.999), left.boxes)
        least = float(cover.found.scores.min()) if len(cover.found) else 0.0
        return ReviewRank(min(1 - least, 0.999) if len(cover.boxes) else ALL_HIDDEN)


def _raised(rank: float, hid: bool, sure: bool) -> float:
    """Raise the rank if nothing, or nothing sure, is hidden anywhere in the copy."""
    if rank >= NEAR_MISSES:
        return rank if hid else ONLY_NEAR_MISSES + rank % 1
    return rank if sure else (ONLY_GUESSES if hid else NOBODY_SEEN) + rank


@dataclass(frozen=True, order=True)
class Tile:
    rank: float
    name: str
    jpeg: bytes

    @staticmethod
    def of(copy: Pixels, name: str, ranked: ReviewRank) -> "Tile":
        boxes = ranked.near_misses * SIDE / max(copy.shape[:2])
        marked = with_boxes(fitted(copy, SIDE), boxes, [""] * len(boxes), [AMBER] * len(boxes))
        short = name if len(name) <= LETTERS else f"\N{HORIZONTAL ELLIPSIS}{name[1 - LETTERS :]}"
        return Tile(ranked.rank, short, encode_image(marked, ".jpg", 92))

    @property
    def caption(self) -> str:
        reason = _REASONS.get(int(self.rank), f"lowest score {1 - self.rank:.2f}")
        return f"{self.name}: {reason}" if self.rank else self.name


class Review:
    """The review of one folder of hidden copies. It keeps only the tiles of highest rank."""

    def __init__(self, folder: PictureFolder, resumed: bool) -> None:
        self._folder, self._resumed = folder, resumed
        self._tiles, self._offered = list[Tile](), 0
        self._listed: dict[int, list[str]] = {kind: [] for kind in _REASONS}
        self._with_sound = list[str]()

    def add(self, source: str, copy: Path, tiles: list[Tile], sound: bool = False) -> None:
        """Note a copy that this run has written."""
        for tile in tiles:
            self._offer(tile)
        self._listed.get(int(max(tiles).rank), []).append(f"{source} -> {copy}")
        self._with_sound += [str(copy)] * sound

    def finish(self) -> None:
        """Write the sheets, which show earlier runs' copies too, and say what needs a look."""
        if not (self._tiles or self._resumed):
            return
        self._take_earlier()
        paths = [self._folder.save_sheet(encode_image(each, ".jpg")) for each in self._sheets()]
        some = f"the {len(self._tiles)} most doubtful of " * (self._offered > len(self._tiles))
        if paths:
            names = ", ".join(map(str, paths))
            log.info("Review %sthe copies, doubtful ones first: %s", some, names)
        look, listed = "Look at these copies before you share them", self._listed
        _say("Someone may be left visible in", look, listed[NEAR_MISSES])
        _say("Only faint guesses were hidden in", look, listed[ONLY_GUESSES])
        _say("Nothing was hidden in", look, listed[ONLY_NEAR_MISSES] + listed[NOBODY_SEEN])
        _say("The sound was kept in", "It can name people; --mute drops it", self._with_sound)

    def _offer(self, tile: Tile) -> None:
        self._offered += 1
        _keep_greatest(self._tiles, tile, ON_A_SHEET * MOST_SHEETS)

    def _take_earlier(self) -> None:
        stamps = self._folder.untouched.items()
        ranks = {path: stamp.rank for path, stamp in stamps if stamp.rank is not None}
        for path, rank in ranks.items() if self._resumed else ():
            self._listed.get(int(rank), []).append(str(path))
        shown = heapq.nlargest(ON_A_SHEET * MOST_SHEETS, ranks, ranks.__getitem__)
        self._offered += len(ranks) - len(shown)
        for path in shown:
            with suppress(ItemError):
                name = path.relative_to(self._folder.path).as_posix()
                self._offer(Tile.of(_first_picture(path), name, ReviewRank(ranks[path])))

    def _sheets(self) -> Iterator[Pixels]:
        tiles = sorted(self._tiles, key=lambda tile: (-tile.rank, tile.caption))
        for first in range(0, len(tiles), ON_A_SHEET):
            page = tiles[first : first + ON_A_SHEET]
            pictures = [to_pixels(Image.open(BytesIO(tile.jpeg))) for tile in page]
            yield sheet(pictures, [tile.caption for tile in page], COLUMNS)


def _keep_greatest(heap: list[Tile], item: Tile, most: int) -> None:
    (heapq.heappush if len(heap) < most else heapq.heappushpop)(heap, item)


def _first_picture(copy: Path) -> Pixels:
    if is_image(copy):
        return read_preview(copy, SIDE)
    from detector.media.clips import Replay  # PyAV is slow to import

    return Replay(copy, animation=False).frame(0).pixels


def _say(what: str, advice: str, copies: list[str]) -> None:
    if copies:
        lines = "\n".join(f"  {copy}" for copy in copies)
        log.warning("%s %s. %s:\n%s", what, counted(len(copies), "file"), advice, lines)


class Patches(NamedTuple):
    """What the models would have hidden in one frame, for the page of `--review`."""

    time: float
    size: tuple[int, int]
    boxes: Boxes
    trails: Array | None
    faces: Boxes
    """Those that are sure."""
    ranked: ReviewRank


def reason_for(rank: float) -> str:
    """Say why a copy of this rank needs a look. It is empty if all seems well."""
    return _REASONS.get(int(rank), "")


class SourceReview:
    """It chooses the frames of one source that most need a look. A photo has only one."""

    def __init__(self, name: str, timed: bool, photo: bool, keeps_patches: bool) -> None:
        self.patches: list[Patches] | None = [] if keeps_patches else None
        self._name, self._timed, self._photo = name, timed, photo
        self._until, self._hid, self._sure, self._tiles = -np.inf, False, False, list[Tile]()
        self._worst: tuple[Pixels, str, ReviewRank] | None = None

    def see(self, copy: Pixels, frame: Frame, cover: Cover, unedited: Cover) -> None:
        self._hid, self._sure = self._hid or bool(len(cover.boxes)), self._sure or cover.sure
        if not self._timed or frame.time >= self._until:
            self.end_stretch()
            self._until = frame.time + CLIP_SECONDS
        ranked = ReviewRank.of_frame(cover)
        if not (self._timed or self._photo):  # each page is judged as a photo is
            ranked = replace(ranked, rank=_raised(ranked.rank, bool(len(cover.boxes)), cover.sure))
        if self.patches is not None:
            found, where = unedited.found, (frame.time, frame.size, unedited.boxes, unedited.trails)
            faces = found.boxes[(found.scores >= SURE) & (found.labels == "face")]
            self.patches.append(Patches(*where, faces, ranked))
        if self._worst is None or ranked > self._worst[2]:
            when = f" {frame.time:.1f} s" if self._timed else f" page {frame.index + 1}"
            self._worst = copy, self._name + when * (not self._photo), ranked

    def end_stretch(self) -> None:
        """Make a tile of the worst frame since the last call."""
        if self._worst:
            _keep_greatest(self._tiles, Tile.of(*self._worst), FROM_A_CLIP)
        self._worst = None

    def tiles(self) -> list[Tile]:
        self.end_stretch()
        return [replace(t, rank=_raised(t.rank, self._hid, self._sure)) for t in self._tiles]
