"""`detect run` and `detect count`: every source goes through the same steps, to the same sinks.

    sources -> detect -> track -> hide -> count -> annotate -> sinks

A clip's steps run in the main thread, and the workers scan its frames. A photo is a source of one
frame, so all its steps run in one worker, and the workers take a photo each.
"""

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, cast

from detector.core.boxes import as_boxes
from detector.core.errors import UsageError
from detector.core.parallel import Workers, open_workers
from detector.media.frames import Outage
from detector.media.sources import Source, Sources
from detector.models.store import load, threads_for
from detector.pipeline import recorded, steps
from detector.pipeline.detect import EVERYWHERE, FrameTask, Query, Search, detect
from detector.pipeline.frames import FrameResult, RecordWithImage, Results, Summary
from detector.pipeline.hide import Follower, follow, hide
from detector.pipeline.motion import Motion
from detector.pipeline.options import BLUR_MODELS, BLUR_THRESHOLD, RunOptions, require_suitable
from detector.pipeline.pictures import PictureSink
from detector.pipeline.resume import resume
from detector.pipeline.review import SourceReview
from detector.pipeline.sinks import RecordSink, Sink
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
    from detector.pipeline.count import Counting, CountStep
    from detector.tracking.tracker import Tracker

MOST_HELD = 32  # frames. A file whose steps answer later than that is decoded a second time

Processed = tuple[FrameSource, Iterable[FrameResult | Outage]]


def run(
    words: Sequence[str], options: RunOptions, counting: "Counting | None" = None
) -> Generator[RecordWithImage | Summary]:
    """Work through the sources as the iterator is read. Yield each record, and after a source's
    last record, its summary."""
    files = [word for word in words if counting and recorded.is_records_file(word)]
    sources = Sources([word for word in words if word not in files], [options.out, options.crops])
    options = options if sources.targets else options.for_records()
    require_suitable(options, sources, words)
    pipeline = Pipeline.of(options, words, counting, scans=bool(sources.targets))
    proposals = _read_proposals(options.proposals, sources) if options.proposals else None
    with ExitStack() as stack:
        threads = threads_for(pipeline.search.models if pipeline.search else (), options.threads)
        workers = stack.enter_context(open_workers(threads, options.scheduler))
        pictures, records, sinks = _open_sinks(pipeline, sources, counting, stack)
        each_source = pipeline.process_all(files, sources, proposals, records.journal, workers)
        failed = False
        for source, results in stack.enter_context(closing(each_source)):
            yield from _write(source, results, sinks, pictures, pipeline.labels)
            failed |= source.summary.error is not None
            yield source.summary
            pictures.linger(source)
            if pictures.window_closed:
                return
        sources.say_left_out()
        for sink in sinks:
            sink.finished = not failed


def count(words: Sequence[str], options: RunOptions, counting: "Counting") -> None:
    """A count is a run with tracking, and with one more step and one more sink."""
    if (
        counting.csv
        and options.json
        and os.path.realpath(counting.csv) == os.path.realpath(options.json)
    ):
        raise UsageError("--csv and --json cannot go to the same place.")
    with closing(run(words, replace(options, track=True), counting)) as events:
        for _ in events:
            pass


