"""A records file in place of a scan: the same events, and copies of the videos at hand."""

import os
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import cast

from detector.core.arrays import Pixels
from detector.core.errors import DetectError, ItemError
from detector.core.parallel import Workers, open_workers
from detector.core.parsing import streamed_lines
from detector.core.progress import log, progress
from detector.media.clips import FrameReader, Replay, open_clip
from detector.media.folders import is_image, is_picture
from detector.media.frames import Clip, Frame
from detector.media.images import read_image
from detector.media.sources import Source, Sources
from detector.results.records import Record
from detector.running.clips import Shots, chosen, tracked
from detector.running.events import Event, Outcome, Scan
from detector.running.following import Follower
from detector.running.hiding import Cover
from detector.running.options import RunOptions
from detector.running.outputs import Outputs, Overlay
from detector.running.playback import Playback, Shot
from detector.running.search import Search, hider_for

MOST_OVERLAP = 120.0  # seconds by which a run may begin before the one before it ends
REPLAY_OPTIONS = ("out", "show", "blur", "blur_style", "mute", "start", "end", "retry", "threads")
"""The options that have an effect on records."""

_SOURCE = re.compile(rb'"source"\s*:\s*"([^"]*)')
_OPENS_AN_OBJECT = re.compile(rb"[\s\0\xbb\xbf\xef\xfe\xff]*\{")


def is_records_file(word: str) -> bool:
    path = Path(word)
    if not os.path.isfile(path) or is_picture(path):
        return False
    with suppress(OSError), path.open("rb") as file:
        return path.suffix.lower() in (".json", ".jsonl") or bool(
            _OPENS_AN_OBJECT.match(file.read(64))
        )
    return False


def has_several_sources(word: str) -> bool:
    """Whether it is a records file of more than one source."""
    if not is_records_file(word):
        return False
    with Path(word).open("rb") as file:
        names = (_SOURCE.search(line.replace(b"\0", b"")) for line in file)
        return len(list(islice(groupby(name[1] for name in names if name), 2))) > 1


def replay(words: Sequence[str], options: RunOptions, overlay: Overlay | None) -> Generator[Event]:
    """Records that have no ids are tracked, on their motion alone. With `blur`, their videos are
    scanned for faces and people, because records hold only what was counted."""
    options = RunOptions(**{name: getattr(options, name) for name in REPLAY_OPTIONS})
    with ExitStack() as stack:
        outputs = Outputs(options, (), Sources(words), stack, overlay)
        hider = hider_for(options)
        workers = stack.enter_context(open_workers(options.threads))
        for path in map(Path, dict.fromkeys(words)):
            file = Outcome(str(path))
            records = iter(progress(_records(path, file), path.name))
            for name, ours in groupby(records, key=lambda record: record.source):
                yield from _Replayed(name, path, outputs, hider, workers).events(ours)
                if outputs.window and outputs.window.closed:
                    return
            if file.error:
                yield file


def _records(path: Path, outcome: Outcome) -> Iterator[Record]:
    """A fault is noted, and ends them."""
    last = None
    try:
        for where, line in streamed_lines(path):
            record = Record.from_json(line, path, where)
            if min(record.width, record.height) < 1:
                raise DetectError(f'{where}: the picture\'s "width" or "height" is missing.')
            if last and last.source == record.source and not _follows(record, last):
                raise DetectError(f"{where}: its time is not after that of the record before.")
            yield (last := record)
        if last is None:
            raise DetectError(f"{path} holds no records.")
    except DetectError as error:
        outcome.error = str(error)


def _follows(record: Record, last: Record) -> bool:
    """A live source's `time` starts again with each run that is added to the file."""
    if record.clock is not None and last.clock is not None:
        return record.clock > last.clock - MOST_OVERLAP * _restarts(record, last)
    if record.time is None or last.time is None:
        return record.time == last.time
    return record.time > last.time and record.clock == last.clock


def _restarts(record: Record, last: Record) -> bool:
    return (record.time or 0) <= (last.time or 0) or (record.frame or 0) < (last.frame or 0)


