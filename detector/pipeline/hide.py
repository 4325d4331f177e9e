"""The steps of `--blur`: `follow` carries boxes through a clip's misses, and `hide` covers them."""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from detector.core.arrays import Array, Boxes
from detector.core.boxes import as_boxes, centres
from detector.core.detections import Detections
from detector.pipeline.edits import Edits
from detector.pipeline.frames import Canvas, FrameResult, Results, delayed
from detector.viz.covers import with_covers

if TYPE_CHECKING:
    from detector.pipeline.review import SourceReview

SURE = 0.5  # a box with this score is no mere guess
GAP_SECONDS = 1.0
HOLD_SECONDS = 0.4  # an object is hidden this long before its first sighting, and after its last
LEAST_RATE = 5  # frames a second: under it, a true object may be in one frame only
MATCH_BONUS = 4.0  # more follows wilder jumps, but also links guesses into patches that sweep about
SPEED_OVER, LEAST_FOR_SPEED = 4, 3  # sightings
BLIP_SECONDS = 0.12  # a guess must be in as many frames as fit in this time, and at least in two


@dataclass(frozen=True, eq=False)
class Cover:
    """What is to be hidden in one picture."""

    found: Detections
    """The detections that are hidden."""
    weak: Detections
    """The candidates that a reviewer should know of, those under the threshold included."""
    boxes: Boxes
    """All that is covered: the detections, or the user's own boxes, and in a clip their misses."""
    given: bool = False
    """The user chose the boxes."""
    trails: Array | None = None
    """In a clip, the number of the object that each of `boxes` follows."""

    def including(self, boxes: Boxes) -> "Cover":
        """Return a cover that also has these boxes, such as a track's boxes."""
        return replace(self, boxes=np.unique(np.vstack([self.boxes, boxes]), axis=0), trails=None)

    @property
    def sure(self) -> bool:
        """Whether it covers more than guesses."""
        return bool(len(self.boxes)) and (self.given or (self.found.scores >= SURE).any().item())


def hide(results: Results, style: str, review: "SourceReview | None", edits: Edits) -> Results:
    """Cover faces and people in each canvas. No later step sees the sharp pixels."""
    for result in results:
        canvas, result.canvas = result.canvas, None
        if canvas and result.cover:
            time = result.frame.time if result.frame else 0
            cover = edits.applied(result.cover, result.shown.boxes, time)
            result.canvas = Canvas(with_covers(canvas.pixels, cover.boxes, style), hidden=True)
            if review and result.frame:
                review.see(result.canvas.pixels, result.frame, cover, result.cover)
        yield result
    if review:
        review.end_stretch()


def follow(results: Results, follower: "Follower", drop_blips: bool) -> Results:
    """Make each frame's cover final. `drop_blips` takes blips out of the records too."""

    def push(result: FrameResult) -> list[Cover]:
        return follower.push(result.cover) if result.cover else []

    for result, cover in delayed(results, lambda each: each.cover, push, follower.flush):
        result.cover = cover
        if drop_blips and cover and result.record:
            result.record = replace(result.record, found=cover.found)
        yield result


@dataclass
class _Trail:
    """One object's sightings."""

    steps: list[int] = field(default_factory=list)
    boxes: list[Array] = field(default_factory=list)
    real: bool = False

    def at(self, step: int, hold: int) -> list[Array]:
        """Return one box around everywhere that it may be in this frame, or none."""
        steps, boxes = self.steps, self.boxes
        if steps[0] <= step <= steps[-1]:
            around = (step - 1, step, step + 1)  # in case this frame's box is a poor one
            likely = np.transpose([np.interp(around, steps, e) for e in np.transpose(boxes)])
        else:  # where it was last, and where it was heading
            end, near = (0, np.s_[:SPEED_OVER]) if step < steps[0] else (-1, np.s_[-SPEED_OVER:])
            if abs(step - steps[end]) > hold:
                return []
            ahead = _steady_speed(steps[near], boxes[near]) * (step - steps[end])
            likely = np.array([boxes[end], boxes[end] + np.tile(ahead, 2)])
        return [np.append(likely[:, :2].min(axis=0), likely[:, 2:].max(axis=0))]


def _steady_speed(steps: list[int], boxes: list[Array]) -> Array:
    """Return the x and y speed that all these sightings bear out: the least between any two.

    Guesses that flicker here and there can be taken for one fast object. Their speeds disagree.
    """
    if len(steps) < LEAST_FOR_SPEED:
        return np.zeros(2)
    speeds = np.diff(centres(np.array(boxes)), axis=0) / np.diff(steps)[:, None]
    return np.asarray(speeds.min(axis=0).clip(0) + speeds.max(axis=0).clip(None, 0))


class Follower:
    """It follows objects through their misses, and answers `delay` frames late.

    A weak box that few other frames have is a blip. It is dropped, but not from a live source, or
    when frames are far apart.
    """

    def __init__(self, rate: float, live: bool) -> None:
        from detector.tracking.matching import Matcher  # a run on photos needs no tracking

        self._hold, gap = (max(round(seconds * rate), 1) for seconds in (HOLD_SECONDS, GAP_SECONDS))
        self._gap, self._drops_blips = self._hold if live else gap, rate >= LEAST_RATE and not live
        self._rate, self._matcher = rate, Matcher((self._gap + 1.5) / rate, MATCH_BONUS, np.inf)
        self.delay, self._needed = self._gap + 1, max(round(BLIP_SECONDS * rate), 2)
        self._trails: dict[int, _Trail] = {}
        self._held: deque[tuple[Cover, list[_Trail]]] = deque()
        self._step = 0

    def push(self, cover: Cover) -> list[Cover]:
        """Take the next frame's cover. Return those that are now final: without their blips, and
        with boxes for the objects that were missed."""
        from detector.tracking.matching import Observed

        found = cover.found
        ids = self._matcher.match(self._step / self._rate, Observed.of([found]))
        trails = [self._trails.setdefault(key, _Trail()) for key in ids.tolist()]
        for trail, box, score in zip(trails, found.boxes, found.scores, strict=True):
            trail.steps.append(self._step)
            trail.boxes.append(box)
            trail.real |= len(trail.steps) >= self._needed or score >= SURE or not self._drops_blips
        self._held.append((cover, trails))
        self._step += 1
        return [self._release()] if len(self._held) > self.delay else []

    def flush(self) -> list[Cover]:
        # In a shorter clip, a true object cannot be told from a blip.
        self._drops_blips &= self._step > self._needed
        return [self._release() for _ in range(len(self._held))]

    def _release(self) -> Cover:
        step = self._step - len(self._held)
        cover, trails = self._held.popleft()
        hidden = dict[int, Array]()
        for key, trail in list(self._trails.items()):
            for box in trail.at(step, self._hold) if self._counts(trail) else ():
                hidden[key] = box
            if trail.steps[-1] < step - self._gap:
                del self._trails[key]
            elif len(trail.steps) > SPEED_OVER and trail.steps[SPEED_OVER] < step:
                del trail.steps[0], trail.boxes[0]
        kept = np.array([self._counts(trail) for trail in trails], bool)
        boxes, keys = as_boxes(list(hidden.values())), np.array(list(hidden), int)
        return replace(cover, found=cover.found[kept], boxes=boxes, trails=keys)

    def _counts(self, trail: _Trail) -> bool:
        return trail.real or not self._drops_blips