@dataclass(frozen=True)
class Pipeline:
    """It chains the steps, and hands each its own settings. It writes nothing."""

    options: RunOptions
    search: Search | None
    hider: Search | None = None
    count: "CountStep | None" = None

    def process(
        self, source: FrameSource, workers: Workers | None, query: Query = EVERYWHERE
    ) -> Generator[FrameResult | Outage]:
        """Take one source's frames through the steps."""
        source.open()
        options, search = self.options, None if source.recorded else self.search
        tracker, follower, motion = self._filters(source, search)
        task = FrameTask(search, self.hider, for_tracker=bool(tracker))
        twice = source.rereadable and bool(tracker or (follower and follower.delay > MOST_HELD))
        frames = source.read(with_skipped=options.draws and not twice)
        for down, stretch in groupby(frames, lambda each: isinstance(each, Outage)):
            if down:
                yield from stretch
                continue
            results = detect(cast(Results, stretch), task, workers, query, motion, source.live)
            if twice:
                results = steps.without_frames(results)
            if tracker:
                results = steps.track(results, tracker, source.live)
            if follower:
                results = follow(results, follower, drop_blips=not (tracker or self.hider))
            if twice and (options.draws or options.crops):
                results = source.decoded_again(results)
            if options.crops:
                results = steps.crop(results)
            if options.draws:
                results = steps.start_canvas(results)
            if options.blur:
                results = hide(results, options.blur_style, source.review)
            if self.count:
                results = self.count(results, source, search.labels if search else ())
            if options.draws and (self.count or not options.blur):
                results = steps.annotate(results, source)
            if options.out and not source.clip:
                results = steps.encode_photo(results, source.origin.name)
            for result in results:
                source.summary.tracks = tracker.count if tracker else 0
                yield result

    def process_all(
        self,
        files: Sequence[str],
        sources: Sources,
        proposals: dict[Path, Record] | None,
        journal: Journal,
        workers: Workers,
    ) -> Generator[Processed]:
        """Yield each source with its results: first those of the records `files`, then the rest."""
        options, images = self.options, LastImage()
        sampling = Sampling(options.every, options.start, options.end)
        alone = len(sources.targets) == 1 and not os.path.isdir(str(sources.targets[0]))
        threads = workers.count if alone and not options.scheduler else 1

        def clip(origin: Source, animation: bool) -> Processed:
            if proposals is not None and not origin.fault:
                fault = f"--proposals is for single images, and {origin.shown} is none."
                origin = replace(origin, fault=fault)
            # To resume, frames that are done are scanned again only if later ones depend on them.
            done = (
                journal.last_frame(origin.target),
                options.track or options.motion or options.draws,
            )
            source = ClipSource(origin, sampling, animation, options.retry, *done)
            return source, self.process(source, workers)

        def photo(origin: Source) -> tuple[PhotoSource, Query]:
            path, upsampling = cast(Path, origin.target), cast(Search, self.search).upsampling
            source = PhotoSource(
                origin, path.absolute() if options.scheduler else path, upsampling, images
            )
            if proposals is None:
                return source, Query(threads=threads)
            source.unlisted = path not in proposals
            return source, Query(
                proposals=as_boxes([] if source.unlisted else proposals[path].found.boxes)
            )

        for file in dict.fromkeys(files):
            for source in recorded.sources_in(Path(file), sampling, options.draws):
                yield source, self.process(source, workers)
        left = (
            each
            for each in (sources if sources.targets else ())
            if not journal.finished(each.target)
        )
        for still, group in groupby(left, key=lambda origin: origin.still):
            if not still:
                yield from (clip(origin, animation=False) for origin in group)
                continue
            for done, results in workers.map(self._process_photo, map(photo, group)):
                done.images = images  # a cluster sends back a copy
                if isinstance(results, NotAPhotoError):
                    yield clip(done.origin, results.animation)
                else:
                    yield done, results

    @staticmethod
    def of(
        options: RunOptions, words: Sequence[str], counting: "Counting | None", scans: bool
    ) -> "Pipeline":
        """Load the models. A count hides what another search finds, so that it counts the same."""
        hider = count = None
        if counting:
            from detector.pipeline.count import CountStep

            several = (
                len(words) > 1 or os.path.isdir(words[0]) or recorded.has_several_sources(words[0])
            )
            count = CountStep(counting.counter, alone=not several)
        if counting and options.blur:
            hider = Search(tuple(map(load, BLUR_MODELS)), BLUR_THRESHOLD, thorough=True)
        search = _search_for(replace(options, blur=False) if hider else options) if scans else None
        return Pipeline(options, search, hider, count)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.search.labels if self.search else ()

    def _filters(
        self, source: FrameSource, search: Search | None
    ) -> "tuple[Tracker | None, Follower | None, Motion | None]":
        """Make what carries state from one frame of a source to the next."""
        options, tracker, follower, motion = self.options, None, None, None
        if options.blur and options.out:
            source.review = SourceReview(
                source.origin.name.as_posix(), source.timed, not source.clip
            )
        if search and source.timed and options.track:
            from detector.tracking.tracker import Tracker

            tracker = Tracker() if source.live else Tracker.looking_ahead()
        if source.clip and source.timed and options.blur:
            follower = Follower(float(source.clip.rate), source.live)
        if search and source.timed and options.motion:
            motion = Motion(options.min_size or min(model.min_size for model in search.models))
        return tracker, follower, motion

    def _process_photo(
        self, job: tuple[PhotoSource, Query]
    ) -> tuple[PhotoSource, list[FrameResult] | NotAPhotoError]:
        """This is a worker's task. It sends back no pixels that the sinks do not need."""
        source, results = job[0], list[FrameResult]()
        try:
            with source.noting_errors():
                results = cast(list[FrameResult], list(self.process(source, None, job[1])))
        except NotAPhotoError as error:
            return source, NotAPhotoError(error.animation)
        for result in results:
            result.frame = None
            if result.canvas and not self.options.show:
                result.canvas = result.canvas._replace(pixels=result.canvas.pixels[:0].copy())
        return source, results


