"""`detect run` and `detect count`: every source goes through the same steps, to the same sinks.

    sources -> detect -> track -> hide -> count -> annotate -> sinks

`chain.py` has the steps in their order, and `schedule.py` decides in which thread they run.
"""

import os
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from detector.core.errors import UsageError
from detector.core.interrupts import held
from detector.core.parallel import open_workers
from detector.core.progress import log
from detector.media.frames import Outage
from detector.media.sources import Source, Sources
from detector.models.store import threads_for
from detector.pipeline import recorded
from detector.pipeline.chain import Chain
from detector.pipeline.frames import FrameResult, RecordWithImage, Summary
from detector.pipeline.options import RunOptions, require_suitable
from detector.pipeline.pictures import PictureSink
from detector.pipeline.schedule import Schedule
from detector.pipeline.sinks import RecordSink, Sink, resume
from detector.pipeline.sources import FrameSource
from detector.results.journal import Journal

if TYPE_CHECKING:
    from detector.pipeline.count import Counting


def run(
    names: Sequence[str], options: RunOptions, counting: "Counting | None" = None
) -> Generator[RecordWithImage | Summary]:
    """Work through the sources with these names, as the iterator is read.

    It yields each record, and after a source's last record, its summary.
    """
    files = [name for name in dict.fromkeys(names) if counting and recorded.is_records_file(name)]
    sources = Sources(names, [options.out, options.crops], but=files)
    holders = [Source(Path(f), Path(Path(f).name), None, names.index(f) + 1) for f in files]
    options = options if sources.targets else options.for_records()
    require_suitable(options, sources, names)
    step = counting.step(names, sources, holders, options.join) if counting else None
    chain = Chain.of(options, step, scans=bool(sources.targets))
    models, labels = (chain.search.models, chain.search.labels) if chain.search else ((), ())
    with ExitStack() as stack:
        threads = threads_for(models, options.threads)
        workers = stack.enter_context(open_workers(threads, options.scheduler))
        sinks = _Sinks(options, labels, sources, counting, stack)
        if options.blur:
            log.info("%s", chain.what_is_hidden())
        for path in options.edit_files if not counting else ():
            log.info("Applying the boxes in %s too.", path)
        if chain.search:
            resume(sinks.records, chain.search, can_repeat=not options.proposals)
        events = Schedule(chain, sources, workers, sinks.records.journal).events(holders)
        for source, result in stack.enter_context(closing(events)):
            if result is None:
                yield sinks.end(source)
                sinks.pictures.linger(source)
            elif record := sinks.add(source, result):
                yield record
            if sinks.pictures.window_closed:
                yield from map(sinks.end, list(sinks.under_way))
                return
        sources.say_left_out()
        sinks.finish()


def count(names: Sequence[str], options: RunOptions, counting: "Counting") -> None:
    """A count is a run with tracking, and with one more step and one more sink."""
    if options.boxes:
        raise UsageError("boxes is an option of run, and not of count.")
    files = [
        os.path.realpath(file) for file in (counting.csv, counting.visits, options.json) if file
    ]
    if len(set(files)) < len(files):
        raise UsageError("No two of --csv, --visits and --json can go to the same place.")
    deque(run(names, replace(options, track=True), counting), maxlen=0)


class _Sinks:
    """All the sinks of a run. `stack` ends the sources that are under way, and closes the sinks."""

    def __init__(
        self,
        options: RunOptions,
        labels: tuple[str, ...],
        sources: Sources,
        counting: "Counting | None",
        stack: ExitStack,
    ) -> None:
        hiding, live = (options.blur, options.mute, options.resume), sources.may_be_live
        self.pictures = PictureSink(stack, options.out, options.crops, options.show, *hiding)
        tables = [counting.sink(live, self.pictures, stack)] if counting else []
        settings = options.settings() if options.json else {}
        self.records = RecordSink(Journal(options.json, options.resume, settings, live), stack)
        if options.export:
            self.records.open_exports(options.export, options.coco_ids, labels, sources)
        self._all: list[Sink] = [*tables, self.pictures, self.records]
        self._gives_records = counting is None
        self._labels, self._failed, self.under_way = labels, False, dict[FrameSource, None]()
        stack.callback(self._end_all)

    def add(self, source: FrameSource, result: FrameResult | Outage) -> RecordWithImage | None:
        """Pass a frame to every sink, and return its record if that is new."""
        self.under_way[source], source.abandoned = None, True  # unless every sink takes it
        # Ctrl-C is how a live source ends, so it must not fall between two sinks.
        with held() if source.live else nullcontext(), source.noting_errors():
            source.counted = None
            for sink in self._all:
                if isinstance(result, Outage):
                    sink.wait(source, result)
                else:
                    sink.add(source, result)
            source.abandoned = False
        if isinstance(result, Outage) or source.abandoned or result.repeated:
            return None
        if not (self._gives_records and (record := result.record)):
            return None
        return RecordWithImage(**vars(record), labels=self._labels, read=source.reader(result))

    def end(self, source: FrameSource) -> Summary:
        self.under_way.pop(source, None)
        with ExitStack() as stack:
            for sink in self._all:  # so that each is ended, whichever other fails
                stack.callback(_end, sink, source)
            if source.counted:  # the records must give the same totals when they are counted again
                with source.noting_errors():
                    self.records.add(source, source.counted)
        self._failed |= source.summary.error is not None
        source.summary.review, source.summary.origin = source.review, source.origin
        return source.summary

    def finish(self) -> None:
        for sink in self._all:
            sink.finished = not self._failed

    def _end_all(self) -> None:
        with ExitStack() as stack:
            for source in list(self.under_way):
                stack.callback(self.end, source)


def _end(sink: Sink, source: FrameSource) -> None:
    with source.noting_errors():
        sink.end(source)
