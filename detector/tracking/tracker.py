"""The tracker, which turns each frame's detections into tracks.

Detections are matched into tracklets, and tracklets are joined across gaps. Tracks that are too
short to be real are dropped. The rest get ids, smooth boxes, and the class that each mostly has.
"""

import math
from collections import deque
from dataclasses import replace
from statistics import median
from typing import Any

from detector.core.boxes import as_boxes, clip
from detector.core.detections import ABSENT, NO_ID, Detections
from detector.core.errors import require_chance
from detector.media.images import ImageLike, to_pixels
from detector.results.records import UNKNOWN_SIDE, Record, require_frame
from detector.tracking.matching import Matcher, Observed
from detector.tracking.tracks import Sighting, Track, best_joins

# The longest occlusion is the longer of this many seconds and this many steps between frames.
# Longer gaps keep more ids, but join more strangers and delay the answer.
GAP_SECONDS, GAP_STEPS = 4.0, 2.5
# A new tracklet is watched for this long before it is joined to an old one. A longer wait makes
# surer joins, but delays the answer.
SETTLE_SECONDS = 1.5
BATCH_SECONDS = 0.5  # A file's tracks are joined this often. Larger batches are quicker, but later.
# A track is confirmed by as many strong sightings as fit in this time, within these limits. More
# would drop more false tracks, but also more brief true ones.
CONFIRM_SECONDS, CONFIRM_SIGHTINGS = 0.25, (2, 5)
SPARSE_SECONDS = 1.0  # If frames are further apart than this, a true object may be in only one.
_LABEL_COLUMNS = ("labels", "class_ids", "detected_as", "class_scores")


def longest_gap(step: float) -> float:
    """Return the seconds for which an object may be unseen, if frames are `step` s apart."""
    return max(GAP_SECONDS, GAP_STEPS * step)