def _search_for(options: RunOptions) -> Search:
    models, classifier = tuple(map(load, options.chosen_models)), None
    for model in models:
        model.limits(options.min_size, options.max_size)
    if options.classify:
        from detector import classify

        classifier = classify.load(options.classify)
    sizes = options.min_size, options.max_size
    return Search(models, options.least_score, *sizes, classifier, thorough=options.blur)


def _read_proposals(path: Path, sources: Sources) -> dict[Path, Record]:
    from detector.datasets.detections import by_image, read_detections

    return by_image(*read_detections(path), path, sources.files())


def _open_sinks(
    pipeline: Pipeline, sources: Sources, counting: "Counting | None", stack: ExitStack
) -> tuple[PictureSink, RecordSink, list[Sink]]:
    options, live = pipeline.options, sources.may_be_live
    hiding = options.blur, options.mute, options.resume
    pictures = PictureSink(stack, options.out, options.crops, options.show, *hiding)
    sinks: list[Sink] = [pictures]
    if counting:
        from detector.pipeline.count import CountSink

        sinks.insert(0, CountSink(counting, live, pictures, stack))
    settings = options.settings() if options.json else {}
    records = RecordSink(Journal(options.json, options.resume, settings, live), stack)
    if options.export:
        records.open_exports(options.export, options.coco_ids, pipeline.labels, sources)
    if pipeline.search:
        resume(records, pipeline.search, can_repeat=not options.proposals)
    return pictures, records, [*sinks, records]


def _write(
    source: FrameSource,
    results: Iterable[FrameResult | Outage],
    sinks: Sequence[Sink],
    pictures: PictureSink,
    labels: tuple[str, ...],
) -> Iterator[RecordWithImage]:
    """Pass one source's results to the sinks, and yield its records."""
    with ExitStack() as stack:
        stack.callback(source.close)
        for sink in sinks:
            stack.callback(_end, sink, source)
        with source.noting_errors():
            for result in results:
                if isinstance(result, Outage):
                    for sink in sinks:
                        sink.wait(source, result)
                else:
                    for sink in sinks:
                        sink.add(source, result)
                    if result.record and not (result.repeated or source.recorded):
                        yield RecordWithImage(
                            **vars(result.record), labels=labels, read=source.reader(result)
                        )
                if pictures.window_closed:
                    return
            source.ended = True


def _end(sink: Sink, source: FrameSource) -> None:
    with source.noting_errors():
        sink.end(source)
