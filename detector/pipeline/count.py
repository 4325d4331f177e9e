"""The step and the sink that `detect count` adds to the pipeline."""

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import datetime, time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detector.core.errors import ItemError, UsageError
from detector.core.interrupts import held
from detector.counting import pictures
from detector.counting.counter import Counter
from detector.counting.table import VISITS, PhotoCounts, Table
from detector.counting.tally import VISIT_COLUMNS, Row
from detector.media.frames import Outage
from detector.media.image_files import require_within_limit
from detector.media.sources import Source, Sources
from detector.pipeline.activity import Activity
from detector.pipeline.detect import Search
from detector.pipeline.frames import Canvas, FrameResult, Results
from detector.pipeline.pictures import PictureSink
from detector.pipeline.recorded import is_records_file, source_names
from detector.pipeline.sinks import Sink
from detector.pipeline.sources import FrameSource
from detector.results.records import Record

ROWS_AT_ONCE = 1000
RETRY_SECONDS = math.inf  # the table shows a gap, however long


@dataclass
class Totals:
    """What came of counting one source."""

    source: str
    error: str | None = None
    rows: list[Row] = field(default_factory=list)
    seconds: float | None = None
    """None for a photo."""
    down: float = 0.0
    """The part of those seconds for which a live source was down."""
    written: list[Path] = field(default_factory=list)


class Counting(NamedTuple):
    """What to count, and where the counts go."""

    counter: Counter
    """It has the lines, the zones and the interval. Each source gets a new one like it."""
    csv: str | None
    visits: str | None
    started: str | datetime | None
    """The clock time at which each file, or the joined recording, starts."""
    on_rows: Callable[[list[Row], bool], object]
    """It gets rows of the table as they become final, and whether their source is live."""
    on_totals: Callable[[Totals], object]

    def step(
        self, names: Sequence[str], sources: Sources, holders: Sequence[Source], join: bool
    ) -> "CountStep":
        """`names` are the arguments: those of `sources`, and the records files `holders`."""
        if self.started is not None and sources.may_be_live:
            raise UsageError("--started is for files. A camera or stream has its own clock.")
        step = CountStep(self.counter, names, _is_alone(names) or join, _parsed(self.started))
        if wanted := [each for each in self.counter.outlines if each.source]:
            known = [(origin.position, origin.shown) for origin in sources]
            known += [(h.position, x) for h in holders for x in source_names(Path(str(h.target)))]
            for outline in wanted:
                if not any(step.means(outline.source, *each) for each in known):
                    raise UsageError(
                        f"'{outline.name}' is for a source that is not there. After @, give a "
                        f"source's position, from 1 to {len(names)}, or a part of its name."
                    )
        return step

    def sink(self, may_be_live: bool, pictures: PictureSink, stack: ExitStack) -> "CountSink":
        return CountSink(self, may_be_live, pictures, stack)


def _is_alone(names: Sequence[str]) -> bool:
    if len(names) > 1 or os.path.isdir(names[0]):
        return False
    return not (is_records_file(names[0]) and any(islice(source_names(Path(names[0])), 1, 2)))


def _parsed(started: str | datetime | None) -> datetime | time | None:
    if started is None or isinstance(started, datetime):
        return started
    text = re.sub(r"(^|[ T])(\d:)", r"\g<1>0\2", str(started).strip())
    with suppress(ValueError):
        moment = time.fromisoformat(text) if text[2:3] == ":" else datetime.fromisoformat(text)
        if isinstance(moment, time) or 1971 <= moment.year < 3000:
            return moment
    raise UsageError(f"--started is a time such as '2026-05-14 08:30' or 08:30, not '{text[:40]}'.")


@dataclass(frozen=True)
class CountStep:
    """It passes each record to its source's counter."""

    counter: Counter
    names: Sequence[str] = field(repr=False)
    alone: bool
    """There is only one source, so a line or zone that does not fit it is wrong usage."""
    started: datetime | time | None

    def __call__(self, results: Results, source: FrameSource, labels: Sequence[str]) -> Results:
        for result in results:
            try:
                if result.record and not (source.counter or source.uncounted):
                    source.counter = self._counter_for(source, result.record, labels)
                    source.background, source.alone = result.canvas, self.alone
                if result.record and source.counter:
                    with held() if source.live else nullcontext():
                        source.counter.push(result.record)
                        source.counted = result if source.live else None
            except UsageError as error:
                source.counter, source.uncounted = None, f"{source.summary.source}: {error}"
                if self.alone or source.live:  # a camera would otherwise run on uncounted
                    raise (UsageError if self.alone else ItemError)(source.uncounted) from error
            yield result

    def watch(self, results: Results, source: FrameSource, search: Search) -> Results:
        """Note whether the picture changes. This step comes before any that lets go of frames."""
        source.activity = source.activity or Activity(search)
        for result in results:
            source.activity.see(result)
            yield result

    def means(self, text: str, position: int, name: str) -> bool:
        """Decide whether the `text` after an outline's `@` means the source with this name.

        It may be an argument as it was typed, an argument's position, or whole words of a name.
        """
        if text in self.names:
            return self.names.index(text) + 1 == position
        if text.isdecimal() and len(text) < 3:
            is_camera = name.isdecimal() and self.names[position - 1] != name  # in a records file
            return text == (name if is_camera else str(position))
        return bool(re.search(rf"(?<![^\W_]){re.escape(text)}(?![^\W_])", name))

    def _counter_for(self, source: FrameSource, first: Record, labels: Sequence[str]) -> Counter:
        seconds, started = source.clip and source.clip.seconds, self.started
        until = min(seconds, source.sampling.end) if seconds else None
        if started and first.clock is not None:
            raise UsageError("These records have their own clock times, so leave --started out.")
        if isinstance(started, time):
            day = datetime.fromtimestamp(os.path.getmtime(source.origin.target))  # noqa: PTH204
            started = datetime.combine(day, started)
        applies = partial(self.means, position=source.origin.position, name=first.source)
        return self.counter.for_source(
            first, labels, until, applies, started.timestamp() if started else None
        )


