"""Scanning a video. This thread decodes, the workers scan, and one more thread encodes."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

from detector.core.arrays import Pixels
from detector.core.detections import Detections
from detector.core.errors import ItemError
from detector.core.parallel import Workers
from detector.core.progress import progress
from detector.media.clips import FrameReader, HeldFrame, Replay, open_clip
from detector.media.feed import SEGMENT_SLACK, keeping_up, lasting
from detector.media.frames import Clip, Frame, Outage
from detector.media.sources import Source, Target
from detector.results.records import Record
from detector.running import motion
from detector.running.events import Event, Outcome
from detector.running.following import Follower
from detector.running.hiding import Cover
from detector.running.options import RunOptions
from detector.running.outputs import Outputs
from detector.running.playback import Playback, Shot
from detector.running.search import Query, Search
from detector.tracking.matching import Observed
from detector.tracking.tracker import Tracker

MOST_HELD = 32  # frames. A file whose records come later than that is decoded a second time
BURST = 24

T = TypeVar("T")
F = TypeVar("F", bound=Frame | Outage)
Shots = Iterator[Shot | Outage]


def scan_clip(
    source: Source, animation: bool, search: Search, outputs: Outputs, workers: Workers
) -> Iterator[Event]:
    outcome = Outcome(source.shown, frames=0)
    target = source.target
    try:
        with ExitStack() as stack:
            clip = open_clip(target, animation)
            if not clip.live:  # or its reader closes it
                stack.callback(clip.close)
            whole = target.absolute() if isinstance(target, Path) else target
            yield from _Pipeline(
                clip, (whole, animation), source, search, outputs, workers, outcome, stack
            ).run()
    except ItemError as error:
        named = outcome.source in str(error)
        outcome.error = str(error) if named else f"{outcome.source}: {error}"
    yield outcome


def chosen(frames: Iterable[F], options: RunOptions, outcome: Outcome) -> Iterator[F]:
    """A failure is noted and ends the frames, so that those under way are still written."""
    try:
        for frame in frames:
            if frame.time >= options.end:
                return
            if frame.time >= options.start or not options.start:
                yield frame
    except ItemError as error:
        outcome.error = str(error)


def tracked(shots: Shots, live: bool, outcome: Outcome) -> Shots:
    tracker = Tracker(live)

    def push(shot: Shot) -> list[Record]:
        return tracker.push(shot.record, shot.observed or Observed.plain(shot.record.found))

    def final(shot: Shot, record: Record) -> Shot:
        outcome.tracks = tracker.count
        return replace(shot, record=record)

    return _delayed(shots if live else _in_bursts(shots), push, tracker.flush, final)


def _in_bursts(shots: Shots) -> Shots:
    """A scan empties the CPU's caches. Between each two, the tracker takes twice as long."""
    while burst := list(islice(shots, BURST)):
        yield from burst


def _delayed(
    shots: Shots,
    push: Callable[[Shot], list[T]],
    flush: Callable[[], list[T]],
    final: Callable[[Shot, T], Shot],
) -> Shots:
    """Through something that answers late, but in order."""
    held: deque[Shot] = deque()
    for shot in shots:
        if isinstance(shot, Outage):
            yield shot
            continue
        held.append(shot)
        yield from (final(held.popleft(), answer) for answer in push(shot))
    yield from (final(held.popleft(), answer) for answer in flush())


class _Scanned(NamedTuple):
    candidates: list[Detections]
    record: Record
    observed: Observed | None = None
    cover: Cover | None = None


@dataclass(frozen=True)
class _Scanner:
    search: Search
    track: bool
    blur: bool

    def __call__(self, job: tuple[Pixels, Query] | None) -> _Scanned | None:
        if job is None:
            return None
        search, pixels = self.search, job[0]
        record = search.record("", pixels, candidates := search.candidates(*job))
        observed = search.observed(pixels, candidates, record) if self.track else None
        cover = search.cover(*job, candidates, record.found) if self.blur else None
        return _Scanned(candidates, record, observed, cover)


def _drained(frames: deque[Frame]) -> Iterator[Frame]:
    while frames:
        yield frames.popleft()


