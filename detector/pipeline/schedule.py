"""Decides where each source's chain of steps runs, and merges their results into one stream.

A clip's steps run in the main thread, and the workers scan its frames. A photo is a source of one
frame, so all its steps run in one worker, and the workers take a photo each.
"""

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, cast

from detector.core.boxes import as_boxes
from detector.core.parallel import Workers
from detector.media.frames import Outage
from detector.media.sources import Source, Sources
from detector.pipeline import recorded
from detector.pipeline.detect import Query, Search
from detector.pipeline.frames import FrameResult
from detector.pipeline.sources import (
    ClipSource,
    FrameSource,
    LastImage,
    NotAPhotoError,
    PhotoSource,
    Sampling,
)
from detector.results.journal import Journal
from detector.results.records import Record

if TYPE_CHECKING:
    pass

from functools import partial

from detector.pipeline.chain import Chain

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
        self._proposals: dict[Path, Record] | None = None
        if path := options.proposals:
            from detector.datasets.detections import by_image, read_detections

            self._proposals = by_image(*read_detections(path), path, sources.files())

    def events(self, records_files: Sequence[str]) -> Generator[Event]:
        """Yield the events of the records files' sources, and then of those to scan."""
        for file in dict.fromkeys(records_files):
            for source in recorded.sources_in(Path(file), self._sampling, self._options.draws):
                yield from self._streamed(source)
        every = self._sources if self._sources.targets else ()
        left = (origin for origin in every if not self._journal.finished(origin.target))
        for still, group in groupby(left, key=lambda origin: origin.still):
            if still:
                yield from self._photos(group)
            else:
                for origin in group:
                    yield from self._streamed(self._clip(origin))

    def _streamed(self, source: FrameSource) -> Generator[Event]:
        results = self._chain.process(source, self._workers)
        with source.noting_errors(), closing(source), closing(results):
            for result in results:
                yield source, result
                if source.abandoned:
                    break
            source.ended = not source.abandoned
        yield source, None

    def _photos(self, origins: Iterable[Source]) -> Iterator[Event]:
        task = partial(_process_photo, self._chain)
        for photo, results in self._workers.map(task, map(self._photo, origins)):
            if isinstance(results, NotAPhotoError):
                yield from self._streamed(self._clip(photo.origin, results.animation))
            else:
                photo.images = self._images  # a cluster sends back a copy
                yield from ((photo, result) for result in [*results, None])

    def _photo(self, origin: Source) -> tuple[PhotoSource, Query]:
        path, upsampling = cast(Path, origin.target), cast(Search, self._chain.search).upsampling
        where = path.absolute() if self._options.scheduler else path
        source = PhotoSource(origin, where, upsampling, self._images)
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
        return ClipSource(origin, self._sampling, animation, options.retry, done, again)


def _process_photo(
    chain: Chain, job: tuple[PhotoSource, Query]
) -> tuple[PhotoSource, list[FrameResult] | NotAPhotoError]:
    """This is a worker's task. It sends back no pixels that the sinks do not need."""
    source, results = job[0], list[FrameResult]()
    try:
        with source.noting_errors():
            results = cast(list[FrameResult], list(chain.process(source, None, job[1])))
    except NotAPhotoError as error:
        return source, NotAPhotoError(error.animation)
    for result in results:
        result.frame = None
        if result.canvas and not chain.options.show:
            result.canvas = result.canvas._replace(pixels=result.canvas.pixels[:0].copy())
    return source, results
