"""A records file as a source: its detections are there already, and its video may be at hand."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain, count, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detector.core.errors import DetectError, ItemError, suggestion
from detector.core.parsing import streamed_lines
from detector.core.progress import log, progress
from detector.media.folders import is_picture
from detector.media.frames import Frame, Outage, Page
from detector.media.image_files import open_image
from detector.media.images import decode
from detector.media.sources import Source
from detector.pipeline.frames import FrameResult
from detector.pipeline.sources import FrameSource, Sampling, joined_origin, with_frames
from detector.results.records import Record

MOST_OVERLAP = 120.0  # seconds by which a run may begin before the one before it ends

_SOURCE = re.compile(r'"source"\s*:\s*("(?:[^"\\]|\\.)*")')
_CLOCK = re.compile(r'"clock"\s*:\s*"')
_OPENS_AN_OBJECT = re.compile(rb"[\s\0\xbb\xbf\xef\xfe\xff]*\{")


def is_records_file(name: str) -> bool:
    path = Path(name)
    if not os.path.isfile(path) or is_picture(path):
        return False
    with suppress(OSError), path.open("rb") as file:
        return path.suffix.lower() in (".json", ".jsonl") or bool(
            _OPENS_AN_OBJECT.match(file.read(64))
        )
    return False


def source_names(path: Path) -> Iterator[str]:
    """Yield the name of each source in a records file, quickly, and without checking the rest."""
    seen = set[str]()
    with suppress(DetectError):
        for _, line in streamed_lines(path):
            if (found := _SOURCE.search(line)) and found[1] not in seen:
                seen.add(found[1])
                with suppress(ValueError):
                    yield json.loads(found[1])


class Reading(NamedTuple):
    """How to read records."""

    sampling: Sampling
    with_pixels: bool
    """The frames of their video are wanted too."""
    labels: Sequence[str] = ()
    """If there are any, other classes are left out."""


def sources_in(files: Sequence[Source], reading: Reading, join: bool) -> Iterator[FrameSource]:
    """Yield a source for each video or photo that the files have records of, or with `join` one."""
    if join:
        from detector.media.joined import in_recording_order

        files = in_recording_order(files, lambda file: file.shown)
    holders, seen = [FrameSource(file) for file in files], set[str]()
    each_file = (_wanted(_records(holder), reading.labels, seen) for holder in holders)
    if join:
        from detector.pipeline.joining import joined

        if first := next(records := joined(each_file), None):
            yield RecordsSource(chain([first], records), joined_origin(files[0]), reading)
    for file, records in zip(files, each_file, strict=False):
        for _, ours in groupby(records, key=lambda record: record.source):
            yield RecordsSource(ours, file, reading)
    yield from (holder for holder in holders if holder.summary.error)
    for label in (label for label in reading.labels if seen and label not in seen):
        log.warning("No record has the class '%s'. %s", label, suggestion(label, seen))


def _wanted(records: Iterator[Record], labels: Sequence[str], seen: set[str]) -> Iterator[Record]:
    for record in records:
        if labels:
            seen.update(record.found.labels.tolist())
        yield (
            replace(record, found=record.found[np.isin(record.found.labels, labels)])
            if labels
            else record
        )


def video_of(record: Record, holder: Path) -> Path | None:
    """Find the file that a record is of. Only one on this machine counts, whatever it names."""
    name = Path(record.source)
    paths = (name, holder.parent / name, holder.parent / name.name)
    return next((path for path in paths if not record.clock and os.path.isfile(path)), None)


class RecordsSource(FrameSource):
    """The records of one video or photo, from the file `holder`."""

    recorded = True

    def __init__(self, records: Iterator[Record], holder: Source, reading: Reading) -> None:
        self._first, self._rest, self._with_pixels = next(records), records, reading.with_pixels
        path = Path(str(holder.target))
        self._file = video_of(self._first, path)
        self.timed, file = self._first.time is not None, self._file or path
        origin = replace(holder, target=file, name=Path(file.name) if self._file else holder.name)
        super().__init__(origin, reading.sampling if self.timed else Sampling())
        self.summary.source = self._first.source

    def open(self) -> None:
        if not self._with_pixels or (self._first.frame is None and not self.timed):
            return
        with suppress(ItemError):
            if self._file:
                with closing(self._open_clip()) as clip:
                    fits = self._fits(next(clip.frames()))
                self.clip, self.rereadable = self._open_clip() if fits else None, fits
        if not self.clip:
            log.warning(
                "The video %s is not at hand, so the pictures have no photo.", self._first.source
            )

    def read(self, with_skipped: bool) -> Iterator[FrameResult | Outage]:
        _, start, end = self.sampling
        records: Iterator[Record] = (
            r for r in chain([self._first], self._rest) if start <= max(r.time or 0, 0) < end
        )
        records = _as_one_run(records) if self.timed else records
        return with_frames((FrameResult(r.frame or 0, r, None) for r in records), self._frames())

    def _frames(self) -> Iterator[Frame]:
        if self.clip:
            yield from self._sampled(self.clip.frames())
        elif self._file and self._with_pixels and not self.timed:
            page = None
            with suppress(ItemError), open_image(self._file) as image:
                page = Page(0, 0.0, decode(image, self._file))
            yield from [page] if page and self._fits(page) else []

    def _fits(self, frame: Frame) -> bool:
        return frame.size == (self._first.width, self._first.height)


def _records(holder: FrameSource) -> Iterator[Record]:
    """Yield a file's records. A fault goes into the summary of its `holder`, and ends them.

    The records of cameras that ran at once are mixed. So each live source has a pass through the
    file, and all other sources share one.
    """
    path, passes = Path(str(holder.origin.target)), list[str]()
    try:
        for number in count():
            last = None
            for where, line in progress(streamed_lines(path), path.name):
                live = _CLOCK.search(line) and _SOURCE.search(line)
                passes += [key] if (key := live[1] if live else "") not in passes else []
                if key == passes[number]:
                    yield (last := _checked(Record.from_json(line, path, where), last, where))
            if last is None:
                raise DetectError(f"{path} holds no records.")
            if number + 1 == len(passes):
                return
    except DetectError as error:
        holder.summary.error = str(error)


def _checked(record: Record, last: Record | None, where: str) -> Record:
    if min(record.width, record.height) < 1:
        raise DetectError(f'{where}: the picture\'s "width" or "height" is missing.')
    if last and last.source == record.source and not _follows(record, last):
        raise DetectError(f"{where}: its time is not after that of the record before.")
    return record


def _follows(record: Record, last: Record) -> bool:
    """A live source's `time` starts again with each run that is added to the file."""
    if record.clock is not None and last.clock is not None:
        return record.clock > last.clock - MOST_OVERLAP * _restarts(record, last)
    if record.time is None or last.time is None:
        return record.time == last.time
    return record.time > last.time and record.clock == last.clock


