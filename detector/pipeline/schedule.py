"""Decides where each source's chain of steps runs, and merges their results into one stream.

A clip's steps run in the main thread, and the workers scan its frames. A photo is a source of one
frame, so all its steps run in one worker, and the workers take a photo each. Each of several live
sources has a thread of its own, and they take turns at the workers.
"""

import os
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from queue import SimpleQueue
from typing import cast

from detector.core.boxes import as_boxes
from detector.core.errors import UsageError, counted
from detector.core.parallel import Workers
from detector.core.processes import is_plain_path, map_in_processes
from detector.core.progress import log
from detector.media.frames import Outage
from detector.media.sources import Source, Sources
from detector.pipeline import recorded
from detector.pipeline.chain import Chain
from detector.pipeline.detect import Query, Search
from detector.pipeline.edits import NO_EDITS, Edits, read_edits
from detector.pipeline.frames import FrameResult
from detector.pipeline.sources import (
    ClipSource,
    FrameSource,
    JoinedSource,
    LastImage,
    NotAPhotoError,
    PhotoSource,
    Sampling,
)
from detector.results.journal import Journal
from detector.results.records import Record

_STOP_SECONDS = 30  # for which a thread may take to finish its frame

Event = tuple[FrameSource, FrameResult | Outage | None]
"""A source, and its next frame or news of its being down. None says that it has ended."""