class Tracker:
    """A tracker gives each object an id that stays the same from frame to frame.

    With a `threshold`, detections under it only continue tracks, which holds them through poor
    frames; then give it all of a model's candidates. Without one, any detection can start a track.

    >>> tracker = detector.Tracker()
    >>> for time, frame in frames:
    ...     found = tracker.update(model.detect(frame), time, frame)
    >>> found.ids.tolist()
    [1]
    """

    def __init__(self, threshold: float | None = None) -> None:
        require_chance(threshold or 0, "threshold")
        self.count = 0
        """The number of ids that it has given out."""
        self._threshold, self._live, self._matcher = threshold, True, Matcher()
        self._tracks: dict[int, Track] = {}
        """The tracks, by the number of their latest tracklet."""
        self._held: deque[tuple[float, Record]] = deque()
        self._steps: deque[float] = deque(maxlen=9)
        self._time = self._due = -math.inf

    @staticmethod
    def looking_ahead() -> "Tracker":
        """Make a tracker for a file, to use with `push` and `flush`.

        It answers some seconds late, and so can fill gaps with boxes, and report a track from its
        very start.
        """
        tracker = Tracker()
        tracker._live = False
        return tracker

    def update(self, found: Detections, time: float, image: ImageLike | None = None) -> Detections:
        """Take one frame's detections, and return its tracked objects with their `ids`.

        `time` is in seconds, and must rise. With the frame's `image`, objects are also told apart
        by colour. A new object is reported once it has been seen for about a quarter of a second.
        """
        require_frame(found, time, self._time)
        pixels = None if image is None else to_pixels(image)
        height, width = (UNKNOWN_SIDE,) * 2 if pixels is None else pixels.shape[:2]
        seen = Observed.of([found], [self._threshold or 0], pixels)
        return self.push(Record("", width, height, found, None, float(time)), seen)[0].found

    def push(self, record: Record, seen: Observed) -> list[Record]:
        """Take the next record, which is later than the last. Return those that are now final."""
        assert record.time is not None
        if self._time > -math.inf:
            self._steps.append(record.time - self._time)
        self._time = now = record.time
        seen = seen.without_duplicates()
        self._note(seen, self._matcher.match(now, seen).tolist())
        self._held.append((now, record))
        if now < self._due:
            return []
        self._due = now + (0 if self._live else BATCH_SECONDS)
        settled, needed = now - SETTLE_SECONDS, self._needed()
        sure = needed if self._live else math.inf
        self._join([t for t in self._unsettled() if t.born <= settled or t.evidence >= sure])
        final = settled - self._gap()  # no join reaches back further
        records = self._release(now if self._live else final, needed)
        self._forget(final)
        return records

    def flush(self) -> list[Record]:
        """Return all the records that it still holds."""
        if not self._held:
            return []
        self._join(self._unsettled())
        # In a clip of a few frames, even a true track has too few sightings to be confirmed.
        return self._release(math.inf, min(self._needed(), (len(self._steps) + 2) // 2))

    def _step(self) -> float:
        return median(self._steps or [0.0])

    def _gap(self) -> float:
        return longest_gap(self._step())

    def _needed(self) -> int:
        """Return the number of strong sightings that confirm a track at this frame rate."""
        least, most = CONFIRM_SIGHTINGS
        if (step := self._step()) > SPARSE_SECONDS:
            return 1
        return max(math.ceil(CONFIRM_SECONDS / max(step, CONFIRM_SECONDS / most)), least)

    def _unsettled(self) -> list[Track]:
        return [track for track in self._tracks.values() if not track.settled]

    def _note(self, seen: Observed, numbers: list[int]) -> None:
        """Add each matched detection to the track of its tracklet."""
        if not (rows := [row for row, number in enumerate(numbers) if number != NO_ID]):
            return
        found, reliability, kinds = seen.found, seen.reliability.tolist(), seen.kinds.tolist()
        boxes, scores, strengths = (a.tolist() for a in (found.boxes, found.scores, seen.strengths))
        columns = {n: c.tolist() for n in _LABEL_COLUMNS if (c := getattr(found, n)) is not None}
        for row in rows:
            if (number := numbers[row]) not in self._tracks:
                self._tracks[number] = Track(kinds[row], self._time, number)
            track, strong = self._tracks[number], strengths[row] >= 1
            extra = {n: c[row] for n, c in columns.items()} if strong else track.sightings[-1].extra
            sighting = Sighting(self._time, boxes[row], scores[row], strong, extra)
            track.add(sighting, seen.appearances[row], reliability[row])

    def _join(self, due: list[Track]) -> None:
        """Join the `due` tracks to lost ones. Younger tracks compete, but are not joined yet."""
        if not due:
            return
        size = self._held[-1][1].width, self._held[-1][1].height
        pairs = best_joins(list(self._tracks.values()), self._unsettled(), self._gap(), size)
        for track in due:
            track.settled = True
        for tail, head in sorted(pairs, key=lambda pair: -pair[1].born):
            if head.settled:
                self._matcher.end(tail.tracklet)
                self._tracks[head.tracklet] = self._tracks.pop(tail.tracklet)
                tail.absorb(head)

    def _release(self, until: float, needed: int) -> list[Record]:
        """Return the held records up to the time `until`, with their confirmed tracks."""
        batch = []
        while self._held and self._held[0][0] <= until:
            batch.append(self._held.popleft())
        if not batch:
            return []
        times, rows = [time for time, _ in batch], [list[dict[str, Any]]() for _ in batch]
        for track in sorted(self._tracks.values(), key=lambda track: track.born):
            if track.evidence >= needed or track.id != NO_ID:
                self._report(track, times, rows)
        return [_with_rows(record, ours) for (_, record), ours in zip(batch, rows, strict=True)]

    def _forget(self, before: float) -> None:
        for number, track in list(self._tracks.items()):
            track.forget_before(before)
            if track.sightings[-1].time < before:
                self._matcher.end(number)
                del self._tracks[number]

    def _report(self, track: Track, times: list[float], rows: list[list[dict[str, Any]]]) -> None:
        """Add the track's row to each frame that it spans, and give it an id if it has none."""
        within = [k for k, t in enumerate(times) if track.born <= t <= track.sightings[-1].time]
        if not within:
            return
        if track.id == NO_ID:
            track.id = self.count = self.count + 1
        label, class_id = track.votes.most_common(1)[0][0]
        for k, box in zip(within, track.path([times[k] for k in within]), strict=True):
            at = track.sightings[index := track.index(times[k])]
            row = at.extra | {"boxes": box, "scores": at.score, "ids": track.id}
            if (called := at.extra["labels"]) != label:
                row |= {"labels": label, "class_ids": class_id, "frame_labels": called}
            if at.time > times[k]:
                row |= {"scores": min(at.score, track.sightings[index - 1].score), "bridged": True}
            rows[k].append(row)


def _with_rows(record: Record, rows: list[dict[str, Any]]) -> Record:
    rows.sort(key=lambda row: -row["scores"])
    names = {"boxes", "scores", "labels", "class_ids", "ids", "bridged"}.union(*rows)
    columns: dict[str, Any] = {n: [row.get(n, ABSENT.get(n)) for row in rows] for n in names}
    columns["boxes"] = clip(as_boxes(columns["boxes"]), record.width, record.height)
    return replace(record, found=Detections(**columns))