@dataclass
class _Pipeline:
    clip: Clip
    opening: tuple[Target, bool]
    """The arguments with which `open_clip` opens it again."""
    source: Source
    search: Search
    outputs: Outputs
    workers: Workers
    outcome: Outcome
    stack: ExitStack

    def __post_init__(self) -> None:
        options, target = self.outputs.options, self.source.target
        if not self.clip.timed:
            options = replace(options, every=1, start=0, end=math.inf, motion=False)
        self.tracks = options.track and self.clip.timed
        self.options, self.draws = options, bool(options.out or options.show)
        again = not self.clip.live and (isinstance(target, str) or os.path.isfile(target))
        self.reopen = partial(open_clip, *self.opening)
        self.replay = Replay(*self.opening) if again else None
        follows = options.blur and self.clip.timed
        self.follower = Follower(float(self.clip.rate), self.clip.live) if follows else None
        # The tracker holds seconds of records back. To decode twice costs less than to hold frames.
        late = self.tracks or (self.follower and self.follower.delay > MOST_HELD)
        self.holds = not (late and again)
        self.held: deque[Frame] = deque()

    def run(self) -> Iterator[Event]:
        clip, options = self.clip, self.options
        shots = self._scanned(chosen(self._frames(), options, self.outcome))
        if self.follower:
            shots = self._followed(shots, self.follower)
        if self.tracks:
            shots = tracked(shots, clip.live, self.outcome)
        frames = _drained(self.held)
        if not self.holds and (self.draws or options.crops):
            clip = self.stack.enter_context(closing(self.reopen()))
            frames = chosen(clip.frames(), options, self.outcome)
        playback = Playback(self.source, clip, self.outputs, self.outcome, self.stack)
        return playback.play(shots, frames)

    def _frames(self) -> Iterable[Frame | Outage]:
        frames: Iterable[Frame | Outage] = self.clip.frames()
        if self.clip.live:
            feed = lasting(self.clip, self.reopen, self.options.retry)
            feed = keeping_up(feed, self.clip.name, SEGMENT_SLACK * self.clip.segmented)
            frames = self.stack.enter_context(closing(feed))
        return progress(frames, self.source.name.name, self.clip.length)

    def _scanned(self, frames: Iterator[Frame | Outage]) -> Shots:
        options, live = self.options, self.clip.live
        smallest = options.min_size or min(model.min_size for model in self.search.models)
        watcher = motion.Motion(smallest) if options.motion else None
        # To resume, frames that are done are scanned again only if later ones depend on them.
        done = self.outputs.journal.last_frame(self.source.target)
        first = 0 if options.track or options.motion or self.draws else done + 1
        waiting: deque[tuple[Frame | Outage, bool]] = deque()

        def jobs() -> Iterator[tuple[Pixels, Query] | None]:
            due = 0
            for frame in frames:
                if isinstance(frame, Outage):
                    waiting.append((frame, False))
                    yield None
                    continue
                if wanted := frame.index >= due:
                    due = frame.index + options.every
                if frame.index < first or not (wanted or (self.draws and self.holds)):
                    continue
                query = watcher.query(frame.brightness()) if watcher and wanted else Query()
                if live and not query.light:
                    query = replace(query, threads=self.workers.count)
                waiting.append((frame, wanted))
                busy = wanted and (query.regions is None or len(query.regions))
                yield (frame.pixels, query) if busy else None

        nothing, connection = [Detections()] * len(self.search.models), 0
        ahead = 1 if live else motion.LAG if watcher else 0
        for result in self.workers.map(
            _Scanner(self.search, self.tracks, options.blur), jobs(), ahead, lambda job: job is None
        ):
            frame, wanted = waiting.popleft()
            if isinstance(frame, Outage):
                yield frame
                continue
            if self.holds:
                self.held.append(frame)
            if not wanted:
                continue
            result = result or _Scanned(nothing, Record("", *frame.size, Detections()))
            candidates, record, observed, cover = result
            record = replace(
                record,
                source=self.outcome.source,
                frame=frame.index,
                time=frame.time if self.clip.timed else None,
                clock=frame.clock,
                gap=frame.connection != connection,
            )
            connection = frame.connection
            if watcher:
                watcher.saw(self.search.passing(candidates, motion.WATCH_SHARE))
            yield Shot(record, self._reader(frame), observed, cover)

    def _reader(self, frame: Frame) -> Callable[[], Pixels]:
        return FrameReader(self.replay, frame.index, frame) if self.replay else HeldFrame(frame)

    def _followed(self, shots: Shots, follower: Follower) -> Shots:
        def final(shot: Shot, cover: Cover) -> Shot:
            found = shot.record.found if self.search.hider else cover.found  # less its blips
            return replace(shot, record=replace(shot.record, found=found), cover=cover)

        return _delayed(
            shots, lambda shot: follower.push(cast(Cover, shot.cover)), follower.flush, final
        )
