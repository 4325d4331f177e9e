"""What `--blur` hides in each frame of a video: objects are followed through their misses."""

from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np

from detector.core.arrays import Array
from detector.core.boxes import as_boxes
from detector.running.hiding import SURE, Cover
from detector.tracking.matching import Matcher, Observed

GAP_SECONDS = 1.0
HOLD_SECONDS = 0.4  # an object is hidden this long before its first sighting, and after its last
LEAST_RATE = 5  # frames a second: under it, a true object may be in one frame only
MATCH_BONUS = 10.0  # it takes a box a whole side away: to mix two objects up does no harm here
SPEED_OVER = 4  # sightings


@dataclass
class _Trail:
    steps: list[int] = field(default_factory=list)
    boxes: list[Array] = field(default_factory=list)
    real: bool = False

    def at(self, step: int, hold: int) -> list[Array]:
        """One box, if any, around all the places where it may be."""
        steps, boxes = self.steps, self.boxes
        if steps[0] <= step <= steps[-1]:
            around = (step - 1, step, step + 1)  # in case this frame's box is a poor one
            places = np.transpose([np.interp(around, steps, e) for e in np.transpose(boxes)])
        else:  # where it was last, and where it was heading
            back = min(SPEED_OVER, len(steps)) - 1
            end, inner = (0, back) if step < steps[0] else (-1, -1 - back)
            if abs(step - steps[end]) > hold:
                return []
            moved = (boxes[end] - boxes[inner]).reshape(2, 2).mean(axis=0)
            ahead = moved * (step - steps[end]) / (steps[end] - steps[inner] or 1)
            places = np.array([boxes[end], boxes[end] + np.tile(ahead, 2)])
        return [np.append(places[:, :2].min(axis=0), places[:, 2:].max(axis=0))]


class Follower:
    """It answers `delay` frames late. A weak box that no other frame has is a blip, and is dropped;
    but not from a live source, or when frames are far apart."""

    def __init__(self, rate: float, live: bool) -> None:
        self._hold, gap = (max(round(seconds * rate), 1) for seconds in (HOLD_SECONDS, GAP_SECONDS))
        self._gap, self._drops_blips = self._hold if live else gap, rate >= LEAST_RATE and not live
        self._rate, self._matcher = rate, Matcher((self._gap + 1.5) / rate, MATCH_BONUS, np.inf)
        self.delay = self._gap + 1
        self._trails: dict[int, _Trail] = {}
        self._held: deque[tuple[Cover, list[_Trail]]] = deque()
        self._step = 0

    def push(self, cover: Cover) -> list[Cover]:
        """Takes the next frame's cover. Returns those that are now final: without their blips, and
        with boxes for the objects that were missed."""
        found = cover.found
        ids = self._matcher.match(self._step / self._rate, Observed.plain(found))
        trails = [self._trails.setdefault(key, _Trail()) for key in ids.tolist()]
        for trail, box, score in zip(trails, found.boxes, found.scores, strict=True):
            trail.real |= bool(trail.steps) or score >= SURE or not self._drops_blips
            trail.steps.append(self._step)
            trail.boxes.append(box)
        self._held.append((cover, trails))
        self._step += 1
        return [self._release()] if len(self._held) > self.delay else []

    def flush(self) -> list[Cover]:
        self._drops_blips &= self._step > 2  # in so short a clip, nothing can be told from one
        return [self._release() for _ in range(len(self._held))]

    def _release(self) -> Cover:
        step = self._step - len(self._held)
        cover, trails = self._held.popleft()
        hidden = []
        for key, trail in list(self._trails.items()):
            hidden += trail.at(step, self._hold) if self._counts(trail) else []
            if trail.steps[-1] < step - self._gap:
                del self._trails[key]
            elif len(trail.steps) > SPEED_OVER and trail.steps[SPEED_OVER] < step:
                del trail.steps[0], trail.boxes[0]
        kept = np.array([self._counts(trail) for trail in trails], bool)
        return replace(cover, found=cover.found[kept], boxes=as_boxes(hidden))

    def _counts(self, trail: _Trail) -> bool:
        return trail.real or not self._drops_blips