@dataclass
class _Replayed:
    """The records of one source."""

    name: str
    path: Path
    """Of the records file."""
    outputs: Outputs
    hider: Search | None
    workers: Workers

    def events(self, records: Iterator[Record]) -> Iterator[Event]:
        first, outcome, name = next(records), Outcome(self.name), Path(self.name)
        # Only a file on this machine is opened, whatever a record names.
        places = (name, self.path.parent / name, self.path.parent / name.name)
        file = next((p for p in places if first.clock is None and os.path.isfile(p)), None)
        source = Source(file or self.path, Path((file or self.path).name))
        try:
            if first.time is None:
                for outcome.last in chain([first], records):
                    yield self._still(outcome.last, source, file)
            else:
                with ExitStack() as stack:
                    yield from self._clip(first, records, source, file, outcome, stack)
        except ItemError as error:
            outcome.error = str(error)
        yield outcome

    def _still(self, record: Record, source: Source, file: Path | None) -> Scan:
        read, covered = partial(read_image, file or self.path), None
        if self.hider:
            with suppress(ItemError):
                covered = self.hider.cover_of(read()).including(record.found.boxes).boxes
        return Scan(**vars(record), labels=(), origin=source, read=read, covered=covered)

    def _clip(
        self,
        first: Record,
        rest: Iterator[Record],
        source: Source,
        file: Path | None,
        outcome: Outcome,
        stack: ExitStack,
    ) -> Iterator[Event]:
        options = self.outputs.options
        clip = _matching(file, first, stack) if options.out or options.show else None
        video = Replay(file, is_image(file)) if file and clip else None
        shots = (
            Shot(record, FrameReader(video, record.frame or 0) if video else self._absent)
            for record in chain([first], rest)
            if options.start <= max(record.time or 0, 0) < options.end
        )
        frames: Iterator[Frame] = chosen(clip.frames(), options, outcome) if clip else iter(())
        covers = None
        if file and clip and self.hider:
            again = stack.enter_context(closing(open_clip(file, is_image(file))))
            covers = self._covers(again, self.hider, outcome)
        playback = Playback(source, clip, self.outputs, outcome, stack)
        return playback.play(_as_one_run(shots, outcome), frames, covers)

    def _covers(self, clip: Clip, hider: Search, outcome: Outcome) -> Iterator[Cover]:
        follower = Follower(float(clip.rate), live=False)
        frames = chosen(clip.frames(), self.outputs.options, outcome)
        for cover in self.workers.map(hider.cover_of, (frame.pixels for frame in frames)):
            yield from follower.push(cover)
        yield from follower.flush()

    def _absent(self) -> Pixels:
        raise ItemError(f"{self.name} is not at hand.")


def _matching(file: Path | None, first: Record, stack: ExitStack) -> Clip | None:
    """The video of these records, if it is still there."""
    if file:
        with suppress(ItemError):
            with closing(open_clip(file, is_image(file))) as clip:
                fits = next(clip.frames()).size == (first.width, first.height)
            if fits:
                return stack.enter_context(closing(open_clip(file, is_image(file))))
    log.warning("The video %s is not at hand, so the pictures have no photo.", first.source)
    return None


def _with_ids(shots: Iterator[Shot], outcome: Outcome) -> Shots:
    for shot in shots:
        if len(shot.record.found):
            rest = chain([shot], shots)
            yield from tracked(rest, False, outcome) if shot.record.found.ids is None else rest
            return
        yield shot


def _as_one_run(shots: Iterator[Shot], outcome: Outcome) -> Iterator[Shot]:
    """Each run that was added to a live source's file has its own ids. They are made distinct, and
    the time between two runs becomes a gap."""
    last: Record | None = None
    highest = 0
    for _, run in groupby(shots, _RunNumbers()):
        before, used = last, highest
        for shot in cast(Iterator[Shot], _with_ids(run, outcome)):
            record, ids = shot.record, shot.record.found.ids
            if before and (record.clock or 0) <= (before.clock or 0):
                continue  # a stream's last segments come again when it is opened again
            if ids is not None and len(ids):
                highest = max(highest, used + int(ids.max()))
            if before:
                ids = ids if ids is None else ids + used * (ids >= 0)
                found = record.found.with_columns(ids=ids)
                record = replace(record, found=found, gap=record.gap or last is before)
            last = record
            yield replace(shot, record=record)


class _RunNumbers:
    """Gives each shot, in turn, the number of the run that it is from."""

    def __init__(self) -> None:
        self._number, self._last = 0, cast(Record | None, None)

    def __call__(self, shot: Shot) -> int:
        self._number += bool(
            self._last and shot.record.clock and _restarts(shot.record, self._last)
        )
        self._last = shot.record
        return self._number