def _restarts(record: Record, last: Record) -> bool:
    return (record.time or 0) <= (last.time or 0) or (record.frame or 0) < (last.frame or 0)


def _with_ids(records: Iterator[Record]) -> Iterator[Record]:
    """Records that have no ids are tracked, on their motion alone."""
    from detector.tracking.matching import Observed
    from detector.tracking.tracker import Tracker

    for first in records:
        if len(first.found) and first.found.ids is None:
            tracker = Tracker.looking_ahead()
            for record in chain([first], records):
                yield from tracker.push(record, Observed.of([record.found]))
            yield from tracker.flush()
        else:
            yield from chain([first], records if len(first.found) else ())


def _as_one_run(records: Iterator[Record]) -> Iterator[Record]:
    """Each run that was added to a live source's file has its own ids. They are made distinct, and
    the time between two runs becomes a gap."""
    last: Record | None = None
    read: Record | None = None
    highest = runs = 0

    def run_number(record: Record) -> int:
        nonlocal read, runs
        read, runs = record, runs + bool(read and record.clock and _restarts(record, read))
        return runs

    for _, run in groupby(records, run_number):
        before, used = last, highest
        for record in _with_ids(run):
            if before and (record.clock or 0) <= (before.clock or 0):
                continue  # a stream's last segments come again when it is opened again
            if (ids := record.found.ids) is not None and len(ids):
                highest = max(highest, used + int(ids.max()))
            if before:
                found = record.found.with_columns(
                    ids=ids if ids is None else ids + used * (ids >= 0)
                )
                record = replace(record, found=found, gap=record.gap or last is before)
            yield (last := record)
