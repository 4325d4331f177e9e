"""Stable ids, smoothed boxes and bridged gaps, from one frame's detections to the next's."""

from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np

from detector.core.arrays import Array
from detector.core.boxes import as_boxes, clip, iou
from detector.core.detections import Detections
from detector.results.records import Record

LEAST_IOU = 0.2
GAP_SECONDS = 1.0
POSITION_GAIN, SPEED_GAIN = 0.6, 0.2  # of an alpha-beta filter


@dataclass
class _Track:
    id: int
    kind: str
    box: Array
    score: float
    step: int
    speed: Array = field(default_factory=lambda: np.zeros(4))

    def expected(self, step: int) -> Array:
        return np.asarray(self.box + self.speed * (step - self.step))


class Tracker:
    """Bridges gaps of up to `gap` records. To fill one with boxes it must hold records back;
    with `fill` off it answers at once, and only the id crosses the gap."""

    def __init__(self, gap: int, fill: bool = True) -> None:
        self.count = 0
        self._gap, self._delay = gap, gap if fill else 0
        self._tracks: list[_Track] = []
        self._held: deque[Record] = deque()
        self._step = 0

    def push(self, record: Record) -> list[Record]:
        """Takes the next record; returns those that are now final."""
        self._step += 1
        self._tracks = [t for t in self._tracks if self._step - t.step <= self._gap + 1]
        found = record.found
        kinds = (found.labels if found.detected_as is None else found.detected_as).tolist()
        matches, tracks = self._match(found.boxes, kinds), []
        for row, box in enumerate(found.boxes.round(2)):
            if track := matches.get(row):
                self._advance(track, box, found[row])
            else:
                self.count += 1
                track = _Track(self.count, kinds[row], box, found.scores[row], self._step)
                self._tracks.append(track)
            tracks.append(track)
        smooth = clip(as_boxes([track.box for track in tracks]), record.width, record.height)
        found = found.with_columns(boxes=smooth, ids=[track.id for track in tracks])
        self._held.append(replace(record, found=found))
        return [self._held.popleft()] if len(self._held) > self._delay else []

    def flush(self) -> list[Record]:
        return [self._held.popleft() for _ in range(len(self._held))]

    def _match(self, boxes: Array, kinds: list[str]) -> dict[int, _Track]:
        """Greedily, by overlap with where each track is expected or was last."""
        expected = as_boxes([track.expected(self._step) for track in self._tracks])
        overlaps = np.maximum(
            iou(boxes, expected), 0.9 * iou(boxes, as_boxes([t.box for t in self._tracks]))
        )
        rows, cols = np.nonzero(overlaps >= LEAST_IOU)
        matches: dict[int, _Track] = {}
        taken = set()
        for i in np.argsort(-overlaps[rows, cols], kind="stable"):
            row, track = int(rows[i]), self._tracks[cols[i]]
            if row not in matches and track.id not in taken and track.kind == kinds[row]:
                matches[row] = track
                taken.add(track.id)
        return matches

    def _advance(self, track: _Track, box: Array, seen: Detections) -> None:
        steps, before, expected = self._step - track.step, track.box, track.expected(self._step)
        gain = POSITION_GAIN if steps == 1 else 1.0  # after a gap, the forecast is stale
        surprise = box - expected
        track.box = expected + gain * surprise
        if (track.box[2:] <= track.box[:2]).any():
            track.box = box
        track.speed = track.speed + SPEED_GAIN * np.tile(surprise[:2] + surprise[2:], 2) / 2 / steps
        for back in range(1, min(steps, len(self._held) + 1)):
            held = self._held[-back]
            between = clip(
                (track.box + (before - track.box) * back / steps)[None], held.width, held.height
            )
            bridge = seen.with_columns(
                boxes=between,
                scores=[min(seen.scores[0], track.score)],
                ids=[track.id],
                bridged=[True],
            )
            self._held[-back] = replace(held, found=held.found + bridge)
        track.step, track.score = self._step, seen.scores[0]