class CountSink(Sink):
    """It writes the table, and draws the grid, the map and the plot. `stack` closes it."""

    def __init__(
        self, counting: Counting, may_be_live: bool, picture_sink: PictureSink, stack: ExitStack
    ) -> None:
        self._counting, self._pictures = counting, picture_sink
        self._table, self._failed = Table(counting.csv, may_be_live), False
        self._backgrounds: dict[FrameSource, Canvas] = {}
        self._visits = Table(counting.visits, may_be_live, VISITS, VISIT_COLUMNS)
        self._photos = PhotoCounts() if counting.csv and not may_be_live else None
        """It is None once a source has shown that the table is not of several photos."""
        stack.callback(lambda: self._visits.close(self.finished and not self._failed))
        stack.callback(self._close_table)

    def add(self, source: FrameSource, result: FrameResult) -> None:
        if source.counter and self._pictures.folder and source not in self._backgrounds:
            self._backgrounds[source] = canvas = source.background or _grey(source.counter)
            grid = pictures.with_grid(canvas.pixels, source.counter)
            self._pictures.save(source, "grid.jpg", canvas._replace(pixels=grid))
        if source.counter and source.live:
            self._hand_on(source, source.counter, finished=False)

    def wait(self, source: FrameSource, outage: Outage) -> None:
        if source.counter:
            source.counter.wait(outage.clock)
            self._hand_on(source, source.counter, finished=False)

    def end(self, source: FrameSource) -> None:
        """However the source ended, what was counted is handed on."""
        canvas, summary = self._backgrounds.pop(source, None), source.summary
        totals = Totals(summary.source, source.uncounted or summary.error, written=summary.written)
        if counter := source.counter:
            counter.finish()
            self._hand_on(source, counter, finished=True)
            totals.rows, total = counter.totals(), counter.tally.total
            if counter.timed:
                totals.seconds = total.end - total.start
                totals.down = totals.seconds - total.watched
            if canvas and counter.timed:
                heat = pictures.with_map(canvas.pixels, counter)
                self._pictures.save(source, "map.jpg", canvas._replace(pixels=heat))
                self._pictures.save(source, "counts.png", pictures.plotted(counter))
        elif source.ended or summary.error:
            totals.error = (
                totals.error or f"{summary.source} has no frames between --start and --end."
            )
        else:
            return
        self._failed |= bool(totals.error)
        self._counting.on_totals(totals)

    def _hand_on(self, source: FrameSource, counter: Counter, finished: bool) -> None:
        if self._photos and (counter.timed or source.alone):
            self._write(self._photos.usual_rows())
            self._photos = None
        any_rows = False
        for batch in _batches(counter.take_rows(finished)):
            any_rows = True
            if not self._photos:
                self._table.add(batch, source.live)
            self._counting.on_rows(batch, source.live)
        if self._photos:
            self._photos.add(counter.totals())
        if any_rows or finished:
            self._visits.add(counter.visits, source.live)
            counter.visits.clear()
            warned, rows = counter.warn(), counter.totals() if source.activity else ()
            if source.activity and not (
                warned or any(r["in"] or r["out"] or r["peak"] for r in rows)
            ):
                source.activity.advise(source.summary.source, counter.tracks)

    def _write(self, rows: Iterator[Row]) -> None:
        for batch in _batches(rows):
            self._table.add(batch, live=False)

    def _close_table(self) -> None:
        try:
            if self._photos:
                self._table.columns, rows = self._photos.plain_table()
                self._write(rows)
        finally:
            self._table.close(self.finished and not self._failed)


def _batches(rows: Iterator[Row]) -> Iterator[list[Row]]:
    return iter(lambda: list(islice(rows, ROWS_AT_ONCE)), [])


def _grey(counter: Counter) -> Canvas:
    """Return a blank to draw on, for records whose video is not at hand. It shows nobody."""
    require_within_limit(*counter.size, counter.source)
    return Canvas(np.full((*counter.size[::-1], 3), 128, np.uint8), hidden=True)