class Schedule:
    """`journal` has the records of the interrupted run that is being resumed, if there is one."""

    def __init__(self, chain: Chain, sources: Sources, workers: Workers, journal: Journal) -> None:
        self._chain, self._sources, self._workers, self._journal = chain, sources, workers, journal
        self._options = options = chain.options
        self._sampling = Sampling(options.every, options.start, options.end)
        self._images = LastImage()
        alone = len(sources.targets) == 1 and not os.path.isdir(str(sources.targets[0]))
        self._query = Query(threads=workers.count if alone and not options.scheduler else 1)
        files = [] if chain.count else options.edit_files
        self._edits = dict[object, Edits](
            read_edits(files, sources.files()).items() if files else ()
        )
        self._proposals: dict[Path, Record] | None = None
        if path := options.proposals:
            from detector.datasets.detections import by_image, read_detections

            self._proposals = by_image(*read_detections(path), path, sources.files())

    def events(self, records_files: Sequence[Source]) -> Generator[Event]:
        """Yield the events of the records files' sources, and then of those to scan."""
        options, streams = self._options, self._sources.streams()
        reading = recorded.Reading(self._sampling, options.draws, options.label)
        for source in recorded.sources_in(records_files, reading, options.join):
            yield from self._streamed(source)
        if options.join and self._sources.targets:
            yield from self._streamed(self._joined())
        elif streams and len(self._sources.targets) > 1:
            yield from self._at_once(streams)
        else:
            yield from self._in_turn(self._sources)

    def _at_once(self, streams: Sequence[Source]) -> Generator[Event]:
        """Run each live source in a thread, and in one more, all the other sources in turn."""
        clips = {origin.target: self._clip(origin) for origin in streams}
        is_file = {target: Future[bool]() for target in clips}

        def if_live(source: ClipSource) -> Generator[Event]:
            try:
                with source.noting_errors():
                    source.open()
            finally:
                is_file[source.origin.target].set_result(bool(source.clip) and not source.live)
            if source.live:
                yield from self._streamed(source, max(self._workers.count // len(clips), 1))
            elif source.clip:  # the URL of a file, which is opened again in its turn
                source.close()
            else:
                yield source, None

        files = (s for s in self._sources if s.target not in clips or is_file[s.target].result())
        lanes = [*map(if_live, clips.values()), self._in_turn(files)]
        return _interleaved(lanes, [source.stop for source in clips.values()])

    def _joined(self) -> JoinedSource:
        from detector.media.joined import in_recording_order

        every = list(self._sources)
        if not (parts := [origin for origin in every if not origin.still]):
            raise UsageError("--join is for videos, and there is none.")
        if len(parts) < len(every):
            log.warning("--join passes over %s.", counted(len(every) - len(parts), "photo"))
        return JoinedSource(in_recording_order(parts, lambda part: part.shown), self._sampling)

    def _in_turn(self, origins: Iterable[Source]) -> Generator[Event]:
        left = (origin for origin in origins if not self._journal.finished(origin.target))
        if self._options.only:
            left = (origin for origin in left if origin.target in self._options.only)
        for still, group in groupby(left, key=lambda origin: origin.still):
            if still:
                yield from self._photos(group)
            else:
                for origin in group:
                    yield from self._streamed(self._clip(origin))

    def _streamed(self, source: FrameSource, threads: int = 0) -> Generator[Event]:
        """`threads` share each frame of a live source. By default, one for each worker."""
        with source.noting_errors(), closing(source), ExitStack() as stack:
            source.open()
            query = Query(threads=(threads or self._workers.count) if source.live else 1)
            results = stack.enter_context(
                closing(self._chain.process(source, self._workers, query))
            )
            for result in results:
                yield source, result
                if source.abandoned:
                    break
            source.ended = not source.abandoned
        yield source, None

    def _photos(self, origins: Iterable[Source]) -> Iterator[Event]:
        task, jobs = partial(_process_photo, self._chain), map(self._photo, origins)
        for photo, results in map_in_processes(task, jobs, self._workers, self._movable):
            if isinstance(results, NotAPhotoError):
                yield from self._streamed(self._clip(photo.origin, results.animation))
            else:
                photo.images = self._images  # a cluster sends back a copy
                yield from ((photo, result) for result in [*results, None])

    @cached_property
    def _movable(self) -> bool:
        """Whether other processes may take photos. A user's own model stays where it was made."""
        paths = (target for target in self._sources.targets if isinstance(target, Path))
        models = cast(Search, self._chain.search).models
        return all(model.thread_safe for model in models) and all(map(is_plain_path, paths))

    def _photo(self, origin: Source) -> tuple[PhotoSource, Query]:
        path, upsampling = cast(Path, origin.target), cast(Search, self._chain.search).upsampling
        where = path.absolute() if self._options.scheduler else path
        source = PhotoSource(origin, where, upsampling, self._images)
        source.edits = self._edits.get(path, NO_EDITS)
        if self._proposals is None:
            return source, self._query
        source.unlisted = (record := self._proposals.get(path)) is None
        return source, Query(proposals=record.found.boxes if record else as_boxes([]))

    def _clip(self, origin: Source, animation: bool = False) -> ClipSource:
        options, done = self._options, self._journal.last_frame(origin.target)
        if options.proposals and not origin.fault:
            fault = f"--proposals is for single images, and {origin.shown} is none."
            origin = replace(origin, fault=fault)
        again = (
            options.track or options.motion or options.draws
        )  # later frames depend on those done
        source = ClipSource(origin, self._sampling, animation, options.retry, done, again)
        source.edits = self._edits.get(origin.target, NO_EDITS)
        return source


def _interleaved(
    lanes: Sequence[Generator[Event]], stops: Sequence[threading.Event]
) -> Generator[Event]:
    """Run each generator in a thread, and yield their events as they come.

    A thread waits while its event is being handled, so a source's steps and its sinks never run at
    once. At the end all `stops` are set, which wakes the threads that are waiting for a frame.
    """
    ready = SimpleQueue[tuple[Event | BaseException | None, int]]()
    handled, started = [threading.Semaphore(0) for _ in lanes], set[int]()

    def drive(number: int) -> None:
        try:
            with closing(lanes[number]) as events:
                for event in events:
                    ready.put((event, number))
                    handled[number].acquire()
                    if stops[0].is_set():
                        break
            ready.put((None, number))
        except BaseException as error:  # raised again in the main thread
            ready.put((error, number))

    threads = [threading.Thread(target=drive, args=[n], daemon=True) for n in range(len(lanes))]
    try:
        for thread in threads:
            thread.start()
        left = len(lanes)
        while left:
            event, number = ready.get()
            if isinstance(event, BaseException):
                raise event
            left -= event is None
            if event:
                started.add(number)
                yield event
                handled[number].release()
    finally:
        for stop in stops:
            stop.set()
        for each in handled:
            each.release()
        for number, thread in enumerate(threads):  # one that has sent nothing may be connecting
            if thread.is_alive():
                thread.join(_STOP_SECONDS if number in started else 0.5)


def _process_photo(
    chain: Chain, job: tuple[PhotoSource, Query]
) -> tuple[PhotoSource, list[FrameResult] | NotAPhotoError]:
    """This is a worker's task. It sends back no pixels that the sinks do not need."""
    source, results = job[0], list[FrameResult]()
    try:
        with source.noting_errors():
            source.open()
            results = cast(list[FrameResult], list(chain.process(source, None, job[1])))
    except NotAPhotoError as error:
        return source, NotAPhotoError(error.animation)
    for result in results:
        result.frame = None
        if result.canvas and not chain.options.show:
            result.canvas = result.canvas._replace(pixels=result.canvas.pixels[:0].copy())
    return source, results
